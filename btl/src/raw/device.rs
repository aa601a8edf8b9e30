//! The owner's handle to a device.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::{fmt, mem};

use super::counters::Counters;
use super::descriptors::MAX_HEAD;
use super::engine::Engine;
use super::event::{Event, Glance, Message, Place, Posted};
use super::routes::Route;
use super::state::State;
use super::worker::Worker;
use crate::sys::Doorbell;
use crate::sys::handover::Entered;
use crate::transport::{Label, Operation, Outgoing, shm};
use crate::{Address, DeviceName, Error, Peer, Result};

/// One thread's way into the job, with its own queues, descriptors and peers. `&mut` is its lock.
///
/// No method blocks. Those that take a [`Peer`] may panic if it is another device's.
pub struct Device {
    // Dropped before the engine, so that the transports close when the engine does.
    worker: Arc<Worker>,
    engine: Engine,
    index: u16,
}

impl Device {
    pub(super) fn take(engine: Engine, worker: Arc<Worker>, index: u16) -> Result<Self> {
        // Acquire: pairs with the store in `drop`, so the last owner's work is visible.
        if worker.owned.swap(true, Ordering::Acquire) {
            return Err(Error::device_in_use(index));
        }
        Ok(Self { worker, engine, index })
    }

    #[inline(always)]
    fn fast_path(&mut self) -> Entered<'_, State> {
        // SAFETY: `owned` makes this the only handle, and the guard borrows it mutably.
        unsafe { self.worker.state.enter() }
    }

    #[inline(always)]
    fn state(&mut self) -> Entered<'_, State> {
        let mut state = self.fast_path();
        state.stir();
        state
    }

    /// This device's name.
    pub fn name(&self) -> DeviceName {
        DeviceName { process: self.engine.record().name, index: self.index }
    }

    /// The pid and this device's index, in one number. Pids repeat across nodes and namespaces, so
    /// only the [`name`](Self::name) is unique.
    pub fn id(&self) -> u32 {
        self.engine.device_id(self.index)
    }

    /// Picks the transport that leads to `address`. The connection is made when it is first used.
    pub fn connect(&mut self, address: &Address) -> Result<Peer> {
        self.state().connect(address)
    }

    pub(crate) fn peers(&mut self) -> impl Iterator<Item = Peer> + use<> {
        self.state().peers.all()
    }

    /// Who `peer` is.
    pub fn peer_name(&mut self, peer: Peer) -> DeviceName {
        self.state().peers[peer].name
    }

    /// Who `peer` is and where, for a person to read.
    pub(crate) fn whereabouts(&mut self, peer: Peer) -> String {
        self.state().whereabouts(peer)
    }

    /// What this device has done so far.
    pub fn counters(&mut self) -> Counters {
        let name = self.name();
        self.state().counters(name)
    }

    /// Whether `peer` is reached through the network.
    pub fn is_remote(&mut self, peer: Peer) -> bool {
        self.state().peers[peer].route == Route::Fabric
    }

    /// The longest message, head and body together, that can go to `peer`.
    pub fn max_message(&mut self, peer: Peer) -> usize {
        let mut state = self.state();
        let route = state.peers[peer].route;
        state.routes.get(route).max_message()
    }

    /// Sends `head` and `body` as one message, at once or not at all ([`Error::Full`]).
    #[inline(always)]
    pub fn send(&mut self, peer: Peer, tag: u16, head: &[u8], body: &[u8]) -> Result<()> {
        self.send_labelled(peer, &Outgoing::new(Label { channel: 0, tag }, head, body))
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
        let message = Outgoing::new(Label { channel: 0, tag }, head, body);
        self.fast_path().send_unless_bursting(peer, &message)
    }

    #[inline(always)]
    pub(crate) fn send_labelled(&mut self, peer: Peer, message: &Outgoing<'_>) -> Result<()> {
        self.fast_path().send(peer, message)
    }

    /// Sends as many of the first `messages` to a remote peer as can go now, and returns how many.
    pub(crate) fn send_together<'a>(
        &mut self,
        peer: Peer,
        messages: impl Iterator<Item = Outgoing<'a>> + Clone,
    ) -> usize {
        self.state().send_together(peer, messages)
    }

    /// Sends a message that fits one cache line, in the usual case, with no call at all.
    #[inline(always)]
    pub(crate) fn send_one_line(&mut self, peer: Peer, message: &Outgoing<'_>) -> bool {
        message.len() <= shm::INLINE && self.fast_path().send_quickly(peer, message)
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
        // SAFETY: the caller's promise.
        unsafe { self.post_labelled(peer, Label { channel: 0, tag }, head, body, context) }
    }

    /// # Safety
    /// As for [`post_send`](Self::post_send).
    pub(crate) unsafe fn post_labelled(
        &mut self,
        peer: Peer,
        label: Label,
        head: &[u8],
        body: *const [u8],
        context: u64,
    ) -> Result<Posted> {
        if head.len() > MAX_HEAD {
            return Err(Error::TooLarge { len: head.len(), limit: MAX_HEAD });
        }
        let mut state = self.state();
        // SAFETY: the caller's promise.
        match state.send_unless_bursting(peer, &unsafe { Outgoing::from_raw(label, head, body) }) {
            Err(Error::Full) => state.queue_send(peer, label, (head, body), context),
            sent => sent.map(|()| Posted::Done(0)),
        }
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
        // SAFETY: the caller's promise.
        unsafe { self.state().post(peer, operation, context) }
    }

    /// Copies to or from the GPU memory at `gpu`, which is one of the two ends, and waits.
    ///
    /// # Safety
    /// Both ranges must be valid, and otherwise unused.
    pub(crate) unsafe fn copy(
        &mut self,
        from: *const [u8],
        to: *mut u8,
        gpu: *const u8,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.state().gpu.copy_now(from, to, gpu) }
    }

    /// Makes progress, and returns the next event if there is one.
    pub fn poll(&mut self) -> Option<Event> {
        self.state().poll()
    }

    /// The commonest cases of [`poll`](Self::poll), in a form that inlines and stays in registers.
    #[inline(always)]
    pub fn glance(&mut self) -> Glance {
        self.fast_path().glance()
    }

    /// Gives a message's room back. Messages can be released in any order.
    ///
    /// # Safety
    /// It must have come from this device, and its bytes must not be used again.
    #[inline(always)]
    pub unsafe fn release(&mut self, message: Message) {
        self.fast_path().release(message.place);
    }

    /// # Safety
    /// As for [`release`](Self::release), of the message that gave `slot`.
    #[inline(always)]
    pub(crate) unsafe fn release_glanced(&mut self, slot: u64) {
        self.fast_path().release(Place::Transport(Route::Shm, slot));
    }

    /// Makes progress, and says whether every operation posted to `peer`, or to anyone, has ended.
    /// Call it until it does. Events wait for [`poll`](Self::poll), messages within the `set_aside`
    /// setting.
    pub fn flush(&mut self, peer: Option<Peer>) -> bool {
        let mut state = self.state();
        let is_flushed = |state: &State| match peer {
            Some(peer) => state.peers[peer].incomplete == 0,
            None => state.descriptors.in_use() == 0,
        };
        if !is_flushed(&state) {
            state.progress();
            state.set_messages_aside();
            state.update_watch();
        }
        is_flushed(&state)
    }

    /// Asks for [`as_fd`](AsFd::as_fd) to become readable when it is worth polling again, or
    /// retrying a refused send. False if that is so already. Call it anew before each sleep.
    pub fn arm(&mut self) -> bool {
        self.worker.doorbell.clear();
        self.state().arm()
    }

    /// Lifts the limits on descriptors and completions, and returns the former. This is for callers
    /// that can take a refusal of only some operations, and so must do the counting themselves.
    pub fn take_over_limit(&mut self) -> usize {
        self.take_over_limits().0
    }

    /// Those on descriptors, and on completions.
    pub(crate) fn take_over_limits(&mut self) -> (usize, usize) {
        let mut state = self.state();
        let descriptors = mem::replace(&mut state.descriptors.limit, usize::MAX);
        (descriptors, mem::replace(&mut state.unreported_limit, usize::MAX))
    }

    pub(crate) fn set_aside_at_most(&mut self, bytes: usize) {
        let mut state = self.state();
        state.set_aside_limit = state.set_aside_limit.min(bytes);
    }

    /// Whether the engine has done work of its own since the last call.
    pub(crate) fn take_activity(&mut self) -> bool {
        let mut state = self.fast_path();
        mem::take(&mut state.moved) | state.routes.shm.take_invited()
    }

    /// Ringing it makes the file descriptor readable, until the next [`arm`](Self::arm).
    pub(crate) fn doorbell(&self) -> Arc<Doorbell> {
        self.worker.doorbell.clone()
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
