//! The connections between this device and its local peers, from first use to the peer's exit.
//!
//! A link lives as long as one of its sockets does. An end that closes its sockets, or dies, has
//! stopped writing rings and copying memory, and everything else relies on that.

use std::mem;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::task::Poll;

use bytelane_modex::Cookie;
use rustix::io::Errno;
use rustix::net::{Shutdown, shutdown};
use rustix::process::geteuid;

use super::handshake::{Connection, Handshake, Identity};
use super::listener::Caller;
use super::outbound::Outbound;
use super::packet::{self, Callee, Introduction, Packet, Received};
use super::retry::Retry;
use super::socket::{SocketName, peer_credentials};
use crate::base::error::Doing;
use crate::base::stalls::StallReporter;
use crate::sys::Poller;
use crate::sys::fork::Uninherited;
use crate::transport::Remote;
use crate::{DeviceName, Error, Peer, Result};

/// The timer's token among the sockets', which are their peers' indexes.
const RETRY: u64 = u64::MAX;

pub(super) struct Link {
    /// Present from the handshake until the link ends.
    pub(super) outbound: Option<Outbound>,
    name: DeviceName,
    /// The number on the peer's messages to us.
    pub(super) source: u16,
    pub(super) inbox_messages: u32,
    /// Our ring that the peer was granted.
    pub(super) private_ring: Option<usize>,
    /// Where to call, until that has been done or the peer has called us.
    undialled: Option<(SocketName, Cookie)>,
    /// Two, if both ends called at once.
    connections: Vec<Connection>,
    /// Why the link is ending.
    error: Option<Error>,
    /// Why the peer is closing a socket after all. It matters if that is the last.
    refusal: Option<String>,
    /// How it stood when it ended.
    last_description: Option<String>,
}

impl Link {
    fn lost(&self, reason: impl ToString) -> Error {
        Error::PeerLost { peer: self.name, reason: reason.to_string() }
    }

    pub(super) fn error(&self) -> Error {
        let how = if self.last_description.is_some() { "abruptly" } else { "before it answered" };
        self.error.clone().unwrap_or_else(|| match &self.refusal {
            Some(reason) => self.lost(format!("it refused: {reason}")),
            None => self.lost(format!("its process ended {how}")),
        })
    }

    pub(super) fn tell(&self, packet: &Packet<BorrowedFd<'_>>) {
        self.connections.iter().for_each(|connection| connection.tell(packet));
    }

    pub(super) fn describe(&self) -> Option<String> {
        self.outbound.as_ref().map(Outbound::describe).or_else(|| self.last_description.clone())
    }
}

/// Whether a peer has asked the service thread to look at the rings.
pub(crate) type Reminded = bool;

pub(super) struct Links {
    by_peer: Vec<Option<Box<Link>>>,
    by_source: Vec<Peer>,
    /// Links that have ended, and have not been reported yet.
    pub(super) ended: Vec<Peer>,
    sockets: Poller,
    retry: Retry,
    own: Identity,
}

impl Links {
    pub(super) fn new(own: Identity, stalls: Arc<StallReporter>) -> Result<Self> {
        let (sockets, retry) = (Poller::new()?, Retry::new(stalls)?);
        sockets.add(&retry, RETRY)?;
        Ok(Self {
            by_peer: Vec::new(),
            by_source: Vec::new(),
            ended: Vec::new(),
            sockets,
            retry,
            own,
        })
    }

    #[inline(always)]
    pub(super) fn get(&self, peer: Peer) -> Option<&Link> {
        self.by_peer.get(peer.index())?.as_deref()
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, peer: Peer) -> Option<&mut Link> {
        self.by_peer.get_mut(peer.index())?.as_deref_mut()
    }

    #[inline(always)]
    pub(super) fn outbound(&mut self, peer: Peer) -> Option<&mut Outbound> {
        self.get_mut(peer)?.outbound.as_mut()
    }

    #[inline(always)]
    pub(super) fn peer_of(&self, source: u16) -> Option<Peer> {
        self.by_source.get(usize::from(source)).copied()
    }

