//! The safe API's channels, and the messages on them.
//!
//! A long message is an [`Offer`]. Its receiver gets the bytes, and answers with the offer's id.

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::transport::Label;

/// A short message of the program's, whole.
pub(super) const WHOLE: u8 = 0;
pub(super) const OFFER: u8 = 1;
pub(super) const RECEIPT: u8 = 2;
pub(super) const COLLECTIVE: u8 = 3;

/// No process has this much memory. An offer that cannot be fetched blocks the messages behind it.
pub(super) const LONGEST_OFFER: u64 = 1 << 48;

/// A number that travels with a message, and means what the program likes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Tag(u16);

impl Tag {
    /// Every value is the program's to use.
    pub const fn new(value: u16) -> Self {
        Self(value)
    }

    /// The number.
    pub const fn get(self) -> u16 {
        self.0
    }

    #[inline(always)]
    pub(super) fn on(self, channel: u8) -> Label {
        Label { channel, tag: self.0 }
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Offer {
    pub(super) id: U64,
    /// A key and an address.
    pub(super) start: [U64; 2],
    pub(super) len: U64,
}

impl Offer {
    pub(super) fn len(&self) -> usize {
        self.len.get() as usize
    }
}
