//! Sending messages of any size.

use super::ticket::post;
use super::wait::{self, Wait};
use super::{Device, Endpoint, Failed, State, Tag, Ticket};
use crate::base::error::abort_on_panic;
use crate::memory::{Memory, Movable};
use crate::messaging::{Channel, Issued, Owner, RequestId};
use crate::raw::Awaited;
use crate::transport::Outgoing;
use crate::transport::shm::INLINE;
use crate::{Buffer, Error, Peer, Result};

impl Device {
    /// Sends a message of any size, and returns once it needs nothing more from this rank.
    /// A short message that times out has not been sent, nor has any that fails with
    /// [`Error::Deadlock`].
    #[inline(always)]
    pub fn send(&mut self, to: impl Into<Endpoint>, tag: Tag, bytes: &[u8]) -> Result<()> {
        let to = to.into();
        if send_in_burst(&mut self.state, to, tag, bytes) {
            return Ok(());
        }
        send_singly(&mut self.state, to, tag, bytes)
    }

    /// Sends a short message now, or not at all.
    ///
    /// # Errors
    /// [`Error::Full`] if there is no room yet, which may also be so while the first connection to a
    /// peer is being made. [`Error::TooLarge`] above the `eager_limit` setting, or the transport's.
    #[inline(always)]
    pub fn try_send(&mut self, to: impl Into<Endpoint>, tag: Tag, bytes: &[u8]) -> Result<()> {
        let to = to.into();
        if send_in_burst(&mut self.state, to, tag, bytes) {
            return Ok(());
        }
        try_send_singly(&mut self.state, to, tag, bytes)
    }

    /// Starts sending all of `buffer`, without waiting.
    ///
    /// ```
    /// # let job = bytelane::Job::join()?;
    /// # let mut device = job.device(0)?;
    /// let mut buffer = device.buffer(1 << 20)?;
    /// buffer.fill(7);
    /// let ticket = device.post_send(0, bytelane::Tag::new(1), buffer)?;
    /// assert_eq!(device.recv()?.bytes()[12_345], 7);
    /// let buffer = device.wait(ticket)?; // Ours again.
    /// # Ok::<(), bytelane::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::Full`] at the limit of the `descriptors` or the `completion_queue` setting.
    /// Long messages that this device is fetching count as descriptors too.
    pub fn post_send(
        &mut self,
        to: impl Into<Endpoint>,
        tag: Tag,
        buffer: Buffer,
    ) -> Result<Ticket<Buffer>, Failed> {
        let from = buffer.memory_in(&self.state.pool);
        post(&mut self.state, Some(buffer), |state| {
            let peer = state.peer(to.into())?;
            let is_long = from.bytes.len() > longest_short(state, peer);
            let mut engine = state.raw.state();
            // SAFETY: the request holds the buffer.
            unsafe {
                if is_long {
                    return engine.post_long(peer, tag.get(), from, Owner::Ticket);
                }
                let message = Outgoing::from_raw(Channel::Plain.label(tag.get()), &[], from.bytes);
                if engine.messenger.send_quickly(peer, &message) {
                    return Ok(Issued::Done(0));
                }
                engine.look_for_credit(peer, message.len());
                engine.messenger.post_send(peer, &message, Owner::Ticket)
            }
        })
    }
}

#[inline(always)]
fn send_in_burst(state: &mut State, to: Endpoint, tag: Tag, bytes: &[u8]) -> bool {
    bytes.len() <= INLINE
        && state.raw.burst_path().send_in_burst((to.rank, to.device), tag.get(), bytes)
}

#[inline(never)]
fn send_singly(state: &mut State, to: Endpoint, tag: Tag, bytes: &[u8]) -> Result<()> {
    if send_at_once(state, to, tag, bytes) {
        return Ok(());
    }
    // SAFETY: `bytes` is borrowed for the call.
    unsafe { send_memory(state, to, tag, Memory::on_host(bytes)) }
}

#[inline(never)]
fn try_send_singly(state: &mut State, to: Endpoint, tag: Tag, bytes: &[u8]) -> Result<()> {
    if send_at_once(state, to, tag, bytes) {
        return Ok(());
    }
    state.progress_and_fetch();
    send_short(state, to, tag, bytes).inspect_err(|_| state.unread.note_refusal())
}

#[inline(always)]
fn send_at_once(state: &mut State, to: Endpoint, tag: Tag, bytes: &[u8]) -> bool {
    if bytes.len() > state.eager_limit {
        return false;
    }
    let sent = state.raw.fast_path().send_short((to.rank, to.device), tag.get(), bytes);
    sent || send_to_known_peer(state, to, tag, bytes)
}

#[inline(never)]
fn send_to_known_peer(state: &mut State, to: Endpoint, tag: Tag, bytes: &[u8]) -> bool {
    let peer = state.raw.fast_path().messenger.peers.of_rank(to.rank, to.device);
    peer.is_some_and(|peer| state.raw.send(peer, tag.get(), &[], bytes).is_ok())
}

