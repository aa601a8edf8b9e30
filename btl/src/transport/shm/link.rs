//! The connections between this device and its local peers, from first use to the peer's exit.
//!
//! A link lives as long as one of its sockets does. An end that closes its sockets, or dies, has
//! stopped writing rings and copying memory, and everything else relies on that.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use bytelane_modex::Cookie;
use rustix::io::Errno;
use rustix::net::{Shutdown, shutdown};
use rustix::process::geteuid;

use super::cma::{Cma, Direction, Probe};
use super::listener::Caller;
use super::outbound::Outbound;
use super::packet::{self, Callee, Card, Introduction, Packet, Received};
use super::socket::{SocketName, peer_credentials};
use crate::arena::Arena;
use crate::error::Doing;
use crate::fork::Uninherited;
use crate::os::{Doorbell, Poller, random};
use crate::transport::Remote;
use crate::{DeviceName, Error, Peer, Result, heap, valgrind};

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
    sockets: Vec<Uninherited>,
    /// Why the link is ending.
    fate: Option<Error>,
    /// Why the peer is closing a socket after all. It matters if that is the last.
    refusal: Option<String>,
    /// How it stood when it ended.
    epitaph: Option<String>,
}

impl Link {
    fn lost(&self, reason: impl ToString) -> Error {
        Error::PeerLost { peer: self.name, reason: reason.to_string() }
    }

    pub(super) fn fate(&self) -> Error {
        let how = if self.epitaph.is_some() { "abruptly" } else { "before it answered" };
        self.fate.clone().unwrap_or_else(|| match &self.refusal {
            Some(reason) => self.lost(format!("it refused: {reason}")),
            None => self.lost(format!("its process ended {how}")),
        })
    }

    pub(super) fn tell(&self, packet: &Packet<BorrowedFd<'_>>) {
        // A full socket already holds nudges, and a closed one is about to be noticed.
        self.sockets.iter().for_each(|socket| _ = packet::send(socket, packet));
    }

    pub(super) fn describe(&self) -> Option<String> {
        self.outbound.as_ref().map(Outbound::describe).or_else(|| self.epitaph.clone())
    }
}

/// Whether a peer has asked the service thread to look at the rings.
pub(crate) type Nudged = bool;

pub(super) struct Links {
    by_peer: Vec<Option<Box<Link>>>,
    by_source: Vec<Peer>,
    /// Links that have ended, and have not been reported yet.
    pub(super) ended: Vec<Peer>,
    sockets: Poller,
    own: Identity,
}

/// What this device shows its peers.
struct Identity {
    name: DeviceName,
    segment: OwnedFd,
    doorbell: Arc<Doorbell>,
    arena: Option<Arc<Arena>>,
    heap: Option<OwnedFd>,
    probe: Box<u64>,
    single_copy: bool,
}

impl Identity {
    fn introduction(&self, source: u16) -> Introduction<BorrowedFd<'_>> {
        let card = Card {
            name: self.name.into(),
            source: source.into(),
            probe_address: (&raw const *self.probe as u64).into(),
            probe_value: (*self.probe).into(),
            is_under_valgrind: valgrind::is_watching().into(),
            has_heap: self.heap.is_some().into(),
        };
        Introduction {
            card,
            segment: self.segment.as_fd(),
            doorbell: self.doorbell.as_fd(),
            heap: self.heap.as_ref().map(AsFd::as_fd),
            arena: self.arena.as_ref().map(AsFd::as_fd),
        }
    }

    fn open(&self, socket: &Uninherited, peer: Introduction<OwnedFd>) -> Result<Outbound> {
        let mut cma = if self.single_copy {
            let pid = peer_credentials(socket).doing("identify a peer")?.pid;
            let (address, value) = (peer.card.probe_address.get(), peer.card.probe_value.get());
            Cma::probe(pid, Probe { address, value })
        } else {
            Cma::unavailable("the single_copy setting is off")
        };
        // Valgrind would miss the kernel's writes, and take those bytes for uninitialised.
        if peer.card.is_under_valgrind != 0 {
            cma.forbid(Direction::Write, "the peer runs under valgrind");
        }
        Outbound::new(peer, cma)
    }
}

