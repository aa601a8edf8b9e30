//! Receiving messages, in place or into the program's memory.

use std::hint;
use std::time::Duration;

use super::wait::{self, Wait};
use super::waker::Unread;
use super::{Device, Endpoint, Envelope, Message, State, Tag};
use crate::memory::Memory;
use crate::raw::{self, Awaited, Event, Glance, Next};
use crate::{Error, Result};

/// Pauses, of some 20 ns each, for a stream's writer to get ahead in.
const STAND_BACK: u32 = 40;

impl Device {
    /// Waits for the next message.
    ///
    /// # Errors
    /// Besides a time-out: [`Error::Woken`], and for a peer that has gone,
    /// [`Error::PeerLost`] or [`Error::PeerLeft`]. The device can be used after all of them.
    /// With one device, no time-out and no [`Waker`](crate::Waker), it also fails once every other
    /// rank is in [`leave`](crate::Job::leave) and has no message on its way.
    #[inline]
    pub fn recv(&mut self) -> Result<Message<'_>> {
        let timeout = self.state.timeout;
        receive(&mut self.state, timeout)
    }

    /// [`recv`](Self::recv), with a time-out for this call alone.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Message<'_>> {
        receive(&mut self.state, Some(timeout))
    }

    /// The next message, if one has arrived.
    #[inline]
    pub fn try_recv(&mut self) -> Result<Option<Message<'_>>> {
        let is_there = show_in_burst(&mut self.state) || show_next(&mut self.state)?;
        Ok(is_there.then(|| Message(&mut self.state)))
    }

    /// Hands at most `limit` messages that have arrived to `handle`, and returns how many.
    /// An error ends the batch, and the messages before it have been handled.
    #[inline]
    pub fn try_recv_batch(
        &mut self,
        limit: usize,
        mut handle: impl FnMut(Message<'_>),
    ) -> Result<usize> {
        for received in 0..limit {
            let Some(message) = self.try_recv()? else { return Ok(received) };
            handle(message);
        }
        Ok(limit)
    }

    /// Waits for the next message, and puts it at the start of `buffer`. A long one comes straight
    /// from its sender's memory.
    ///
    /// # Errors
    /// As for [`recv`](Self::recv). After [`Error::TooLarge`] the message is still the next one.
    pub fn recv_into(&mut self, buffer: &mut [u8]) -> Result<Envelope> {
        // SAFETY: `buffer` is borrowed for the call.
        unsafe { receive_into(&mut self.state, Memory::on_host(&raw mut *buffer)) }
    }

    /// [`recv_into`](Self::recv_into), if a message has arrived. It waits for the copy.
    pub fn try_recv_into(&mut self, buffer: &mut [u8]) -> Result<Option<Envelope>> {
        // SAFETY: `buffer` is borrowed for the call.
        unsafe { try_receive_into(&mut self.state, Memory::on_host(&raw mut *buffer)) }
    }
}

#[inline(always)]
fn receive(state: &mut State, timeout: Option<Duration>) -> Result<Message<'_>> {
    if !show_in_burst(state) {
        await_message(state, timeout)?;
    }
    Ok(Message(state))
}

#[inline(always)]
fn show_in_burst(state: &mut State) -> bool {
    let found = state.raw.burst_path().receive_in_burst();
    found.map(|(tag, bytes)| state.current.show_another(tag, bytes)).is_some()
}

fn await_message(state: &mut State, timeout: Option<Duration>) -> Result<()> {
    if show_next(state)? {
        return Ok(());
    }
    if state.raw.fast_path().is_receiving_a_stream() {
        // A reader on the writer's heels takes each line away while it is being written.
        (0..STAND_BACK).for_each(|_| hint::spin_loop());
    }
    let attempt = |state: &mut State| show_next(state).map(|is_there| is_there.then_some(()));
    Wait::new(Awaited::Message, timeout).repeat(state, attempt)
}

/// Makes the next message the current one, if there is one.
#[inline(always)]
fn show_next(state: &mut State) -> Result<bool> {
    let mut engine = state.raw.fast_path();
    state.current.release(&mut engine);
    match engine.receive_short() {
        Glance::Nothing => return Ok(false),
        Glance::Message((sender, tag, bytes)) => {
            state.current.show_short(sender, tag, bytes);
            return Ok(true);
        }
        Glance::Poll => drop(engine),
    }
    poll_for_next(state)
}

#[cold]
fn poll_for_next(state: &mut State) -> Result<bool> {
    state.unread = Unread::default();
    let mut engine = state.raw.state();
    let Some(event) = engine.poll() else { return Ok(false) };
    let message = message_of(event)?;
    state.current.show(engine.messenger.peers[message.peer()].name, message);
    Ok(true)
}

fn message_of(event: Event) -> Result<raw::Message> {
    match event {
        Event::Message(message) => Ok(message),
        Event::PeerGone(_, error) | Event::Fault(error) => Err(error),
        Event::Completion(_) => unreachable!("this API claims its results"),
    }
}

/// # Safety
/// `buffer` must be valid, and otherwise unused, for the call.
pub(super) unsafe fn receive_into(state: &mut State, buffer: Memory) -> Result<Envelope> {
    // SAFETY: the caller's promise.
    let attempt = |state: &mut State| unsafe { try_receive_into(state, buffer) };
    Wait::new(Awaited::Message, state.timeout).repeat(state, attempt)
}

/// # Safety
/// As for [`receive_into`].
unsafe fn try_receive_into(state: &mut State, buffer: Memory) -> Result<Option<Envelope>> {
    state.unread = Unread::default();
    let (mut engine, limit) = (state.raw.state(), buffer.bytes.len());
    state.current.release(&mut engine);
    match engine.is_worth_polling().then(|| engine.next(limit)).flatten() {
        None => Ok(None),
        Some(Next::Event(event)) => {
            let message = message_of(event)?;
            let source = Endpoint::of(engine.messenger.peers[message.peer()].name);
            let envelope =
                Envelope { source, tag: Tag::new(message.tag()), len: message.bytes().len() };
            // SAFETY: the caller's promise, and the message fits and has not been released.
            let copied =
                unsafe { engine.rma.gpu.copy_now(Memory::on_host(message.bytes()), buffer) };
            engine.release(message);
            copied.map(|()| Some(envelope))
        }
        Some(Next::Waiting(_, status)) if status.len > limit => {
            Err(Error::TooLarge { len: status.len, limit })
        }
        Some(Next::Waiting(message, status)) => {
            let source = Endpoint::of(engine.messenger.peers[status.peer].name);
            // SAFETY: the caller's promise, and the request is waited for.
            let request = unsafe { engine.receive_next(message, buffer) };
            drop(engine);
            wait::for_borrower(state, request, State::progress)?;
            Ok(Some(Envelope {
                source,
                tag: Tag::new(status.envelope.tag as u16),
                len: status.len,
            }))
        }
    }
}
