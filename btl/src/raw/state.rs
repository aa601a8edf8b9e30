//! Everything that one device owns, and how polling moves it along.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::burst::Bursts;
use super::deadlock::Detector;
use super::event::{Glance, Message, Place};
use super::payloads::{Payload, Payloads};
use super::pieces::Collection;
use crate::matching::{Arrivals, Delivery, Item, Matcher};
use crate::memory::buffer::Pool;
use crate::messaging::{BATCH, Messenger, PIECES_PER_TURN, Rma};
use crate::transport::shm::Peek;
use crate::transport::{Arrival, Notice, TransportId};
use crate::{DeviceName, Peer};

/// So that a huge transfer does not keep the owner from everything else.
const LONGEST_PIPELINING: Duration = Duration::from_millis(1);

/// [`dispatch`](super::dispatch) takes in what arrives, and [`delivery`](super::delivery) hands it on.
pub(crate) struct State {
    // Dropped first, so that no transport outlasts the payloads.
    pub(crate) messenger: Messenger,
    pub(crate) rma: Rma,
    pub(crate) matcher: Matcher<Payload>,
    /// The plain messages in the matcher's store, and the errors that keep their order with them.
    pub(crate) arrivals: Arrivals,
    pub(super) payloads: Payloads,
    pub(super) collections: Vec<Collection>,
    /// By their marks: those to GPU memory that wait for the default stream.
    pub(super) held_deliveries: HashMap<u64, Delivery<Payload>>,
    pub(super) detector: Detector,
    pub(super) bursts: Bursts,
    /// When fetching ahead first stopped at a message in GPU memory, if it stands there.
    pub(super) passed_over: Option<Instant>,
    /// Present if a profile is kept.
    pub(super) usage: Option<Box<bytelane_status::Usage>>,
    /// The engine is ending, so nothing more is fetched.
    pub(super) is_closing: bool,
    /// Only the rings and the completion queue need polling. Whatever could change that clears this first.
    pub(super) is_calm: bool,
}

impl State {
    pub(super) fn new(
        messenger: Messenger,
        rma: Rma,
        set_aside: usize,
        pool: Option<Arc<Pool>>,
    ) -> Self {
        let (matcher, payloads) = (Matcher::new(set_aside), Payloads::new(pool));
        let (
            arrivals,
            collections,
            held_deliveries,
            detector,
            bursts,
            passed_over,
            is_closing,
            is_calm,
        ) = Default::default();
        Self {
            messenger,
            rma,
            matcher,
            arrivals,
            payloads,
            collections,
            held_deliveries,
            detector,
            bursts,
            passed_over,
            usage: None,
            is_closing,
            is_calm,
        }
    }

    /// That of an engine which has an arena.
    pub(crate) fn pool(&self) -> &Arc<Pool> {
        self.payloads.pool.as_ref().expect("the engine has an arena")
    }

    /// A message comes with its sender's name.
    #[inline(always)]
    pub(crate) fn glance(&mut self) -> Glance<(Message, DeviceName)> {
        if self.messenger.requests.has_completions() {
            return Glance::Poll;
        }
        match self.peek(
            #[inline(always)]
            |it| it.label.is_plain(),
        ) {
            Peek::Nothing => Glance::Nothing,
            Peek::Message(Arrival { peer, label, bytes, slot }) => {
                let sender = self.messenger.peers[peer].name;
                self.count_passing(peer, bytes.len());
                let place = Place::Transport(TransportId::Shm, slot);
                Glance::Message((
                    Message { peer, tag: label.tag, is_remote: false, bytes, place },
                    sender,
                ))
            }
            Peek::Other => Glance::Poll,
        }
    }

    #[inline(always)]
    pub(super) fn is_idle(&mut self) -> bool {
        let is_idle = self.is_calm
            && !self.messenger.requests.has_completions()
            && !self.matcher.is_full()
            && !self.messenger.transports.shm.has_message();
        if is_idle {
            self.attend_to_receives();
        }
        is_idle
    }

    /// Tells the service thread that the owner has just looked for their messages.
    #[inline(always)]
    pub(super) fn attend_to_receives(&mut self) {
        if self.awaits_messages() {
            self.messenger.watch.unfinished();
        }
    }

    /// Takes the next message, if it `is_wanted` and nothing else needs doing. Completions may wait.
    #[inline(always)]
    pub(super) fn peek(&mut self, is_wanted: impl FnOnce(&Arrival) -> bool) -> Peek {
        if !self.is_calm {
            if !self.arrivals.is_empty() || self.needs_progress() {
                return Peek::Other;
            }
            self.is_calm = !self.messenger.transports.go_beyond_memory();
        }
        self.messenger.transports.shm.glance(is_wanted)
    }

    /// Counts a message that takes credit and needs no room here.
    #[inline(always)]
    pub(super) fn count_passing(&mut self, peer: Peer, len: usize) {
        let entry = &mut self.messenger.peers[peer];
        entry.traffic.received.add(len);
        if entry.grants.earn(len) {
            self.grant(peer);
        }
    }

    #[cold]
    pub(super) fn grant(&mut self, peer: Peer) {
        self.is_calm = false;
        self.messenger.grant(peer);
    }

    #[inline(always)]
    fn has_events(&self) -> bool {
        self.messenger.requests.has_completions() | !self.arrivals.is_empty()
    }

    /// Whether there is more to do than to read the rings.
    #[inline(always)]
    fn needs_progress(&mut self) -> bool {
        self.messenger.peers.have_unfinished_business() | !self.rma.gpu.is_idle()
            || self.messenger.transports.are_due()
    }

