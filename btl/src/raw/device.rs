//! The owner's handle to a device.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use std::{fmt, mem};

use super::deadlock;
use super::engine::Engine;
use super::event::{Event, Glance, Message, Posted};
use super::needs::Awaited;
use super::state::State;
use super::worker::Worker;
use crate::memory::regions::Regions;
use crate::memory::{Memory, Remote};
use crate::messaging::{Channel, Completion, Counters, Limits, MAX_HEAD, Owner};
use crate::sys::handover::Entered;
use crate::transport::shm::{PIECES_FROM, WakeSocket};
use crate::transport::{Locality, Operation, Outgoing};
use crate::{Address, DeviceName, Error, Peer, Result};

/// One thread's way into the job, with its own queues, descriptors and peers. `&mut` is its lock.
///
/// No method blocks. Those that take a [`Peer`] may panic if it is another device's.
pub struct Device {
    // Dropped before the engine, so that the transports close when the engine does.
    worker: Arc<Worker>,
    pub(super) engine: Engine,
    index: u16,
    /// Shorter matched messages are eager, and never in pieces. It is 0 if a profile must count them.
    pub(super) whole_below: usize,
}

pub(super) fn whole_below(settings: &crate::Settings) -> usize {
    PIECES_FROM.min(settings.matched_eager_limit() + 1)
}

impl Device {
    pub(super) fn take(engine: Engine, worker: Arc<Worker>, index: u16) -> Result<Self> {
        // Acquire: pairs with the store in `drop`, so the last owner's work is visible.
        if worker.owned.swap(true, Ordering::Acquire) {
            return Err(Error::device_in_use(index));
        }
        let whole_below =
            if engine.settings().profile().is_some() { 0 } else { whole_below(engine.settings()) };
        Ok(Self { worker, engine, index, whole_below })
    }

