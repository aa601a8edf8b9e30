//! Messages, as transports see them.

use std::marker::PhantomData;

use crate::Peer;
use crate::memory::BounceBuffers;
use crate::sys;

/// Travels with a message and says what it is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    pub(crate) channel: u8,
    pub(crate) tag: u16,
}

impl Label {
    /// For a transport's own messages, which the engine never sees.
    pub(crate) const TRANSPORT_CHANNEL: u8 = u8::MAX;

    /// Whether it is a whole message of the program's, with no header.
    #[inline]
    pub(crate) fn is_plain(self) -> bool {
        self.channel == 0
    }

    /// The label as a number below 2^24.
    #[inline]
    pub fn to_bits(self) -> u32 {
        u32::from(self.channel) << 16 | u32::from(self.tag)
    }

    /// The reverse of [`to_bits`](Self::to_bits).
    #[inline]
    pub fn from_bits(bits: u32) -> Self {
        Self { channel: (bits >> 16) as u8, tag: bits as u16 }
    }
}

/// A message on its way out: a head and a body, which arrive as one run of bytes.
///
/// The body may lie in a window that peers are changing, so it is only ever copied, never lent.
#[derive(Clone, Copy, Debug)]
pub struct Outgoing<'a> {
    label: Label,
    head: &'a [u8],
    body: *const [u8],
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> Outgoing<'a> {
    #[inline]
    pub(crate) fn new(label: Label, head: &'a [u8], body: &'a [u8]) -> Self {
        Self { label, head, body, borrow: PhantomData }
    }

    /// # Safety
    /// `body` must be readable for `'a`.
    #[inline]
    pub(crate) unsafe fn from_raw(label: Label, head: &'a [u8], body: *const [u8]) -> Self {
        Self { label, head, body, borrow: PhantomData }
    }

    /// A copy to hand to a slow path, so that the fast path can keep the original in registers.
    #[inline(always)]
    pub(crate) fn spill(&self) -> Self {
        std::hint::black_box(*self)
    }

    /// What the receiver must be given with it.
    #[inline]
    pub fn label(&self) -> Label {
        self.label
    }

    /// Its length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.head.len() + self.body.len()
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn parts(&self) -> (&[u8], *const [u8]) {
        (self.head, self.body)
    }

    /// Copies it to `place`.
    ///
    /// # Safety
    /// `place` must be writable for [`len`](Self::len) bytes.
    #[inline(always)]
    pub unsafe fn copy_to(&self, place: *mut u8) {
        // SAFETY: head and body are readable for `'a`, and the caller vouches for `place`.
        unsafe {
            sys::copy(self.head.as_ptr(), place, self.head.len());
            sys::copy(self.body.cast(), place.add(self.head.len()), self.body.len());
        }
    }

    /// Copies it to a bounce buffer, and returns that one's index.
    pub(crate) fn store_in(&self, buffers: &mut BounceBuffers) -> usize {
        // SAFETY: the room is as long as the message.
        buffers.store(self.len(), |room| unsafe { self.copy_to(room.as_mut_ptr()) })
    }

    /// Copies it to the end of `buffer`.
    pub fn append_to(&self, buffer: &mut Vec<u8>) {
        buffer.reserve(self.len());
        // SAFETY: the room was just reserved, and is filled before the length covers it.
        unsafe {
            self.copy_to(buffer.as_mut_ptr().add(buffer.len()));
            buffer.set_len(buffer.len() + self.len());
        }
    }
}

/// A message that has come in, and lies in the transport's memory.
#[derive(Debug)]
pub struct Arrival {
    pub(crate) peer: Peer,
    pub(crate) label: Label,
    pub(crate) bytes: *const [u8],
    pub(crate) slot: u64,
}

impl Arrival {
    /// `slot` means whatever the transport likes, and comes back through
    /// [`release`](super::Transport::release). `bytes` must be aligned to 8.
    #[inline]
    pub fn new(peer: Peer, label: Label, bytes: *const [u8], slot: u64) -> Self {
        Self { peer, label, bytes, slot }
    }
}
