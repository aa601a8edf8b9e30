//! Everything that one device owns, and how polling moves it along.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use super::counters::Ledger;
use super::descriptors::{DescriptorIndex, Descriptors, Stage, Work};
use super::emulation;
use super::event::{Completion, Event, Glance, Message, Place};
use super::gpu::GpuWork;
use super::peers::Peers;
use super::routes::{Route, Routes};
use super::watch::Watch;
use crate::memory::BounceBuffers;
use crate::memory::regions::Regions;
use crate::transport::fabric::Rest;
use crate::transport::shm::Peek;
use crate::transport::{Arrival, Outgoing, Transport};
use crate::transport::{Host, Notice};
use crate::{Address, Error, Peer, Result};

/// Messages that one call handles for the engine's own sake, so that it returns soon.
pub(super) const BATCH: usize = 64;

pub(super) struct State {
    pub(super) routes: Routes,
    pub(super) peers: Peers,
    pub(super) descriptors: Descriptors,
    pub(super) ledger: Ledger,
    pub(super) gpu: Box<GpuWork>,
    pub(super) regions: Arc<Regions>,
    pub(super) watch: Arc<Watch>,
    /// The peers that have a backlog, or owe an answer.
    pub(super) unfinished: Vec<Peer>,
    notices: VecDeque<Notice>,
    /// The completion queue. It also holds the messages that were set aside.
    pub(super) events: VecDeque<Event>,
    /// Operations that are incomplete or whose completion is unpolled, and the limit on them.
    pub(super) unreported: usize,
    pub(super) unreported_limit: usize,
    set_aside: BounceBuffers,
    pub(super) set_aside_limit: usize,
    /// The position of the route that is polled first.
    first_route: usize,
    /// There are no chores. Whatever could make one clears this first: see [`Self::stir`].
    calm: bool,
    /// Something has moved since this was last cleared.
    pub(super) moved: bool,
    /// A transport has refused something, and will not say when to try again.
    pub(super) refused: bool,
}

pub(super) struct Limits {
    pub(super) descriptors: usize,
    pub(super) completions: usize,
    pub(super) set_aside: usize,
}

impl State {
    pub(super) fn new(
        routes: Routes,
        regions: Arc<Regions>,
        watch: Arc<Watch>,
        limits: &Limits,
    ) -> Self {
        Self {
            routes,
            peers: Peers::default(),
            descriptors: Descriptors::new(limits.descriptors),
            ledger: Ledger::default(),
            gpu: Box::default(),
            regions,
            watch,
            unfinished: Vec::new(),
            notices: VecDeque::new(),
            events: VecDeque::new(),
            unreported: 0,
            unreported_limit: limits.completions,
            set_aside: BounceBuffers::default(),
            set_aside_limit: limits.set_aside,
            first_route: 0,
            calm: false,
            moved: false,
            refused: false,
        }
    }

    #[inline(always)]
    pub(super) fn host(&mut self, route: Route) -> (&mut Routes, Host<'_>) {
        (&mut self.routes, {
            self.peers.admitting = route;
            Host { peers: &mut self.peers, notices: &mut self.notices }
        })
    }

    pub(super) fn connect(&mut self, address: &Address) -> Result<Peer> {
        let peer =
            self.peers.find(address.device()).map_or_else(|| self.find_route(address), Ok)?;
        let host = &mut self.peers[peer].host;
        *host = address.host.clone().or(host.take());
        Ok(peer)
    }

    fn find_route(&mut self, address: &Address) -> Result<Peer> {
        let mut reasons = Vec::new();
        for position in 0..self.routes.count() {
            let route = self.routes.nth(position);
            match self.routes.get(route).connect(self.peers.next(), address) {
                Ok(()) => return Ok(self.peers.add(address.device(), route)),
                Err(_) if route == Route::Loopback => {}
                Err(reason) => reasons.push(format!("{}: {reason}", self.routes.name(route))),
            }
        }
        if self.routes.fabric.is_none() {
            reasons.push("fabric: it is not in use here; set BYTELANE_FABRIC=on".into());
        }
        let reason = with_host(reasons.join("; "), &address.host);
        Err(Error::Unreachable { peer: address.device(), reason })
    }