    /// Leaves a burst open, so it is only for [`State::send_in_burst`] and [`State::receive_in_burst`].
    #[inline(always)]
    pub(crate) fn burst_path(&mut self) -> Entered<'_, State> {
        // SAFETY: `owned` makes this the only handle, and the guard borrows it mutably.
        unsafe { self.worker.enter() }
    }

    /// For what leaves nothing to be polled but the rings.
    #[inline(always)]
    pub(crate) fn fast_path(&mut self) -> Entered<'_, State> {
        let mut state = self.burst_path();
        state.end_any_burst();
        state
    }

    #[inline(always)]
    pub(crate) fn state(&mut self) -> Entered<'_, State> {
        let mut state = self.fast_path();
        state.is_calm = false;
        state
    }

    /// This device's name.
    pub fn name(&self) -> DeviceName {
        DeviceName { process: self.engine.record().name, index: self.index }
    }

    #[inline]
    pub(crate) fn index(&self) -> u16 {
        self.index
    }

    /// The pid and this device's index, in one number. Pids repeat across nodes and namespaces, so
    /// only the [`name`](Self::name) is unique.
    pub fn id(&self) -> u32 {
        self.engine.device_id(self.index)
    }

    /// Picks the transport that leads to `address`. The connection is made when it is first used.
    pub fn connect(&mut self, address: &Address) -> Result<Peer> {
        self.state().messenger.connect(address)
    }

    /// Who `peer` is.
    pub fn peer_name(&mut self, peer: Peer) -> DeviceName {
        self.fast_path().messenger.peers[peer].name
    }

    /// The name of `peer`'s host, if its address or its connection has told.
    pub fn peer_host(&mut self, peer: Peer) -> Option<String> {
        self.fast_path().messenger.peers[peer].host.clone()
    }

    /// What this device has done so far.
    pub fn counters(&mut self) -> Counters {
        Counters::of(self.name(), &self.fast_path().messenger)
    }

    /// Whether `peer` is reached through the network.
    pub fn is_remote(&mut self, peer: Peer) -> bool {
        self.fast_path().messenger.peers[peer].route.capabilities.locality == Locality::Network
    }

    /// The longest plain message, head and body together, that can go to `peer`.
    pub fn max_message(&mut self, peer: Peer) -> usize {
        self.fast_path().messenger.peers[peer].route.max_message
    }

    /// Sends `head` and `body` as one plain message, at once or not at all ([`Error::Full`]).
    #[inline(always)]
    pub fn send(&mut self, peer: Peer, tag: u16, head: &[u8], body: &[u8]) -> Result<()> {
        let message = Outgoing::new(Channel::Plain.label(tag), head, body);
        if self.fast_path().messenger.send_quickly(peer, &message) {
            return Ok(());
        }
        self.send_slowly(peer, &message.spill(), false)
    }

    /// [`send`](Self::send), for callers that would otherwise [`post_send`](Self::post_send). It
    /// also refuses in the midst of a burst to another node, where posted messages travel together.
    #[inline(always)]
    pub fn send_unless_bursting(
        &mut self,
        peer: Peer,
        tag: u16,
        head: &[u8],
        body: &[u8],
    ) -> Result<()> {
        let message = Outgoing::new(Channel::Plain.label(tag), head, body);
        if self.fast_path().messenger.send_quickly(peer, &message) {
            return Ok(());
        }
        self.send_slowly(peer, &message.spill(), true)
    }

    #[cold]
    fn send_slowly(&mut self, peer: Peer, message: &Outgoing<'_>, may_defer: bool) -> Result<()> {
        let mut state = self.state();
        if may_defer && state.messenger.defers(peer, message.len()) {
            return Err(Error::Full);
        }
        state.look_for_credit(peer, message.len());
        state.messenger.send(peer, message)
    }

    /// Like [`send`](Self::send), but a message that cannot go at once waits in the backlog, as
    /// does one in the midst of a burst to another node, until the next poll.
    /// `head`, of at most [`MAX_HEAD`] bytes, is copied. [`Error::Full`] means that a limit on
    /// descriptors or completions has been reached.
    ///
    /// # Safety
    /// `body` must stay readable and unchanged, for any thread, until the send is complete.
    #[inline]
    pub unsafe fn post_send(
        &mut self,
        peer: Peer,
        tag: u16,
        head: &[u8],
        body: *const [u8],
        context: u64,
    ) -> Result<Posted> {
        if head.len() > MAX_HEAD {
            return Err(Error::TooLarge { len: head.len(), limit: MAX_HEAD });
        }
        // SAFETY: the caller's promise.
        let message = unsafe { Outgoing::from_raw(Channel::Plain.label(tag), head, body) };
        if self.fast_path().messenger.send_quickly(peer, &message) {
            return Ok(Posted::Done(0));
        }
        // SAFETY: as above.
        unsafe { self.state().messenger.post_send(peer, &message.spill(), Owner::Program(context)) }
            .map(Posted::from)
    }

    /// Starts a put, get or atomic. [`Error::Full`] is as for [`post_send`](Self::post_send).
    ///
    /// # Safety
    /// The local memory must stay valid, for any thread, and otherwise unused until the operation
    /// is complete. The remote range must lie in memory that the peer offers: the kernel's copy
    /// checks no key. If that is GPU memory, local host memory must be offered likewise.
    pub unsafe fn post(
        &mut self,
        peer: Peer,
        operation: Operation,
        context: u64,
    ) -> Result<Posted> {
        let State { messenger, rma, .. } = &mut *self.state();
        // SAFETY: the caller's promise.
        unsafe { rma.post(messenger, peer, operation, Owner::Program(context)) }.map(Posted::from)
    }

    /// A get for the receiver of a rendezvous. From a local peer that is polling, both ends then copy
    /// through their ring, which is faster than the kernel.
    ///
    /// # Safety
    /// As for [`post`](Self::post).
    pub unsafe fn fetch(
        &mut self,
        peer: Peer,
        from: Remote,
        to: Memory,
        context: u64,
    ) -> Result<Posted> {
        let mut state = self.state();
        let State { messenger, rma, .. } = &mut *state;
        // SAFETY: the caller's promise.
        let issued = unsafe { rma.fetch(messenger, peer, (from, to), Owner::Program(context)) }?;
        state.finish_pipelines();
        Ok(issued.into())
    }

    /// The oldest completion that `is_wanted`, among those that wait for [`poll`](Self::poll).
    #[inline(always)]
    pub fn take_completion(
        &mut self,
        is_wanted: impl Fn(&Completion) -> bool,
    ) -> Option<Completion> {
        self.fast_path().messenger.requests.take_completion(is_wanted)
    }

    /// The cheapest poll, for an owner that mostly finds nothing. False means only that it must poll.
    #[inline(always)]
    pub fn is_idle(&mut self) -> bool {
        self.fast_path().is_idle()
    }

    /// Makes progress. Events wait for [`poll`](Self::poll), as under [`flush`](Self::flush).
    pub fn progress(&mut self) {
        self.state().progress_without_receiving();
    }

    /// Makes progress, and returns the next event if there is one.
    pub fn poll(&mut self) -> Option<Event> {
        self.state().poll()
    }

    /// The commonest cases of [`poll`](Self::poll), in a form that inlines and stays in registers.
    #[inline(always)]
    pub fn glance(&mut self) -> Glance {
        match self.fast_path().glance() {
            Glance::Nothing => Glance::Nothing,
            Glance::Message((message, _)) => Glance::Message(message),
            Glance::Poll => Glance::Poll,
        }
    }

    /// Gives a message's room back. Messages can be released in any order.
    ///
    /// # Safety
    /// It must have come from this device, and its bytes must not be used again.
    #[inline(always)]
    pub unsafe fn release(&mut self, message: Message) {
        self.fast_path().release(message);
    }

    /// Makes progress, and says whether every operation posted to `peer`, or to anyone, has ended.
    /// Receives do not count. Call it until it does. Events wait for [`poll`](Self::poll), messages
    /// within the `set_aside` setting.
    pub fn flush(&mut self, peer: Option<Peer>) -> bool {
        let mut state = self.state();
        let is_flushed = |state: &State| match peer {
            Some(peer) => state.messenger.peers[peer].incomplete == 0,
            None => state.is_flushed(),
        };
        if !is_flushed(&state) {
            state.progress_without_receiving();
        }
        is_flushed(&state)
    }

    /// Asks for [`as_fd`](AsFd::as_fd) to become readable when it is worth polling again, or
    /// retrying a refused send. False if that is so already. Call it anew before each sleep.
    pub fn arm(&mut self) -> bool {
        self.arm_for(true)
    }

    /// Unless the owner `wants_messages`, only those that are news keep it awake.
    pub(crate) fn arm_for(&mut self, wants_messages: bool) -> bool {
        self.worker.wake_socket.clear();
        self.state().arm(wants_messages)
    }

    /// Lifts the limits on descriptors and completions, and returns the former. This is for callers
    /// that can take a refusal of only some operations, and so must do the counting themselves.
    pub fn take_over_limit(&mut self) -> usize {
        self.replace_limits(Limits::NONE).descriptors
    }

    pub(crate) fn replace_limits(&mut self, limits: Limits) -> Limits {
        mem::replace(&mut self.state().messenger.requests.limits, limits)
    }

    /// Changes how many bytes of unreceived messages the device takes in before it holds up their
    /// senders, and returns the former figure. That starts as the `set_aside` setting.
    pub fn set_aside_at_most(&mut self, bytes: usize) -> usize {
        let mut state = self.state();
        let former = mem::replace(&mut state.matcher.limit, bytes);
        state.run_matcher(&[]);
        former
    }

    /// Whether unreceived messages have passed that limit.
    #[inline(always)]
    pub fn is_holding_up_senders(&mut self) -> bool {
        self.fast_path().matcher.is_full()
    }

    /// For a blocking call with no time-out: see [`deadlock::search`].
    pub(crate) fn search_for_deadlock(
        &mut self,
        awaited: Awaited,
        now: Instant,
    ) -> Result<Option<Duration>> {
        let own = self.name();
        deadlock::search(&mut self.state(), (own, awaited), now)
    }

    pub(crate) fn end_search_for_deadlock(&mut self) {
        deadlock::end_search(&mut self.fast_path());
    }

    pub(crate) fn regions(&self) -> Arc<Regions> {
        self.engine.regions().clone()
    }

    /// Ringing it makes the file descriptor readable, until the next [`arm`](Self::arm).
    pub(crate) fn wake_socket(&self) -> Arc<WakeSocket> {
        self.worker.wake_socket.clone()
    }
}

impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.worker.wakers.as_fd()
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // Release: pairs with the swap in `take`.
        self.worker.owned.store(false, Ordering::Release);
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}