impl Links {
    pub(super) fn new(
        name: DeviceName,
        segment: OwnedFd,
        doorbell: Arc<Doorbell>,
        arena: Option<Arc<Arena>>,
        single_copy: bool,
    ) -> Result<Self> {
        let probe = Box::new(u64::from_ne_bytes(random()?));
        Ok(Self {
            by_peer: Vec::new(),
            by_source: Vec::new(),
            ended: Vec::new(),
            sockets: Poller::new()?,
            own: Identity {
                name,
                segment,
                doorbell,
                arena,
                heap: heap::find_file(),
                probe,
                single_copy,
            },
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
                sockets: Vec::new(),
                fate: None,
                refusal: None,
                epitaph: None,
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
        let greeted = socket.and_then(|socket| {
            // Once the peer has exited, anyone could take its socket's name.
            if peer_credentials(&socket).doing("identify a peer")?.uid != geteuid().as_raw() {
                return Err(link.lost("it runs as another user, so memory cannot be shared"));
            }
            let callee = Callee { index: link.name.index.into(), cookie: *cookie.as_bytes() };
            match packet::send(&socket, &Packet::Hello(callee, self.own.introduction(link.source)))
            {
                // It has hung up already, and the socket will tell why.
                Ok(()) | Err(Errno::PIPE | Errno::CONNRESET) => {}
                Err(error) => Err(error).doing("greet a local peer")?,
            }
            self.sockets.add(&socket, peer.index() as u64)?;
            Ok(socket)
        });
        match greeted {
            Ok(socket) => link.sockets.push(socket),
            Err(error) => {
                link.fate = Some(error);
                self.ended.push(peer);
            }
        }
        true
    }

    /// Answers a call from `peer`.
    pub(super) fn accept(&mut self, peer: Peer, caller: Caller) {
        let Caller { socket, introduction, .. } = caller;
        match self.welcome(peer, &socket, introduction) {
            Ok(link) => link.sockets.push(socket),
            Err(error) => {
                self.sockets.remove(&socket);
                _ = packet::send(&socket, &Packet::Refusal(error.to_string()));
                // With no socket and no address, nothing else would ever end the link.
                if let Some(link) = self.get_mut(peer)
                    && link.sockets.is_empty()
                    && link.undialled.is_none()
                    && link.fate.is_none()
                {
                    link.fate = Some(link.lost(error));
                    self.ended.push(peer);
                }
            }
        }
    }

    fn welcome(
        &mut self,
        peer: Peer,
        socket: &Uninherited,
        introduction: Introduction<OwnedFd>,
    ) -> Result<&mut Link> {
        let link = self.entry(peer, introduction.card.name.into())?;
        if let Some(fate) = &link.fate {
            return Err(fate.clone());
        }
        let source = link.source;
        let outbound = self.own.open(socket, introduction)?;
        self.sockets.add(socket, peer.index() as u64)?;
        let welcome = Packet::Welcome(self.own.introduction(source));
        packet::send(socket, &welcome).doing("answer a local peer")?;
        let link = self.get_mut(peer).expect("just made");
        link.undialled = None;
        link.outbound.get_or_insert(outbound);
        Ok(link)
    }

    /// Reads what has come over the sockets. `on_end` is given the source of each link that ends.
    pub(super) fn attend(&mut self, mut on_end: impl FnMut(u16)) -> Nudged {
        let mut nudged = false;
        for index in self.sockets.ready() {
            let Some(link) = self.by_peer[index as usize].as_deref_mut() else { continue };
            if link.sockets.is_empty() {
                continue;
            }
            let mut sockets = std::mem::take(&mut link.sockets);
            let were_open = sockets.len();
            sockets.retain(|socket| {
                let is_open = link.hear(socket, &self.own, &mut nudged);
                if !is_open {
                    self.sockets.remove(socket);
                }
                is_open
            });
            link.sockets = sockets;
            if link.sockets.is_empty() {
                link.epitaph = link.outbound.take().as_ref().map(Outbound::describe);
                link.fate = Some(link.fate());
                on_end(link.source);
                self.ended.push(self.by_source[usize::from(link.source)]);
            } else if link.sockets.len() < were_open {
                link.refusal = None;
            }
        }
        nudged
    }
}

impl Link {
    /// Acts on every waiting packet. False if the socket has closed.
    fn hear(&mut self, socket: &Uninherited, own: &Identity, nudged: &mut Nudged) -> bool {
        // The peer may be the first to report the loss, and should not take it for a crash.
        let refuse = |reason| _ = packet::send(socket, &Packet::Refusal(reason));
        loop {
            let failure = match packet::receive(socket) {
                Received::Nothing => return true,
                Received::Closed => return false,
                Received::Packet(Packet::Nudge) => {
                    *nudged = true;
                    continue;
                }
                Received::Packet(Packet::Goodbye) => {
                    self.fate = Some(Error::PeerLeft { peer: self.name });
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
            self.fate = Some(failure);
            _ = shutdown(socket, Shutdown::Write);
        }
    }
}

impl AsFd for Links {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.sockets.as_fd()
    }
}
