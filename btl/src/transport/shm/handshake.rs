//! How two devices swap their memory over a socket: a hello, and a welcome in return.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::task::Poll;

use rustix::io::Errno;
use rustix::net::{Shutdown, shutdown};

use super::cma::{Cma, Direction, Probe};
use super::file_limit;
use super::outbound::Outbound;
use super::packet::{self, Callee, Info, Introduction, Packet};
use super::socket::peer_credentials;
use crate::base::error::Doing;
use crate::memory::arena::Arena;
use crate::memory::heap;
use crate::sys::fork::Uninherited;
use crate::sys::valgrind;
use crate::sys::{Doorbell, random};
use crate::{DeviceName, Result};

/// What this device shows its peers.
pub(super) struct Identity {
    name: DeviceName,
    segment: OwnedFd,
    doorbell: Arc<Doorbell>,
    arena: Option<Arc<Arena>>,
    heap: Option<OwnedFd>,
    probe: Box<u64>,
    single_copy: bool,
}

impl Identity {
    pub(super) fn new(
        name: DeviceName,
        segment: OwnedFd,
        doorbell: Arc<Doorbell>,
        arena: Option<Arc<Arena>>,
        single_copy: bool,
    ) -> Result<Self> {
        let probe = Box::new(u64::from_ne_bytes(random()?));
        Ok(Self { name, segment, doorbell, arena, heap: heap::find_file(), probe, single_copy })
    }

    fn introduction(&self, source: u16) -> Introduction<BorrowedFd<'_>> {
        let info = Info {
            name: self.name.into(),
            source: source.into(),
            probe_address: (&raw const *self.probe as u64).into(),
            probe_value: (*self.probe).into(),
            is_under_valgrind: valgrind::is_watching().into(),
            has_heap: self.heap.is_some().into(),
        };
        Introduction {
            info,
            segment: self.segment.as_fd(),
            doorbell: self.doorbell.as_fd(),
            heap: self.heap.as_ref().map(AsFd::as_fd),
            arena: self.arena.as_ref().map(AsFd::as_fd),
        }
    }

    pub(super) fn open(
        &self,
        socket: &Uninherited,
        peer: Introduction<OwnedFd>,
    ) -> Result<Outbound> {
        let mut cma = if self.single_copy {
            let pid = peer_credentials(socket).doing("identify a peer")?.pid;
            let (address, value) = (peer.info.probe_address.get(), peer.info.probe_value.get());
            Cma::probe(pid, Probe { address, value })
        } else {
            Cma::unavailable("the single_copy setting is off")
        };
        // Valgrind would miss the kernel's writes, and take those bytes for uninitialised.
        if peer.info.is_under_valgrind != 0 {
            cma.forbid(Direction::Write, "the peer runs under valgrind");
        }
        Outbound::new(peer, cma)
    }
}

/// Our part of the handshake.
pub(super) enum Handshake {
    Hello(Callee),
    /// With the way to the caller, which must not get a message before it can answer one.
    Welcome(Box<Outbound>),
}

pub(super) struct Connection {
    pub(super) socket: Uninherited,
    unsent: Option<Handshake>,
}

impl Connection {
    pub(super) fn new(socket: Uninherited, handshake: Handshake) -> Self {
        Self { socket, unsent: Some(handshake) }
    }

    /// Sends the handshake unless that has been done, and gives the way to a caller that it welcomed.
    /// Pending while this user has too many descriptors in flight. An error closes the socket.
    pub(super) fn send_handshake(
        &mut self,
        own: &Identity,
        source: u16,
    ) -> Poll<Result<Option<Box<Outbound>>>> {
        let packet = match &self.unsent {
            None => return Poll::Ready(Ok(None)),
            Some(Handshake::Hello(callee)) => Packet::Hello(*callee, own.introduction(source)),
            Some(Handshake::Welcome(_)) => Packet::Welcome(own.introduction(source)),
        };
        let sent = file_limit::raising(|| packet::send(&self.socket, &packet));
        if sent == Err(Errno::TOOMANYREFS) {
            return Poll::Pending;
        }
        Poll::Ready(match (sent, self.unsent.take()) {
            (Ok(()), Some(Handshake::Welcome(outbound))) => Ok(Some(outbound)),
            // If the peer has hung up already, the socket will tell why.
            (Ok(()) | Err(Errno::PIPE | Errno::CONNRESET), _) => Ok(None),
            (Err(error), _) => Err(error).doing("greet a local peer").inspect_err(|error| {
                _ = packet::send(&self.socket, &Packet::Refusal(error.to_string()));
                _ = shutdown(&self.socket, Shutdown::Both);
            }),
        })
    }

    /// Does nothing before the hello, which a listener must hear first.
    pub(super) fn tell(&self, packet: &Packet<BorrowedFd<'_>>) {
        if !matches!(self.unsent, Some(Handshake::Hello(_))) {
            // A full socket already holds nudges, and a closed one is about to be noticed.
            _ = packet::send(&self.socket, packet);
        }
    }
}
