//! The shared memory of one device: the rings that it reads, and what its peers must see of it.

use std::mem::offset_of;
use std::ops::{Deref, Range};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU32, Ordering};

use super::ring;
use super::shared_copy::SharedCopy;
use crate::settings::PRIVATE_RINGS;
use crate::sys::mapping::{self, Mapping};
use crate::{Error, Result};

const SLOTS: usize = 512;
const BYTES: usize = 256 << 10;

pub(super) type Ring = ring::Ring<SLOTS, BYTES>;
pub(super) type Reader = ring::Reader<SLOTS, BYTES>;

/// Rings that any peer may write. There are several, so that a writer that is descheduled during
/// its turn holds up few others.
pub(super) const INBOXES: usize = 4;

pub(super) const SHARED_COPIES: usize = 64;

/// All zeros is a fresh one.
#[repr(C)]
pub(super) struct Layout {
    /// Not zero while the device's owner sleeps, and wants its doorbell rung.
    asleep: AtomicU32,
    /// By private ring: the source number, plus one, of the peer that may write it.
    grants: [AtomicU32; PRIVATE_RINGS],
    pub(super) copies: [SharedCopy; SHARED_COPIES],
    /// The inboxes, then the private rings.
    pub(super) rings: [Ring; INBOXES + PRIVATE_RINGS],
}

const _: () = assert!(size_of::<Layout>() <= 8 << 20, "the bound that the manual gives");

impl Layout {
    pub(super) fn inbox_of(source: u16) -> usize {
        usize::from(source) % INBOXES
    }

    /// Lets `source`, or nobody, write a private ring. The ring's turn orders what is in it.
    pub(super) fn grant(&self, ring: usize, source: Option<u16>) {
        let word = source.map_or(0, |source| u32::from(source) + 1);
        self.grants[ring - INBOXES].store(word, Ordering::Relaxed);
    }

    pub(super) fn granted_to(&self, source: u16) -> Option<usize> {
        let is_ours = |grant: &AtomicU32| grant.load(Ordering::Relaxed) == u32::from(source) + 1;
        self.grants.iter().position(is_ours).map(|index| INBOXES + index)
    }

    pub(super) fn set_asleep(&self, asleep: bool) {
        // SeqCst: the rings are checked only once peers can see this; see `claim_wake_up`.
        self.asleep.store(asleep.into(), Ordering::SeqCst);
    }

    /// True for the one caller who should ring the owner's doorbell.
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

/// A mapped [`Layout`], this device's or a peer's.
pub(super) struct Segment(Mapping);

impl Segment {
    /// A fresh segment, and its file. Private rings take no memory until they are reserved.
    pub(super) fn create() -> Result<(Self, OwnedFd)> {
        let file = mapping::create_file("bytelane-queues", size_of::<Layout>())?;
        let segment = Self::map(&file)?;
        super::numa::keep_local(&segment.0);
        mapping::reserve(&file, 0..Self::extent(INBOXES).start)?;
        Ok((segment, file))
    }

    pub(super) fn map(file: impl AsFd) -> Result<Self> {
        let mapping = Mapping::new(file)?;
        if mapping.len() != size_of::<Layout>() {
            return Err(Error::Malformed(format!("queue memory of {} bytes", mapping.len())));
        }
        Ok(Self(mapping))
    }

    /// Where a ring lies in the file.
    pub(super) fn extent(ring: usize) -> Range<usize> {
        let start = offset_of!(Layout, rings) + ring * size_of::<Ring>();
        start..start + size_of::<Ring>()
    }

    pub(super) fn prefault(&self, ring: usize) {
        self.0.prefault(Self::extent(ring));
    }
}

impl Deref for Segment {
    type Target = Layout;

    #[inline]
    fn deref(&self) -> &Layout {
        // SAFETY: the mapping is page-aligned and of the right size. `Layout` holds only atomics
        // and cells of bytes, so any contents are valid and other processes may change them.
        unsafe { &*self.0.start().cast() }
    }
}
