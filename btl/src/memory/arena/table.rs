//! Where peers look an extent up by its key. It has a file of its own, so that a key which is out of
//! date still leads to an entry, and never into data.

use std::sync::atomic::{AtomicU64, Ordering};

use super::Purpose;
use crate::memory::Key;
use crate::sys::Shareable;

/// The table grows by blocks of whole pages, of any size.
pub(super) const BLOCK_LEN: usize = size_of::<Block>();
pub(super) const PER_BLOCK: usize = 1024;
pub(super) type Block = [Entry; PER_BLOCK];

const PURPOSE_BITS: u32 = 2;
const INDEX_BITS: u32 = 24;
pub(super) const MAX_ENTRIES: usize = 1 << INDEX_BITS;

impl Key {
    /// The `serial` tells the extents apart that have had the same entry.
    pub(super) fn of_extent(serial: u64, index: usize, purpose: Purpose) -> Self {
        Self((serial << INDEX_BITS | index as u64) << PURPOSE_BITS | purpose as u64)
    }

    /// Its entry's. The first block is the [`Head`]'s, so this is not 0 in a key that is in use.
    pub(super) fn index(self) -> usize {
        (self.0 >> PURPOSE_BITS) as usize % MAX_ENTRIES
    }
}

/// The start of the file.
#[repr(C)]
pub(super) struct Head {
    /// Counts the extents that were released while pinned.
    pub(super) pinned_releases: AtomicU64,
}

// SAFETY: it is an atomic integer.
unsafe impl Shareable for Head {}

/// Where an extent lies.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// In the arena's file.
    pub(super) offset: u64,
    /// In its owner's address space.
    pub(super) address: u64,
    pub(super) len: u64,
}

#[repr(C, align(64))]
pub(super) struct Entry {
    /// 0 once the extent is released.
    key: AtomicU64,
    /// How many views map the extent. Until none does, neither its range nor this is used again.
    pins: AtomicU64,
    place: [AtomicU64; 3],
}

// SAFETY: it is all atomic integers.
unsafe impl Shareable for Entry {}

impl Entry {
    pub(super) fn publish(&self, key: Key, Place { offset, address, len }: Place) {
        for (word, value) in self.place.iter().zip([offset, address, len]) {
            word.store(value, Ordering::Relaxed);
        }
        // Release: pairs with the load in `pin`.
        self.key.store(key.0, Ordering::Release);
    }

    pub(super) fn release(&self) {
        // SeqCst: pairs with `pin`, which sees this unless `is_pinned` sees that; and with the fence
        // in `View::with`, so a reader of the hole sees this.
        self.key.store(0, Ordering::SeqCst);
    }

    pub(super) fn is_pinned(&self) -> bool {
        // SeqCst: see `release`. It also pairs with `unpin`.
        self.pins.load(Ordering::SeqCst) != 0
    }

    /// Pins the extent, if this is still its entry.
    pub(super) fn pin(&self, key: Key) -> Option<Place> {
        // SeqCst: see `release`.
        self.pins.fetch_add(1, Ordering::SeqCst);
        if self.key.load(Ordering::SeqCst) != key.0 {
            self.unpin();
            return None;
        }
        let [offset, address, len] = self.place.each_ref().map(|it| it.load(Ordering::Relaxed));
        Some(Place { offset, address, len })
    }

    pub(super) fn unpin(&self) {
        // Release: pairs with the load in `is_pinned`, so our accesses are over.
        self.pins.fetch_sub(1, Ordering::Release);
    }

    /// Of an entry that the caller has pinned.
    #[inline]
    pub(super) fn is_released(&self) -> bool {
        self.key.load(Ordering::Relaxed) == 0
    }
}
