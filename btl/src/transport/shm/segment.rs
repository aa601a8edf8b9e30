//! The shared memory of one device: its inboxes, and what its peers must see of it.

use std::sync::atomic::{AtomicU32, Ordering};

use super::ring;
use super::shared_copy::SharedCopy;
use super::writers::Writers;
use crate::sys::Shareable;

const SLOTS: usize = 512;
const BYTES: usize = 256 << 10;

pub(super) type Ring = ring::Ring<SLOTS, BYTES>;
pub(super) type Reader = ring::Reader<SLOTS, BYTES>;

// SAFETY: it holds only atomics and cells of bytes.
unsafe impl Shareable for Ring {}

/// Rings that any peer may write. There are several, so that a writer that is descheduled during
/// its turn holds up few others.
pub(super) const INBOXES: usize = 4;

pub(super) const SHARED_COPIES: usize = 64;

/// All zeros is a fresh one.
#[repr(C)]
pub(super) struct Segment {
    /// Not zero while the device's owner sleeps, and wants to be woken.
    asleep: AtomicU32,
    pub(super) writers: Writers,
    pub(super) copies: [SharedCopy; SHARED_COPIES],
    pub(super) inboxes: [Ring; INBOXES],
}

// SAFETY: as for a ring.
unsafe impl Shareable for Segment {}

const _: () = assert!(size_of::<Segment>() <= 7 << 18, "the size that the manual gives");

pub(super) fn inbox_of(source: u16) -> usize {
    usize::from(source) % INBOXES
}

impl Segment {
    pub(super) fn set_asleep(&self, asleep: bool) {
        // SeqCst: the rings are checked only once peers can see this; see `claim_wake_up`.
        self.asleep.store(asleep.into(), Ordering::SeqCst);
    }

    /// True for the one caller who should wake the owner.
    ///
    /// A sender pays for no fence between its message and this load, so it can miss an owner that
    /// is just falling asleep. The owner's service thread therefore looks at the rings once more.
    #[inline]
    pub(super) fn claim_wake_up(&self) -> bool {
        self.is_asleep() && self.asleep.swap(0, Ordering::Relaxed) != 0
    }

    #[inline]
    pub(super) fn is_asleep(&self) -> bool {
        self.asleep.load(Ordering::Relaxed) != 0
    }
}