    #[inline(always)]
    pub(super) fn glance(&mut self) -> Glance {
        if !self.calm {
            if self.has_chores() || self.routes.fabric.as_mut().is_some_and(|net| net.is_due()) {
                return Glance::Poll;
            }
            self.calm = self.routes.fabric.is_none();
        }
        match self.routes.shm.glance() {
            Peek::Nothing => Glance::Nothing,
            Peek::Message(arrival) => {
                self.ledger.shm.received.add(arrival.bytes.len());
                Glance::Message(message(Route::Shm, arrival))
            }
            Peek::Other => Glance::Poll,
        }
    }

    /// Every way in but the fast paths of sending, glancing and releasing starts with this.
    pub(super) fn stir(&mut self) {
        self.calm = false;
    }

    /// Whether polling involves more than the shared-memory rings.
    #[inline(always)]
    fn has_chores(&self) -> bool {
        !(self.events.is_empty()
            & self.unfinished.is_empty()
            & self.notices.is_empty()
            & self.routes.only_built_in())
            | self.routes.shm.needs_progress()
            | !self.gpu.is_idle()
    }

    pub(super) fn poll(&mut self) -> Option<Event> {
        let event = self.next_queued().or_else(|| {
            // The rest of a frame needs no system call.
            if !self.routes.fabric_has_mail() {
                self.progress();
            }
            self.next_queued()
                .or_else(|| self.receive().map(Event::Message))
                .or_else(|| self.next_queued())
        });
        self.update_watch();
        event
    }

    pub(super) fn next_queued(&mut self) -> Option<Event> {
        let event = self.events.pop_front()?;
        self.unreported -= usize::from(matches!(event, Event::Completion(_)));
        Some(event)
    }

    /// Advances the transports and the backlog.
    pub(super) fn progress(&mut self) {
        if self.routes.shm.needs_progress() {
            self.moved |= self.routes.shm.is_copying();
            let (routes, mut host) = self.host(Route::Shm);
            routes.shm.progress(&mut host);
        }
        for index in 0..self.routes.registered.len() {
            let route = Route::Registered(index as u8);
            let (routes, mut host) = self.host(route);
            routes.get(route).progress(&mut host);
        }
        if self.routes.fabric.is_some() {
            let (routes, mut host) = self.host(Route::Fabric);
            routes.network().progress(&mut host);
            self.moved |= self.routes.network().take_news();
        }
        while let Some(notice) = self.notices.pop_front() {
            self.act_on(notice);
        }
        if !self.gpu.is_idle() {
            self.advance_gpu_work();
        }
        self.drain_backlogs();
    }

    /// The next message for the program. The engine's own are served on the way.
    fn receive(&mut self) -> Option<Message> {
        for _ in 0..BATCH {
            let (route, arrival) = self.next_arrival()?;
            if !emulation::owns(arrival.label) {
                self.ledger.of(route).received.add(arrival.bytes.len());
                return Some(message(route, arrival));
            }
            self.serve(route, arrival);
        }
        None
    }

    fn next_arrival(&mut self) -> Option<(Route, Arrival)> {
        let count = self.routes.count();
        (0..count).find_map(|_| {
            self.first_route = if self.first_route + 1 < count { self.first_route + 1 } else { 0 };
            let route = self.routes.nth(self.first_route);
            let (routes, mut host) = self.host(route);
            Some((route, routes.get(route).receive(&mut host)?))
        })
    }

    /// Receives on behalf of an owner who is not asking for messages, so that the requests, answers
    /// and other traffic behind them get through. They are copied to the completion queue.
    pub(super) fn set_messages_aside(&mut self) {
        for _ in 0..BATCH {
            if self.set_aside_is_full() {
                return;
            }
            let Some(message) = self.receive() else { return };
            // SAFETY: the message has not been released.
            let original = unsafe { Outgoing::from_raw(message.label, &[], message.bytes) };
            let parcel = original.store_in(&mut self.set_aside);
            self.release(message.place);
            let place = Place::SetAside(message.place.route(), parcel);
            let bytes = self.set_aside.bytes(parcel) as _;
            self.events.push_back(Event::Message(Message { bytes, place, ..message }));
            self.moved = true;
        }
    }

    /// One message always fits, so that a limit of 0 still lets the engine's own traffic in.
    pub(super) fn set_aside_is_full(&self) -> bool {
        self.set_aside.weight() > self.set_aside_limit
    }

    #[inline(always)]
    pub(super) fn release(&mut self, place: Place) {
        match place {
            Place::Transport(Route::Shm, slot) => self.routes.shm.release(slot),
            _ => self.release_elsewhere(place),
        }
    }