/// Sends at once or not at all.
pub(super) fn send_short(state: &mut State, to: Endpoint, tag: Tag, bytes: &[u8]) -> Result<()> {
    let peer = state.peer(to)?;
    if bytes.len() > state.eager_limit {
        return Err(Error::TooLarge { len: bytes.len(), limit: longest_short(state, peer) });
    }
    state.raw.send(peer, tag.get(), &[], bytes)
}

fn longest_short(state: &mut State, peer: Peer) -> usize {
    state.eager_limit.min(state.raw.max_message(peer))
}

/// # Safety
/// `from` must be valid and unchanged for the call.
#[cold]
pub(super) unsafe fn send_memory(
    state: &mut State,
    to: Endpoint,
    tag: Tag,
    from: Memory,
) -> Result<()> {
    let peer = state.peer(to)?;
    // Those that timed out are still running, and each holds a copy.
    if state.timeout.is_some() && from.bytes.len() > longest_short(state, peer) {
        await_descriptor(state)?;
    }
    // SAFETY: a request that borrows is waited for, whatever happens.
    let Some(request) = (unsafe { start_send(state, peer, tag, from) })? else { return Ok(()) };
    if state.timeout.is_none() {
        return wait::for_borrower(state, request, State::progress_and_fetch).map(drop);
    }
    // Unwinding would free memory that is still being sent.
    abort_on_panic(|| {
        wait::for_operations(state, wait::has_ended(request))
            .or_else(|error| leave_running(state, request).and(Err(error)))
    })?;
    state.raw.fast_path().messenger.requests.claim(request).0.result.map(drop)
}

/// Lets a long send that was started under a time-out go on without its caller's memory. If there is
/// no room for a copy, it is called off.
pub(super) fn leave_running(state: &mut State, id: RequestId) -> Result<()> {
    let mut engine = state.raw.state();
    let request = &mut engine.messenger.requests[id];
    // SAFETY: the caller's memory is still borrowed.
    let moved = request.movable.as_mut().map_or(Ok(()), |it| unsafe { it.move_to_copy() });
    if moved.is_err() {
        request.movable = None;
        engine.cancel(id);
    }
    engine.messenger.requests.disown(id);
    moved
}

/// Waits until the `descriptors` setting allows another operation.
pub(super) fn await_descriptor(state: &mut State) -> Result<()> {
    wait::for_operations(state, |it| it.raw.fast_path().messenger.requests.has_room(Owner::Caller))
}

/// Sends a short message, or starts a caller's request for a long one.
///
/// # Safety
/// `from` must be valid. The request borrows it until it ends, or is [left running](leave_running).
pub(super) unsafe fn start_send(
    state: &mut State,
    peer: Peer,
    tag: Tag,
    from: Memory,
) -> Result<Option<RequestId>> {
    let len = from.bytes.len();
    let is_short = len <= longest_short(state, peer);
    let may_time_out = !is_short && state.timeout.is_some();
    // Within a node, messages are as fast as the copy that they save.
    if may_time_out && !from.key.is_gpu() && !state.raw.is_remote(peer) {
        let movable = Box::new(Movable::new(state.raw.regions(), from.bytes)?);
        let mut engine = state.raw.state();
        // SAFETY: the caller's promise, for the memory that this names.
        let issued = unsafe { engine.post_long(peer, tag.get(), movable.name(), Owner::Caller) }?;
        return Ok(issued
            .request()
            .inspect(|&id| engine.messenger.requests[id].movable = Some(movable)));
    }
    let needs_copy = may_time_out || (is_short && from.key.is_gpu());
    let copy = needs_copy.then(|| state.pool.take(len)).transpose()?;
    let source = copy.as_ref().map_or(from, |copy| copy.memory_in(&state.pool));
    if needs_copy {
        // SAFETY: the caller vouches for `from`, and the buffer is new and as long.
        unsafe { state.raw.state().rma.gpu.copy_now(from, source) }?;
    }
    if is_short {
        // SAFETY: as above, and GPU memory has been copied.
        return send_when_there_is_room(state, peer, tag, unsafe { &*source.bytes }).map(|()| None);
    }
    let mut engine = state.raw.state();
    // SAFETY: the caller's promise, or else the request holds the copy.
    let issued = unsafe { engine.post_long(peer, tag.get(), source, Owner::Caller) }?;
    Ok(issued.request().inspect(|&request| engine.messenger.requests[request].buffer = copy))
}

fn send_when_there_is_room(state: &mut State, peer: Peer, tag: Tag, bytes: &[u8]) -> Result<()> {
    Wait::new(Awaited::Room(peer, bytes.len()), state.timeout).repeat(state, |state| {
        match state.raw.send(peer, tag.get(), &[], bytes) {
            Err(Error::Full) => state.progress_and_fetch(),
            sent => return sent.map(Some),
        }
        Ok(None)
    })
}
