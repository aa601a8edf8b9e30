//! A device's transports, taken together. The built-in ones are called directly, so that they inline.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;

use super::fabric::{self, Fabric, Handshake, NextPoll};
use super::loopback::{self, Loopback};
use super::shm::{self, Shm};
use super::{Arrival, Capabilities, Directory, Host, Notice, Transport};
use crate::{Address, Peer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TransportId {
    Shm,
    Loopback,
    Registered(u8),
    Fabric,
}

/// A transport, and what it has said about itself.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    pub(crate) id: TransportId,
    pub(crate) name: &'static str,
    pub(crate) max_message: usize,
    pub(crate) capabilities: Capabilities,
}

impl Route {
    pub(super) fn new(id: TransportId, name: &'static str, transport: &dyn Transport) -> Self {
        Self {
            id,
            name,
            max_message: transport.max_message(),
            capabilities: transport.capabilities(),
        }
    }
}

pub(crate) struct Transports {
    pub(crate) shm: Shm,
    loopback: Loopback,
    registered: Vec<Box<dyn Transport>>,
    /// Once the process has joined the network.
    fabric: Option<Box<Fabric>>,
    /// In order of preference: loopback, registered transports, shared memory, the network.
    routes: Vec<Route>,
    /// The position of the route that was last asked for a message.
    turn: usize,
    /// What the transports have reported, and the engine has yet to act on.
    pub(crate) notices: VecDeque<Notice>,
}