    /// Whether a poll could find anything. It costs far less than one that does not.
    #[inline]
    pub(crate) fn is_worth_polling(&mut self) -> bool {
        self.has_events() || self.has_work()
    }

    #[inline]
    fn has_work(&mut self) -> bool {
        self.needs_progress() || self.messenger.transports.shm.has_message()
    }

    /// Advances the transports, the backlog and the rendezvous.
    pub(super) fn progress(&mut self) {
        let Messenger { transports, peers, activity, .. } = &mut self.messenger;
        activity.moved |= transports.progress(peers);
        while let Some(notice) = self.messenger.transports.notices.pop_front() {
            self.take_notice(notice);
        }
        self.rma.progress(&mut self.messenger);
        self.run_matcher(&[]);
    }

    fn take_notice(&mut self, notice: Notice) {
        match notice {
            Notice::Finished(id, result) => {
                self.rma.take_back(&mut self.messenger, id, Some(result))
            }
            Notice::Emulate(id) => self.rma.take_back(&mut self.messenger, id, None),
            Notice::Lost(peer, why) => {
                self.rma.gpu.forget(peer, &self.messenger.requests);
                let Some(why) = self.messenger.fail_peer(peer, why) else { return };
                self.matcher.lose(peer, &why);
                self.stop_collecting(peer, &why);
                self.arrivals.push(Item::PeerGone(peer, why.into()));
            }
            Notice::Fault(what) => self.arrivals.push(Item::Fault(what.into())),
        }
        self.messenger.activity.step();
    }

    /// Makes progress for an owner who is not asking for plain messages. They are set aside, so that
    /// the traffic behind them gets through.
    pub(crate) fn progress_without_receiving(&mut self) {
        if self.has_work() {
            self.progress();
            self.set_messages_aside();
            self.update_watch();
        }
    }

    /// Credit bounds what this takes in.
    pub(super) fn set_messages_aside(&mut self) {
        _ = (0..BATCH).all(|_| self.take_arrival(|_, _| false).is_some());
    }

    /// A sender that never polls would not otherwise see the credit that it lacks for `len` bytes.
    pub(crate) fn look_for_credit(&mut self, peer: Peer, len: usize) {
        if self.messenger.peers[peer].allowance.allows(len) {
            return;
        }
        self.progress();
        // Setting a message aside costs a copy, so this goes past one at most.
        let set_aside = self.arrivals.len();
        for _ in 0..BATCH {
            if self.take_arrival(|_, _| false).is_none() || self.arrivals.len() > set_aside {
                break;
            }
        }
        self.update_watch();
    }

    /// Whether every operation has ended, other than receives.
    pub(crate) fn is_flushed(&self) -> bool {
        self.messenger.requests.count_operations() == 0
    }

    /// Whether something would stall if nobody polled.
    pub(super) fn has_unfinished_business(&self) -> bool {
        self.messenger.peers.have_unfinished_business()
            || self.messenger.transports.are_busy()
            || !self.rma.gpu.is_idle()
            || self.awaits_messages()
    }

    /// Whether the rings may have something for a receive.
    #[inline(always)]
    pub(super) fn awaits_messages(&self) -> bool {
        self.matcher.has_posted() || !self.collections.is_empty()
    }

    /// Finishes the gets that go through a ring. Their senders would otherwise wait for each poll,
    /// where a copy by the kernel would be over in one.
    #[inline]
    pub(super) fn finish_pipelines(&mut self) {
        if self.rma.is_pipelining() {
            let start = Instant::now();
            while self.rma.is_pipelining() && start.elapsed() < LONGEST_PIPELINING {
                _ = (0..PIECES_PER_TURN).all(|_| self.take_arrival(|_, _| false).is_some());
                self.progress();
            }
            self.update_watch();
        }
    }

    /// Works towards the engine's end. True once no GPU, here or at a peer, has a copy to make.
    pub(super) fn wind_down(&mut self) -> bool {
        self.is_closing = true;
        let is_over = self.rma.gpu.is_idle()
            && !self.messenger.requests.operations().any(|(_, request)| request.involves_gpu());
        if !is_over {
            self.progress();
            self.set_messages_aside();
        }
        is_over
    }

    /// Tells the service thread how the owner is leaving things. It cannot know what is waiting in
    /// a transport that needs polling, so it checks on one whenever the owner goes quiet.
    pub(super) fn update_watch(&mut self) {
        if self.has_unfinished_business() || self.messenger.transports.go_beyond_memory() {
            self.messenger.watch.unfinished();
        } else {
            self.messenger.watch.settled();
        }
    }

    /// Prepares for the owner to sleep. False if it should look again instead.
    pub(super) fn arm(&mut self, wants_messages: bool) -> bool {
        self.messenger.activity.moved = false;
        self.progress();
        let activity = &mut self.messenger.activity;
        let has_news = std::mem::take(&mut activity.has_news)
            || activity.moved
            || self.messenger.requests.has_completions()
            || (wants_messages && self.has_arrival());
        if has_news || !self.messenger.transports.arm() {
            self.update_watch();
            return false;
        }
        // The service thread will come by, in case a sender missed that we were falling asleep.
        self.messenger.watch.unfinished();
        true
    }

    /// Whether anything has moved since the last call.
    pub(crate) fn take_activity(&mut self) -> bool {
        std::mem::take(&mut self.messenger.activity.moved)
            | self.messenger.transports.shm.take_invited()
    }
}