    #[cold]
    fn release_elsewhere(&mut self, place: Place) {
        match place {
            Place::Transport(route, slot) => {
                self.routes.get(route).release(slot);
                self.update_watch();
            }
            Place::SetAside(_, parcel) => self.set_aside.discard(parcel),
        }
    }

    fn act_on(&mut self, notice: Notice) {
        self.moved = true;
        match notice {
            Notice::Finished(id, result) => {
                if let Some(index) = self.descriptors.find(id) {
                    self.complete(index, result);
                }
            }
            Notice::Emulate(id) => {
                if let Some(index) = self.descriptors.find(id) {
                    self.begin_emulation(index);
                    self.queue_request(index);
                }
            }
            Notice::Lost(peer, why) => self.lose(peer, why),
            Notice::Fault(what) => self.events.push_back(Event::Fault(what)),
        }
    }

    fn lose(&mut self, peer: Peer, mut why: Error) {
        let entry = &mut self.peers[peer];
        if entry.fate.is_some() {
            return;
        }
        if let Error::PeerLost { reason, .. } = &mut why {
            *reason = with_host(mem::take(reason), &entry.host);
        }
        tracing::info!("{why}");
        (entry.sends, entry.requests, entry.replies) = Default::default();
        entry.fate = Some(why.clone());
        self.events.push_back(Event::PeerGone(peer, why.clone()));
        self.gpu.forget(peer, &self.descriptors);
        for index in self.descriptors.of_peer(peer) {
            self.complete(index, Err(why.clone()));
        }
    }

    /// Ends an operation that is in none of its peer's queues, and returns its context.
    pub(super) fn retire(&mut self, index: DescriptorIndex) -> u64 {
        let descriptor = self.descriptors.give_back(index);
        let entry = &mut self.peers[descriptor.peer];
        (entry.incomplete, entry.stall.looks) = (entry.incomplete - 1, 0);
        if let Work::Rma(_, Stage::Requesting { .. } | Stage::Requested { .. }) = descriptor.work {
            entry.emulated -= 1;
        }
        descriptor.context
    }

    pub(super) fn complete(&mut self, index: DescriptorIndex, result: Result<u64>) {
        let is_own = self.descriptors[index].is_own;
        let context = self.retire(index);
        match is_own {
            true => self.gpu.operation_ended(context, result),
            false => self.events.push_back(Event::Completion(Completion { context, result })),
        }
        self.moved = true;
    }

    /// Whether something would stall if nobody polled.
    pub(super) fn has_unfinished_business(&self) -> bool {
        !self.unfinished.is_empty()
            || !self.notices.is_empty()
            || self.routes.shm.is_copying()
            || !self.gpu.is_idle()
    }

    /// Works towards the engine's end. True once no GPU, here or at a peer, has a copy to make.
    pub(super) fn wind_down(&mut self) -> bool {
        let is_over = self.gpu.is_idle() && !self.descriptors.has_gpu_transfer();
        // Answers may be behind messages, which nobody will read.
        if !is_over && let Some(Event::Message(message)) = self.poll() {
            self.release(message.place);
        }
        is_over
    }

    /// Tells the service thread how the owner is leaving things. It cannot know what is waiting in
    /// a transport that needs polling, so it checks on one whenever the owner goes quiet.
    pub(super) fn update_watch(&mut self) {
        if self.has_unfinished_business() || self.routes.need_polling() {
            self.watch.unfinished();
        } else {
            self.watch.settled();
        }
    }

    /// Prepares for the owner to sleep. False if it should poll instead.
    pub(super) fn arm(&mut self) -> bool {
        self.moved = false;
        self.progress();
        let idle = self.events.is_empty() && self.routes.loopback.is_empty() && !self.moved;
        let idle = idle && !self.routes.fabric_has_mail() && self.routes.rest() != Rest::None;
        if !(idle && self.routes.shm.arm()) {
            self.update_watch();
            return false;
        }
        // The service thread will come by, in case a sender missed that we were falling asleep.
        self.watch.unfinished();
        true
    }
}

fn with_host(reason: String, host: &Option<String>) -> String {
    host.as_ref().map(|host| format!("on {host}, {reason}")).unwrap_or(reason)
}

#[inline(always)]
fn message(route: Route, Arrival { peer, label, bytes, slot }: Arrival) -> Message {
    Message { peer, label, bytes, place: Place::Transport(route, slot) }
}