impl Transports {
    pub(crate) fn new(
        loopback: Loopback,
        registered: Vec<(&'static str, Box<dyn Transport>)>,
        shm: Shm,
    ) -> Self {
        let mut routes = vec![Route::new(TransportId::Loopback, loopback::NAME, &loopback)];
        for (index, (name, transport)) in (0..).zip(&registered) {
            routes.push(Route::new(TransportId::Registered(index), name, &**transport));
        }
        routes.push(Route::new(TransportId::Shm, shm::NAME, &shm));
        let registered = registered.into_iter().map(|(_, transport)| transport).collect();
        Self { shm, loopback, registered, fabric: None, routes, turn: 0, notices: VecDeque::new() }
    }

    pub(crate) fn add_fabric(&mut self, fabric: Fabric) {
        self.routes.push(Route::new(TransportId::Fabric, fabric::NAME, &fabric));
        self.fabric = Some(Box::new(fabric));
    }

    pub(crate) fn routes(&self) -> &[Route] {
        &self.routes
    }

    #[inline(always)]
    pub(crate) fn get(&mut self, id: TransportId) -> &mut dyn Transport {
        match id {
            TransportId::Shm => &mut self.shm,
            TransportId::Loopback => &mut self.loopback,
            TransportId::Registered(index) => &mut *self.registered[usize::from(index)],
            TransportId::Fabric => self.fabric.as_deref_mut().expect("a peer's route is open"),
        }
    }

    /// The best transport that takes on the device at `address`, or else each one's reason.
    pub(crate) fn connect(&mut self, peer: Peer, address: &Address) -> Result<Route, String> {
        let mut reasons = Vec::new();
        for route in self.routes.clone() {
            match self.get(route.id).connect(peer, address) {
                Ok(()) => return Ok(route),
                Err(_) if route.id == TransportId::Loopback => {}
                Err(reason) => reasons.push(format!("{}: {reason}", route.name)),
            }
        }
        if self.fabric.is_none() {
            reasons.push("fabric: it is not in use here; set BYTELANE_FABRIC=on".into());
        }
        Err(reasons.join("; "))
    }

    /// Takes on the peers of this node that have got in touch, as a receive would.
    pub(crate) fn admit_local(&mut self, peers: &mut dyn Directory) {
        let route = &self.routes[self.registered.len() + 1];
        self.shm.admit_writers(&mut Host { route, peers, notices: &mut self.notices });
    }

    /// Answers a peer on the network, or takes its answer.
    pub(crate) fn accept_remote(&mut self, handshake: Handshake, peers: &mut dyn Directory) {
        let route = &self.routes[self.registered.len() + 2];
        let fabric = self.fabric.as_mut().expect("handshakes come through it");
        fabric.accept(handshake, &mut Host { route, peers, notices: &mut self.notices });
    }

    /// Advances connections and started operations. True if that is known to have moved anything.
    pub(crate) fn progress(&mut self, peers: &mut dyn Directory) -> bool {
        let is_copying = self.shm.is_copying();
        for route in &self.routes {
            let host = &mut Host { route, peers, notices: &mut self.notices };
            match route.id {
                TransportId::Shm if self.shm.needs_progress() => self.shm.progress(host),
                TransportId::Shm | TransportId::Loopback => {}
                TransportId::Registered(index) => {
                    self.registered[usize::from(index)].progress(host)
                }
                TransportId::Fabric => self.fabric.iter_mut().for_each(|it| it.progress(host)),
            }
        }
        self.fabric.as_mut().is_some_and(|fabric| fabric.take_activity()) | is_copying
    }

    /// The next message of any transport. They take turns.
    pub(crate) fn receive(&mut self, peers: &mut dyn Directory) -> Option<(TransportId, Arrival)> {
        (0..self.routes.len()).find_map(|_| {
            self.turn = if self.turn + 1 < self.routes.len() { self.turn + 1 } else { 0 };
            let route = &self.routes[self.turn];
            let host = &mut Host { route, peers, notices: &mut self.notices };
            let arrival = match route.id {
                TransportId::Shm => self.shm.receive(host),
                TransportId::Loopback => self.loopback.receive(host),
                TransportId::Registered(index) => self.registered[usize::from(index)].receive(host),
                TransportId::Fabric => self.fabric.as_mut()?.receive(host),
            };
            Some((route.id, arrival?))
        })
    }

    /// Whether anything but the rings of shared memory needs a look now.
    #[inline(always)]
    pub(crate) fn are_due(&mut self) -> bool {
        !(self.notices.is_empty() & self.loopback.is_empty() & self.registered.is_empty())
            | self.shm.needs_progress()
            || self.fabric.as_mut().is_some_and(|fabric| fabric.is_due())
    }

    /// After a burst, which takes many messages on one glance.
    pub(crate) fn make_due(&mut self) {
        self.fabric.iter_mut().for_each(|fabric| fabric.make_due());
    }

    /// Whether one of them can have work that no ring and no call of the owner's announces.
    #[inline]
    pub(crate) fn go_beyond_memory(&self) -> bool {
        self.routes.len() > 2
    }

    /// Whether something would stall if nobody polled.
    pub(crate) fn are_busy(&self) -> bool {
        !self.notices.is_empty() || self.shm.is_copying()
    }

    /// Whether a message has been read off the network, and not received yet.
    pub(crate) fn have_buffered(&self) -> bool {
        self.fabric.as_ref().is_some_and(|fabric| fabric.has_events())
    }

    /// The file descriptors that announce work, other than the device's socket. None stands for one that
    /// is missing.
    pub(crate) fn readiness(&self) -> impl Iterator<Item = Option<BorrowedFd<'_>>> {
        let registered = self.registered.iter().map(|transport| transport.readiness());
        registered.chain(self.fabric.iter().flat_map(|fabric| fabric.wait_fds()))
    }

    /// Prepares for a wait on [`readiness`](Self::readiness).
    pub(crate) fn prepare_wait(&mut self) -> NextPoll {
        self.fabric.as_mut().map_or(NextPoll::OnEvent, |fabric| fabric.prepare_wait())
    }

    /// Prepares for the owner to sleep. False if it should poll instead.
    pub(crate) fn arm(&mut self) -> bool {
        self.loopback.is_empty()
            && !self.have_buffered()
            && self.prepare_wait() != NextPoll::Now
            && self.shm.arm()
    }
}
