//! A received message, which the program reads where it lies.

use std::{fmt, ptr};

use super::send::send_short;
use super::{Endpoint, State, Tag};
use crate::{Buffer, DeviceName, Result, raw};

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
pub struct Message<'a>(pub(super) &'a mut State);

impl Message<'_> {
    /// The device that sent it.
    #[inline]
    pub fn source(&self) -> Endpoint {
        self.0.current.envelope.source
    }

    /// The tag that it was sent with.
    #[inline]
    pub fn tag(&self) -> Tag {
        self.0.current.envelope.tag
    }

    /// Its bytes, aligned to 8.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: they stay until it is released, which cannot run while this borrows the state.
        unsafe { &*self.0.current.bytes() }
    }

    /// Sends these bytes on, as [`Device::try_send`](super::Device::try_send) does. It sets nothing aside, so after
    /// [`Error::Full`](crate::Error::Full) use [`into_buffer`](Self::into_buffer) rather than trying for ever.
    #[inline]
    pub fn try_forward(&mut self, to: impl Into<Endpoint>, tag: Tag) -> Result<()> {
        // SAFETY: as for `bytes`; this call releases nothing.
        send_short(self.0, to.into(), tag, unsafe { &*self.0.current.bytes() })
    }

    /// Its bytes, to keep. A long message is in a buffer already, and is not copied.
    pub fn into_buffer(self) -> Result<Buffer> {
        if let Some(message) = self.0.current.held.take() {
            match self.0.raw.state().take_buffer(message) {
                Ok(buffer) => return Ok(buffer),
                Err(message) => self.0.current.held = Some(message),
            }
        }
        let mut buffer = self.0.pool.take(self.bytes().len())?;
        buffer.copy_from_slice(self.bytes());
        Ok(buffer)
    }
}

impl fmt::Debug for Message<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Message").field(&self.0.current.envelope).finish()
    }
}

/// The message that the program has last been shown.
#[derive(Default)]
pub(super) struct Current {
    envelope: Envelope,
    address: usize,
    /// What keeps the bytes, unless the engine does.
    held: Option<raw::Message>,
}

impl Current {
    /// Shows a message from the same sender as the last.
    #[inline(always)]
    pub(super) fn show_another(&mut self, tag: u16, bytes: *const [u8]) {
        (self.envelope.tag, self.envelope.len) = (Tag::new(tag), bytes.len());
        self.address = bytes.cast::<u8>() as usize;
    }

    /// Shows one that the engine keeps.
    #[inline(always)]
    pub(super) fn show_short(&mut self, sender: DeviceName, tag: u16, bytes: *const [u8]) {
        self.envelope.source = Endpoint::of(sender);
        self.show_another(tag, bytes);
    }

    pub(super) fn show(&mut self, sender: DeviceName, message: raw::Message) {
        self.show_short(sender, message.tag(), message.bytes());
        self.held = Some(message);
    }

    #[inline(always)]
    fn bytes(&self) -> *const [u8] {
        ptr::slice_from_raw_parts(self.address as *const u8, self.envelope.len)
    }

    /// No [`Message`] may exist.
    #[inline(always)]
    pub(super) fn release(&mut self, engine: &mut raw::State) {
        engine.release_short();
        if self.held.is_some() {
            self.release_held(engine);
        }
    }

    #[cold]
    fn release_held(&mut self, engine: &mut raw::State) {
        self.held.take().into_iter().for_each(|message| engine.release(message));
    }
}
