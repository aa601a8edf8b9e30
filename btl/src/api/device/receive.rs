//! Receiving messages, in place or into the program's memory.

use std::time::Duration;
use std::{fmt, hint, ptr};

use super::inbox::{Body, Letter};
use super::progress::BATCH;
use super::wait::Wait;
use super::wire::{self, Tag};
use super::{Device, Endpoint, State};
use crate::memory::Memory;
use crate::raw::{self, Glance};
use crate::{Buffer, Error, Result};

/// After this many messages with no send between them, more are taken to be on their way.
const STREAM: u32 = 16;

/// Pauses, of some 20 ns each, for a stream's writer to get ahead in.
const STAND_BACK: u32 = 40;

/// What is known of a received message besides its bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// The device that sent it.
    pub source: Endpoint,
    /// The tag that it was sent with.
    pub tag: Tag,
    /// Its length in bytes.
    pub len: usize,
}

/// A message, read where it arrived. It borrows the device, whose next call takes its room back.
pub struct Message<'a>(&'a mut State);

impl Message<'_> {
    /// The device that sent it.
    #[inline]
    pub fn source(&self) -> Endpoint {
        self.0.lent.envelope.source
    }

    /// The tag that it was sent with.
    #[inline]
    pub fn tag(&self) -> Tag {
        self.0.lent.envelope.tag
    }

    /// Its bytes, aligned to 8.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: they stay until `retire_lent`, which cannot run while this borrows the state.
        unsafe { &*self.0.lent.bytes() }
    }

    /// Sends these bytes on, as [`Device::try_send`] does. It sets nothing aside, so after
    /// [`Error::Full`] use [`into_buffer`](Self::into_buffer) rather than trying for ever.
    #[inline]
    pub fn try_forward(&mut self, to: impl Into<Endpoint>, tag: Tag) -> Result<()> {
        // SAFETY: as for `bytes`; this call retires nothing.
        self.0.send_whole(to.into(), tag, unsafe { &*self.0.lent.bytes() })
    }

    /// Its bytes, to keep. A long message is in a buffer already, and is not copied.
    pub fn into_buffer(self) -> Result<Buffer> {
        if let Some(Holder::Buffer(buffer)) =
            self.0.lent.holder.take_if(|holder| matches!(holder, Holder::Buffer(_)))
        {
            return Ok(buffer);
        }
        let mut buffer = self.0.pool.take(self.bytes().len())?;
        buffer.copy_from_slice(self.bytes());
        Ok(buffer)
    }
}

impl fmt::Debug for Message<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Message").field(&self.0.lent.envelope).finish()
    }
}

/// The message that the program has last been shown.
#[derive(Default)]
pub(super) struct Lent {
    envelope: Envelope,
    address: usize,
    /// Messages received since the last send.
    pub(super) in_a_row: u32,
    /// At most one of these keeps the bytes. The usual one is apart, to be cheap to take.
    glanced_slot: Option<u64>,
    holder: Option<Holder>,
}

enum Holder {
    InPlace(raw::Message),
    Parcel(usize),
    Buffer(Buffer),
}

impl Lent {
    #[inline(always)]
    fn show(&mut self, source: Endpoint, tag: Tag, bytes: *const [u8]) {
        self.envelope = Envelope { source, tag, len: bytes.len() };
        self.address = bytes.cast::<u8>() as usize;
    }

    #[inline(always)]
    fn bytes(&self) -> *const [u8] {
        ptr::slice_from_raw_parts(self.address as *const u8, self.envelope.len)
    }
}

impl Device {
    /// Waits for the next message.
    ///
    /// # Errors
    /// Besides a time-out: [`Error::Woken`], and for a peer that has gone,
    /// [`Error::PeerLost`] or [`Error::PeerLeft`]. The device can be used after all of them.
    #[inline]
    pub fn recv(&mut self) -> Result<Message<'_>> {
        let timeout = self.state.timeout;
        self.state.recv(timeout)
    }

    /// [`recv`](Self::recv), with a time-out for this call alone.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Message<'_>> {
        self.state.recv(Some(timeout))
    }

    /// The next message, if one has arrived.
    #[inline]
    pub fn try_recv(&mut self) -> Result<Option<Message<'_>>> {
        Ok(self.state.lend_next()?.then(|| Message(&mut self.state)))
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
        unsafe { self.state.recv_into(Memory::writable(buffer)) }
    }

    /// [`recv_into`](Self::recv_into), if a message has arrived. It waits for the copy.
    pub fn try_recv_into(&mut self, buffer: &mut [u8]) -> Result<Option<Envelope>> {
        // SAFETY: `buffer` is borrowed for the call.
        unsafe { self.state.try_recv_into(Memory::writable(buffer)) }
    }
}

impl State {
    /// # Safety
    /// `buffer` must be valid, and otherwise unused, for the call.
    pub(super) unsafe fn recv_into(&mut self, buffer: Memory) -> Result<Envelope> {
        let mut wait = Wait::for_message(self.timeout);
        loop {
            // SAFETY: the caller's promise.
            match unsafe { self.try_recv_into(buffer) }? {
                Some(envelope) => return Ok(envelope),
                None => wait.pause(self)?,
            }
        }
    }

