//! Abstract Unix sockets. They leave no file behind, and a name resolves only within one kernel
//! and one network namespace, which is how a peer is known to be local.

use std::fmt;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::base::error::Doing;
use crate::sys::fork::Uninherited;
use crate::sys::random;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// A pid has at most 22 bits.
const FD_BITS: u32 = 10;

/// What a process publishes. It names its sockets, and is that process's alone.
#[derive(Clone, Copy, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(in super::super) struct SocketName {
    /// The low bits of its network namespace's number.
    namespace: U16,
    /// Its pid, and below that the number of the descriptor of its queues.
    place: U32,
    random: [u8; 6],
}

/// What the addresses of two processes on one node start with alike, if they can reach each other.
pub(crate) fn network_namespace_of(address: &[u8]) -> Option<&[u8]> {
    address.get(..size_of::<U16>())
}

impl SocketName {
    pub(super) fn new(queues: impl AsFd) -> crate::Result<Self> {
        let namespace = rustix::fs::stat("/proc/self/ns/net").map_or(0, |file| file.st_ino as u16);
        // A number that does not fit leads peers to the wrong file, and so to the socket.
        let fd = queues.as_fd().as_raw_fd() as u32 % (1 << FD_BITS);
        let place = std::process::id() << FD_BITS | fd;
        Ok(Self { namespace: namespace.into(), place: place.into(), random: random()? })
    }

    /// In its own pid namespace.
    pub(super) fn pid(self) -> libc::pid_t {
        (self.place.get() >> FD_BITS) as _
    }

    pub(super) fn fd_of_queues(self) -> RawFd {
        (self.place.get() % (1 << FD_BITS)) as _
    }

    /// The process's, or else one of its devices'. It is used in the steady state, so it does not
    /// allocate.
    fn address(self, device: Option<u16>) -> SocketAddrUnix {
        let mut name = std::io::Cursor::new([0; 48]);
        _ = match device {
            None => write!(name, "bytelane-{self}"),
            Some(index) => write!(name, "bytelane.{index}-{self}"),
        };
        SocketAddrUnix::new_abstract_name(&name.get_ref()[..name.position() as usize])
            .expect("it is short")
    }

    pub(super) fn listen(self) -> Result<Uninherited, Errno> {
        let socket = Uninherited::new(|| open(SocketType::SEQPACKET))?;
        net::bind(&socket, &self.address(None))?;
        net::listen(&socket, i32::MAX)?;
        Ok(socket)
    }

    pub(super) fn dial(self) -> Result<Uninherited, Errno> {
        let socket = Uninherited::new(|| open(SocketType::SEQPACKET))?;
        net::connect(&socket, &self.address(None))?;
        Ok(socket)
    }

    /// The socket for the datagrams to this process, or to one of its devices.
    pub(super) fn bind(self, device: Option<u16>) -> Result<Uninherited, Errno> {
        let socket = Uninherited::new(|| open(SocketType::DGRAM))?;
        net::bind(&socket, &self.address(device))?;
        Ok(socket)
    }
}

impl fmt::Display for SocketName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_bytes().iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

fn open(kind: SocketType) -> Result<OwnedFd, Errno> {
    net::socket_with(AddressFamily::UNIX, kind, FLAGS, None)
}

pub(super) fn accept(listening: impl AsFd) -> Result<Uninherited, Errno> {
    Uninherited::new(|| net::accept_with(&listening, FLAGS))
}

/// The one socket that all of a process's datagrams leave by.
#[derive(Debug)]
pub(super) struct Sender(OwnedFd);

impl Sender {
    pub(super) fn new() -> crate::Result<Self> {
        open(SocketType::DGRAM).map(Self).doing("make a socket")
    }

    /// Whether the process's socket is here, found without disturbing it.
    pub(super) fn finds(&self, name: SocketName) -> bool {
        net::connect(&self.0, &name.address(None)) != Err(Errno::CONNREFUSED)
    }

    /// A receiver whose queue is full does not get it, but is readable already. False if it could
    /// not be tried.
    pub(super) fn send(&self, name: SocketName, device: Option<u16>, bytes: &[u8]) -> bool {
        send(&self.0, &name.address(device), bytes)
    }
}

fn send(socket: impl AsFd, to: &SocketAddrUnix, bytes: &[u8]) -> bool {
    let send = |socket: BorrowedFd<'_>| net::sendto(socket, bytes, SendFlags::NOSIGNAL, to);
    // Datagrams count against their socket until they are read, which some never are.
    send(socket.as_fd()) != Err(Errno::AGAIN)
        || open(SocketType::DGRAM).map(|fresh| send(fresh.as_fd())).is_ok()
}

/// Takes the waiting datagrams, but not without end, since anyone can send more.
pub(super) fn receive_datagrams(socket: impl AsFd, mut take: impl FnMut(&[u8])) {
    let mut bytes = [0; 32];
    for _ in 0..1024 {
        let Ok((len, _)) = net::recv(&socket, &mut bytes[..], RecvFlags::DONTWAIT) else { return };
        take(&bytes[..len]);
    }
}

/// Readable from when it is rung until it is cleared. Peers ring it by name, with no descriptor.
#[derive(Debug)]
pub(crate) struct WakeSocket {
    socket: Uninherited,
    address: SocketAddrUnix,
}

impl WakeSocket {
    pub(super) fn new(name: SocketName, device: u16) -> crate::Result<Self> {
        let socket = name.bind(Some(device)).doing("make a device's socket")?;
        Ok(Self { socket, address: name.address(Some(device)) })
    }

    #[cold]
    pub(crate) fn ring(&self) {
        send(&self.socket, &self.address, &[]);
    }

    pub(crate) fn clear(&self) {
        receive_datagrams(&self.socket, |_| {});
    }
}

impl AsFd for WakeSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// The process at the other end, in this process's namespaces.
pub(super) fn peer_credentials(socket: impl AsFd) -> std::io::Result<libc::ucred> {
    // rustix's wrapper cannot represent pid 0, which a process in another pid namespace has.
    let mut credentials = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of::<libc::ucred>() as libc::socklen_t;
    let (socket, out) = (socket.as_fd().as_raw_fd(), (&raw mut credentials).cast());
    // SAFETY: `out` is writable for `len` bytes.
    match unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, out, &mut len) } {
        0 => Ok(credentials),
        _ => Err(std::io::Error::last_os_error()),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::sys::wait_readable;

    #[test]
    fn a_wake_up_gets_through_however_many_others_lie_unread() {
        let sender = Sender::new().unwrap();
        let name = SocketName::new(&sender.0).unwrap();
        let devices = Vec::from_iter((0..100).map(|index| WakeSocket::new(name, index).unwrap()));
        for index in 0..99 {
            assert!((0..20).all(|_| sender.send(name, Some(index), &[])));
        }
        sender.send(name, Some(99), &[]);
        wait_readable(&devices[99], Some(Duration::from_secs(1)));
        let mut count = 0;
        receive_datagrams(&devices[99], |_| count += 1);
        assert_eq!(count, 1);
    }
}