    /// The error, if `peer` can be seen to have no such range.
    pub(super) fn lacking(&mut self, peer: Peer, range: (Remote, usize)) -> Option<Error> {
        let link = self.get_mut(peer)?;
        link.outbound
            .as_mut()?
            .reach
            .lacks(range)
            .then_some(Error::NoSuchRegion { peer: link.name })
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Link> {
        self.by_peer.iter_mut().flatten().map(Box::as_mut)
    }

    fn entry(&mut self, peer: Peer, name: DeviceName) -> Result<&mut Link> {
        if self.get(peer).is_none() {
            let source = self.by_source.len().try_into().map_err(|_| {
                Error::Invalid("a device can have at most 65536 peers on its node".into())
            })?;
            self.by_source.push(peer);
            self.by_peer.resize_with(self.by_peer.len().max(peer.index() + 1), || None);
            self.by_peer[peer.index()] = Some(Box::new(Link {
                outbound: None,
                name,
                source,
                inbox_messages: 0,
                private_ring: None,
                undialled: None,
                connections: Vec::new(),
                error: None,
                refusal: None,
                last_description: None,
            }));
        }
        Ok(self.get_mut(peer).expect("just made"))
    }

    /// Notes where `peer` is. It is called when first needed.
    pub(super) fn add(
        &mut self,
        peer: Peer,
        name: DeviceName,
        socket: SocketName,
        cookie: Cookie,
    ) -> Result<()> {
        self.entry(peer, name)?.undialled = Some((socket, cookie));
        Ok(())
    }

    /// Starts the handshake with `peer`, unless that has been done. False if it could not be
    /// started yet, so that nothing will announce when to try again.
    #[cold]
    pub(super) fn dial(&mut self, peer: Peer) -> bool {
        let Some(Some(link)) = self.by_peer.get_mut(peer.index()) else { return true };
        let Some((name, cookie)) = link.undialled else { return true };
        let socket = match name.dial() {
            Err(Errno::AGAIN) => return false,
            Err(Errno::CONNREFUSED) => Err(link.lost("its process has ended")),
            socket => socket.doing("call a local peer"),
        };
        link.undialled = None;
        let called = socket.and_then(|socket| {
            // Once the peer has exited, anyone could take its socket's name.
            if peer_credentials(&socket).doing("identify a peer")?.uid != geteuid().as_raw() {
                return Err(link.lost("it runs as another user, so memory cannot be shared"));
            }
            self.sockets.add(&socket, peer.index() as u64)?;
            Ok(socket)
        });
        match called {
            Ok(socket) => {
                let callee = Callee { index: link.name.index.into(), cookie: *cookie.as_bytes() };
                self.start_handshake(peer, socket, Handshake::Hello(callee));
            }
            Err(error) => {
                link.error = Some(error);
                self.ended.push(peer);
            }
        }
        true
    }

    /// Answers a call from `peer`.
    pub(super) fn accept(&mut self, peer: Peer, caller: Caller) {
        let Caller { socket, introduction, .. } = caller;
        match self.admit(peer, &socket, introduction) {
            Ok(outbound) => self.start_handshake(peer, socket, Handshake::Welcome(outbound.into())),
            Err(error) => {
                _ = packet::send(&socket, &Packet::Refusal(error.to_string()));
                // With no socket and no address, nothing else would ever end the link.
                if let Some(link) = self.get_mut(peer)
                    && link.connections.is_empty()
                    && link.undialled.is_none()
                    && link.error.is_none()
                {
                    link.error = Some(link.lost(error));
                    self.ended.push(peer);
                }
            }
        }
    }

    fn admit(
        &mut self,
        peer: Peer,
        socket: &Uninherited,
        introduction: Introduction<OwnedFd>,
    ) -> Result<Outbound> {
        if let Some(error) = &self.entry(peer, introduction.info.name.into())?.error {
            return Err(error.clone());
        }
        let outbound = self.own.open(socket, introduction)?;
        self.sockets.add(socket, peer.index() as u64)?;
        Ok(outbound)
    }

    /// Gives `peer`'s link a socket, and sends `handshake` over it now or later.
    fn start_handshake(&mut self, peer: Peer, socket: Uninherited, handshake: Handshake) {
        let link = self.by_peer[peer.index()].as_mut().expect("only a link has a handshake");
        link.undialled = None;
        link.connections.push(Connection::new(socket, handshake));
        if !link.send_handshakes(&self.own) {
            self.retry.schedule();
        }
    }

    fn retry_handshakes(&mut self) {
        match self.by_peer.iter_mut().flatten().all(|link| link.send_handshakes(&self.own)) {
            true => self.retry.cancel(),
            false => self.retry.reschedule(),
        }
    }

    /// Reads what has come over the sockets. `on_end` is given the source of each link that ends.
    pub(super) fn read_sockets(&mut self, mut on_end: impl FnMut(u16)) -> Reminded {
        let mut is_reminded = false;
        for token in self.sockets.ready() {
            if token == RETRY {
                self.retry_handshakes();
                continue;
            }
            let Some(link) = self.by_peer[token as usize].as_deref_mut() else { continue };
            if link.connections.is_empty() {
                continue;
            }
            let mut connections = mem::take(&mut link.connections);
            let were_open = connections.len();
            connections.retain(|Connection { socket, .. }| {
                let is_open = link.hear(socket, &self.own, &mut is_reminded);
                if !is_open {
                    self.sockets.remove(socket);
                }
                is_open
            });
            link.connections = connections;
            if link.connections.is_empty() {
                link.last_description = link.outbound.take().as_ref().map(Outbound::describe);
                link.error = Some(link.error());
                on_end(link.source);
                self.ended.push(self.by_source[usize::from(link.source)]);
            } else if link.connections.len() < were_open {
                link.refusal = None;
            }
        }
        is_reminded
    }
}

impl Link {
    /// False if one must be tried again, as this user has too many descriptors in flight.
    fn send_handshakes(&mut self, own: &Identity) -> bool {
        self.connections.iter_mut().all(|connection| {
            match connection.send_handshake(own, self.source) {
                Poll::Pending => return false,
                Poll::Ready(Ok(Some(outbound))) => _ = self.outbound.get_or_insert(*outbound),
                Poll::Ready(Err(error)) if self.outbound.is_none() => self.error = Some(error),
                Poll::Ready(_) => {}
            }
            true
        })
    }

