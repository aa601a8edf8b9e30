//! A bytelane transport over Unix datagram sockets, written to be read.
//!
//! Each device has one socket, and each message is one datagram, which Linux delivers reliably and
//! in order. The engine adds the backlog, puts, gets and atomics.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use bytelane::modex::Cookie;
use bytelane::transport::{Arrival, Driver, Host, Label, Outgoing, Transport};
use bytelane::{Address, Error, Peer, Result};

const NAME: &str = "unix";
const MAX_MESSAGE: usize = 32 << 10;

/// A datagram starts with the receiver's cookie, the label and the sender's token, which says who
/// it is from and how to answer.
const HEADER: usize = 16 + 4 + Address::MAX_TOKEN;

/// The driver. Register it with [`JobBuilder::driver`](bytelane::JobBuilder::driver).
pub struct UnixSockets {
    /// Random, so that this process's sockets have names of their own.
    id: [u8; 16],
}

impl UnixSockets {
    /// A driver for one rank.
    pub fn new() -> Result<Self> {
        Ok(Self { id: *Cookie::random().map_err(system)?.as_bytes() })
    }
}

impl Driver for UnixSockets {
    fn name(&self) -> &'static str {
        NAME
    }

    fn address(&self) -> Vec<u8> {
        self.id.to_vec()
    }

    fn open(&self, own: &Address) -> Result<Box<dyn Transport>> {
        let name = socket_name(own, own.device().index).map_err(system)?;
        let socket = UnixDatagram::bind_addr(&name).map_err(system)?;
        socket.set_nonblocking(true).map_err(system)?;
        Ok(Box::new(Endpoint {
            own: own.clone(),
            socket,
            peers: HashMap::new(),
            lost: Vec::new(),
            incoming: vec![0; HEADER + MAX_MESSAGE],
            lent: HashMap::new(),
        }))
    }
}

/// One device's share of the transport.
struct Endpoint {
    own: Address,
    socket: UnixDatagram,
    peers: HashMap<Peer, Address>,
    /// Peers that have gone, and have not been reported yet.
    lost: Vec<(Peer, Error)>,
    incoming: Vec<u8>,
    /// By slot: the messages that the engine has yet to release.
    lent: HashMap<u64, Vec<u8>>,
}

// SAFETY: a message stays untouched in its buffer until it is released, and no operation is started.
unsafe impl Transport for Endpoint {
    fn max_message(&self) -> usize {
        MAX_MESSAGE
    }

    fn connect(&mut self, peer: Peer, address: &Address) -> Result<(), String> {
        find_process(address).map_err(|error| error.to_string())?;
        self.peers.insert(peer, address.clone());
        Ok(())
    }

    fn send(&mut self, peer: Peer, message: &Outgoing<'_>) -> bool {
        let to = &self.peers[&peer];
        let mut datagram = to.cookie().as_bytes().to_vec();
        datagram.extend(message.label().to_bits().to_le_bytes());
        datagram.extend(self.own.to_token());
        datagram.resize(HEADER, 0);
        message.append_to(&mut datagram);

        let name = socket_name(to, to.device().index);
        match name.and_then(|name| self.socket.send_to_addr(&datagram, &name)) {
            Ok(_) => return true,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // Its process is there, and has yet to open this device.
            Err(_) if find_process(to).is_ok() => {}
            Err(_) if self.lost.iter().any(|(known, _)| *known == peer) => {}
            Err(error) => {
                let why = Error::PeerLost { peer: to.device(), reason: error.to_string() };
                self.lost.push((peer, why));
            }
        }
        false
    }

    fn receive(&mut self, host: &mut Host<'_>) -> Option<Arrival> {
        let Ok(len) = self.socket.recv(&mut self.incoming) else {
            // The socket is empty, so these peers' last messages have been received.
            self.lost.drain(..).for_each(|(peer, why)| host.lost(peer, why));
            return None;
        };
        // Anyone on the node can write to an abstract socket, so strangers are ignored.
        let (label, sender, bytes) = parse(&self.incoming[..len], self.own.cookie())?;
        let peer = host.admit(sender.device());
        self.peers.entry(peer).or_insert(sender);

        // An arrival must be aligned to 8, which a `Vec<u8>` need not be.
        let mut buffer = vec![0; bytes.len() + 8];
        let start = buffer.as_ptr().align_offset(8);
        let place = &mut buffer[start..][..bytes.len()];
        place.copy_from_slice(bytes);
        let slot = place.as_ptr() as u64;
        let arrival = Arrival::new(peer, label, place, slot);
        self.lent.insert(slot, buffer);
        Some(arrival)
    }

    fn release(&mut self, slot: u64) {
        self.lent.remove(&slot);
    }

    fn readiness(&self) -> Option<BorrowedFd<'_>> {
        Some(self.socket.as_fd())
    }
}

/// The label, the sender and the message, if the datagram shows `cookie`.
fn parse(datagram: &[u8], cookie: Cookie) -> Option<(Label, Address, &[u8])> {
    let (shown, rest) = datagram.split_first_chunk()?;
    if Cookie::from_bytes(*shown) != cookie {
        return None;
    }
    let (label, rest) = rest.split_first_chunk()?;
    let (token, message) = rest.split_at_checked(Address::MAX_TOKEN)?;
    Some((Label::from_bits(u32::from_le_bytes(*label)), Address::from_token(token).ok()?, message))
}

/// An abstract name leaves no file behind.
fn socket_name(process: &Address, device: u16) -> io::Result<SocketAddr> {
    let id = process.transport(NAME).ok_or_else(|| io::Error::other("the peer lacks it"))?;
    SocketAddr::from_abstract_name([b"bytelane-unix-", id, &device.to_le_bytes()].concat())
}

/// Succeeds if the process is on this node. Its device 0 is open for as long as its engine runs.
fn find_process(process: &Address) -> io::Result<()> {
    UnixDatagram::unbound()?.connect_addr(&socket_name(process, 0)?)
}

fn system(error: io::Error) -> Error {
    Error::System(format!("cannot set up a Unix socket: {error}"))
}