    /// # Safety
    /// As for [`recv_into`](Self::recv_into).
    unsafe fn try_recv_into(&mut self, buffer: Memory) -> Result<Option<Envelope>> {
        self.retire_lent();
        let Some(position) = self.find_letter() else { return Ok(None) };
        let (len, limit) = (self.len_of(position), buffer.bytes.len());
        let buffer = buffer.part(0..len).map_err(|_| Error::TooLarge { len, limit })?;
        match self.inbox.remove(position) {
            Letter { peer: Some(peer), tag, body: Body::Offered(offer) } => {
                // SAFETY: the caller's promise, and the operation is waited for.
                let id = unsafe { self.accept_offer(peer, offer, buffer, None) };
                self.finish_lending(id, State::tend_without_fetching)?;
                Ok(Some(Envelope { source: self.endpoint_of(peer), tag, len }))
            }
            letter => {
                self.lend(letter)?;
                // SAFETY: the caller's promise, and the message is lent and has that length.
                let copied = unsafe { self.copy(Memory::on_host(self.lent.bytes()), buffer) };
                self.retire_lent();
                copied.map(|()| Some(self.lent.envelope))
            }
        }
    }
    #[inline(always)]
    fn recv(&mut self, timeout: Option<Duration>) -> Result<Message<'_>> {
        if !self.lend_next()? {
            self.await_message(timeout)?;
        }
        self.lent.in_a_row = self.lent.in_a_row.saturating_add(1);
        Ok(Message(self))
    }

    fn await_message(&mut self, timeout: Option<Duration>) -> Result<()> {
        if self.lent.in_a_row >= STREAM {
            // A reader on the writer's heels takes each line away while it is being written.
            (0..STAND_BACK).for_each(|_| hint::spin_loop());
        }
        let mut wait = Wait::for_message(timeout);
        loop {
            wait.pause(self)?;
            if self.lend_next()? {
                return Ok(());
            }
        }
    }

    #[inline(always)]
    fn lend_next(&mut self) -> Result<bool> {
        self.retire_lent();
        if self.inbox.is_empty() {
            match self.raw.glance() {
                Glance::Nothing => return Ok(false),
                Glance::Message(message) if message.label.channel == wire::WHOLE => {
                    let source = self.endpoint_of(message.peer);
                    self.lent.show(source, Tag::new(message.tag()), message.bytes);
                    self.lent.glanced_slot = Some(message.into_glanced_slot());
                    return Ok(true);
                }
                Glance::Message(message) => self.sort(message),
                Glance::Poll => {}
            }
        }
        self.lend_from_inbox()
    }

    #[cold]
    fn lend_from_inbox(&mut self) -> Result<bool> {
        while let Some(position) = self.find_letter() {
            if !matches!(self.inbox.body(position), Body::Offered(_)) {
                let letter = self.inbox.remove(position);
                return self.lend(letter).map(|()| true);
            }
            self.fetch(position)?;
        }
        Ok(false)
    }

    /// Takes no more from the transports than it must, since what stays there needs no copy.
    fn find_letter(&mut self) -> Option<usize> {
        for _ in 0..BATCH {
            let position = self.next_letter();
            if position.is_some() {
                return position;
            }
            if !self.handle_event() {
                break;
            }
        }
        self.empty_the_queues();
        None
    }

    fn len_of(&self, position: usize) -> usize {
        match self.inbox.body(position) {
            Body::InPlace(message) => message.bytes.len(),
            Body::Parcel(parcel) => self.inbox.parcels.bytes(*parcel).len(),
            Body::Offered(offer) => offer.len(),
            Body::Fetched { len, .. } => *len,
            Body::Bad(_) => 0,
        }
    }

    fn lend(&mut self, Letter { peer, tag, body }: Letter) -> Result<()> {
        let bytes = match body {
            Body::InPlace(message) => {
                let bytes = message.bytes;
                self.lent.holder = Some(Holder::InPlace(message));
                bytes
            }
            Body::Parcel(parcel) => {
                self.lent.holder = Some(Holder::Parcel(parcel));
                self.inbox.parcels.bytes(parcel)
            }
            Body::Fetched { id, .. } => {
                let (result, buffer) = self.operations.claim(id);
                let buffer = result.map(|_| buffer.expect("a fetch has a buffer"))?;
                let bytes = buffer.memory();
                self.lent.holder = Some(Holder::Buffer(buffer));
                bytes
            }
            Body::Bad(error) => return Err(error),
            Body::Offered(_) => unreachable!("an offer is fetched first"),
        };
        let source = self.endpoint_of(peer.expect("a message has a sender"));
        self.lent.show(source, tag, bytes);
        Ok(())
    }

    /// Takes back the room of the last message. No [`Message`] may exist.
    #[inline(always)]
    pub(super) fn retire_lent(&mut self) {
        if let Some(slot) = self.lent.glanced_slot.take() {
            // SAFETY: it came from this device, and its borrow has ended.
            unsafe { self.raw.release_glanced(slot) };
        } else if self.lent.holder.is_some() {
            self.retire_holder();
        }
    }

    #[cold]
    fn retire_holder(&mut self) {
        match self.lent.holder.take() {
            // SAFETY: it came from this device, and its borrow has ended.
            Some(Holder::InPlace(message)) => unsafe { self.raw.release(message) },
            Some(Holder::Parcel(parcel)) => self.inbox.parcels.discard(parcel),
            Some(Holder::Buffer(_)) | None => {}
        }
    }
}