    /// Acts on every waiting packet. False if the socket has closed.
    fn hear(&mut self, socket: &Uninherited, own: &Identity, is_reminded: &mut Reminded) -> bool {
        // The peer may be the first to report the loss, and should not take it for a crash.
        let refuse = |reason| _ = packet::send(socket, &Packet::Refusal(reason));
        loop {
            let failure = match packet::receive(socket) {
                Received::Nothing => return true,
                Received::Closed => return false,
                Received::Packet(Packet::Reminder) => {
                    *is_reminded = true;
                    continue;
                }
                Received::Packet(Packet::Goodbye) => {
                    self.error = Some(Error::PeerLeft { peer: self.name });
                    continue;
                }
                Received::Packet(Packet::Refusal(reason)) if self.outbound.is_some() => {
                    self.refusal = Some(reason);
                    continue;
                }
                // The peer's own call got through, so this one does not matter.
                _ if self.outbound.is_some() => continue,
                Received::Packet(Packet::Welcome(peer)) => match own.open(socket, peer) {
                    Ok(outbound) => {
                        self.outbound = Some(outbound);
                        continue;
                    }
                    Err(error) => {
                        refuse(error.to_string());
                        error
                    }
                },
                Received::Packet(Packet::Refusal(reason)) => {
                    self.lost(format!("it refused: {reason}"))
                }
                Received::Packet(Packet::Hello(..)) => self.lost("it answered with a call"),
                Received::Bad(reason) => {
                    refuse(reason.clone());
                    self.lost(reason)
                }
            };
            // The peer may be writing to us, so the link ends only when it has closed its end too.
            self.error = Some(failure);
            _ = shutdown(socket, Shutdown::Write);
        }
    }
}

impl AsFd for Links {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.sockets.as_fd()
    }
}
