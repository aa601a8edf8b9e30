//! The start of the heap's file, where peers learn which of its pages the owner still shares.

use std::ops::Range;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering, fence};

use super::pins::Pins;
use crate::sys::Shareable;

/// The heap's addresses.
pub(super) const RESERVED: usize = 1 << 40;

/// The heap grows by granules, and peers use all of one or none. The first is the header's.
pub(super) const GRANULE: usize = 16 << 20;

/// Whole pages, of any size.
pub(super) const HEADER_LEN: usize = size_of::<Header>().next_multiple_of(64 << 10);

/// Only the owner writes it.
#[repr(C)]
pub(super) struct Header {
    /// Where the owner has the file. It is set before any peer has the file.
    pub(super) start: AtomicU64,
    /// A sequence lock: odd while granules are being made private.
    sequence: AtomicU64,
    is_private: [AtomicU8; RESERVED / GRANULE],
    pub(super) pins: Pins,
}

// SAFETY: it is all atomic integers.
unsafe impl Shareable for Header {}

impl Header {
    /// Whether the file holds what the owner sees in all of `range`.
    #[inline]
    pub(super) fn is_shared(&self, range: Range<usize>) -> bool {
        // Relaxed: `sequence` publishes a flag that is set. One that is cleared covers no block,
        // and the message that names a later block publishes it.
        self.flags(range).iter().all(|is_private| is_private.load(Ordering::Relaxed) == 0)
    }

    pub(super) fn mark_shared(&self, granules: Range<usize>) {
        self.flags(granules).iter().for_each(|is_private| is_private.store(0, Ordering::Relaxed));
    }

    /// Marks the granules that `range` touches, if `remap` makes it private. It waits for no peer.
    pub(super) fn mark_private(&self, range: Range<usize>, remap: impl FnOnce() -> bool) -> bool {
        self.sequence.fetch_add(1, Ordering::Relaxed);
        // Pairs with the fence in `unless_remapped`: a peer's bytes are in the file by now, or else
        // it will see the new sequence.
        fence(Ordering::SeqCst);
        let is_remapped = remap();
        if is_remapped {
            self.flags(range).iter().for_each(|is_private| is_private.store(1, Ordering::Relaxed));
        }
        // Release: pairs with the first load in `unless_remapped`.
        self.sequence.fetch_add(1, Ordering::Release);
        is_remapped
    }

    /// Runs a peer's `copy`. False if that fails, or may have used pages that the owner has left.
    #[inline]
    pub(super) fn unless_remapped(&self, copy: impl FnOnce() -> bool) -> bool {
        // Acquire: pairs with the last addition in `mark_private`.
        let sequence = self.sequence.load(Ordering::Acquire);
        let copied = sequence.is_multiple_of(2) && copy();
        // Pairs with the fence in `mark_private`.
        fence(Ordering::SeqCst);
        copied && self.sequence.load(Ordering::Relaxed) == sequence
    }

    #[inline]
    fn flags(&self, range: Range<usize>) -> &[AtomicU8] {
        &self.is_private[range.start / GRANULE..range.end.div_ceil(GRANULE)]
    }
}

/// The granules that `range` touches.
pub(super) fn granules(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    (range.start / GRANULE..range.end.div_ceil(GRANULE)).map(|at| at * GRANULE..(at + 1) * GRANULE)
}
