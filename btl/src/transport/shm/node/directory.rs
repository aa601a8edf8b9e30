//! The start of a process's file of queues: a page that says who it is, and then the [`Directory`].

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU32, Ordering};

use zerocopy::native_endian::{I32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::Contact;
use crate::Result;
use crate::base::error::Doing;
use crate::sys::Shareable;
use crate::transport::VERSION;
use crate::transport::shm::segment::Segment;

/// Offsets are stored in these.
const UNIT: usize = 4096;

/// The layout is this version's alone.
pub(super) fn file_name() -> String {
    format!("bytelane-queues ({VERSION})")
}

/// Written once, before the process's address is published.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Info {
    pub(super) contact: Contact,
    pub(super) probe_address: U64,
    pub(super) probe_value: U64,
    /// The descriptors of its other [`Files`](super::files::Files), in their order, and then -1.
    pub(super) other_files: [I32; 3],
    pub(super) is_under_valgrind: u8,
}

impl Info {
    pub(super) fn write(&self, queues: impl AsFd) -> Result<()> {
        rustix::io::pwrite(queues, self.as_bytes(), 0).map(drop).doing("write to shared memory")
    }

    pub(super) fn read(queues: impl AsFd) -> Option<Self> {
        let mut info = Self::new_zeroed();
        let len = rustix::io::pread(queues, info.as_mut_bytes(), 0);
        (len == Ok(size_of::<Self>())).then_some(info)
    }
}

#[repr(C)]
pub(super) struct Directory {
    has_left: AtomicU32,
    /// By device, but for the first: its segment's offset, or 0 until it is open.
    segments: [AtomicU32; 1 << u16::BITS],
    /// That of device 0, which most neighbours want, and so get with no further system call.
    pub(super) first_segment: Segment,
}

// SAFETY: it is atomic integers and a segment.
unsafe impl Shareable for Directory {}

impl Directory {
    pub(super) fn list(&self, device: u16, offset: usize) {
        // Release: pairs with the load in `offset_of`, so the file has grown to hold it.
        self.segments[usize::from(device)].store((offset / UNIT) as u32, Ordering::Release);
    }

    pub(super) fn offset_of(&self, device: u16) -> Option<usize> {
        // Acquire: pairs with the store in `list`.
        let units = self.segments[usize::from(device)].load(Ordering::Acquire);
        (units != 0).then_some(units as usize * UNIT)
    }

    /// Relaxed, as is the load: the closing of the process's socket orders them.
    pub(super) fn mark_left(&self) {
        self.has_left.store(1, Ordering::Relaxed);
    }

    pub(super) fn has_left(&self) -> bool {
        self.has_left.load(Ordering::Relaxed) != 0
    }
}
