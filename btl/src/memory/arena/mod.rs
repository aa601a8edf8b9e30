//! Memory that local peers can map, so that moving it is a plain copy.
//!
//! A process has one arena: a file whose descriptor its peers get when they connect. Each
//! [`Extent`] is a header page and its data, and its key holds its offset in the file. Offsets are
//! never used twice, so a peer that is late with a released extent writes to nobody's memory.

mod ceiling;
mod view;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use std::ptr::slice_from_raw_parts_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{FallocateFlags, fallocate, fstat};
use rustix::param::page_size;

pub(crate) use self::view::{Miss, View};
use crate::Result;
use crate::base::error::Doing;
use crate::memory::regions::Regions;
use crate::memory::regions::Registration;
use crate::memory::{Key, Remote};
use crate::sys::mapping::{self, Mapping};
use crate::sys::random;

/// Added to an extent's offset to make its key.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    /// The program sees it as slices, so peers use it only when a device has told them to.
    Buffers = 0,
    Region = 2,
}

impl Key {
    /// Whether it is an extent's. Other keys are 0 or odd.
    #[inline]
    pub(crate) fn is_mappable(self) -> bool {
        self != Self::ADDRESS_SPACE && self.0.is_multiple_of(2)
    }

    pub(crate) fn is_region(self) -> bool {
        self.0 % 4 == Purpose::Region as u64 || (self.is_gpu() && !self.is_address_space())
    }

    fn offset(self) -> u64 {
        self.0 / 4 * 4
    }
}

/// At the start of an extent's first page. A hole in the file reads as a released one.
#[repr(C)]
struct Header {
    /// Where the owner has the data, or 0 once it is released.
    address: AtomicU64,
    len: AtomicU64,
    /// The key, masked with the secret that starts the file, so that no data can pass for a header.
    proof: AtomicU64,
}

/// An extent's pages, in any process.
#[derive(Debug)]
struct Pages(Mapping);

impl Pages {
    fn header(&self) -> &Header {
        // SAFETY: the mapping has at least a page, and any contents are valid atomics.
        unsafe { &*self.0.start().cast() }
    }

    fn data(&self) -> *mut u8 {
        self.0.start().wrapping_add(page_size())
    }

    fn give_memory_back(&self, file: impl AsFd, key: Key) {
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        _ = fallocate(file, punch, key.offset(), self.0.len() as u64);
    }
}

/// The length in the file of an extent with `len` bytes of data.
fn footprint(len: usize) -> usize {
    page_size() + len.next_multiple_of(page_size())
}

#[derive(Debug)]
pub(crate) struct Arena {
    file: OwnedFd,
    /// Relaxed: it only has to give each caller its own range.
    end: AtomicU64,
    secret: u64,
    regions: Arc<Regions>,
}

impl Arena {
    pub(crate) fn new(regions: Arc<Regions>) -> Result<Self> {
        let file = mapping::create_growing_file("bytelane-buffers")?;
        let secret = random()?;
        mapping::reserve(&file, 0..page_size())?;
        rustix::io::pwrite(&file, &secret, 0).doing("write to shared memory")?;
        let (secret, end) = (u64::from_ne_bytes(secret), AtomicU64::new(page_size() as u64));
        Ok(Self { file, end, secret, regions })
    }

    /// `len` zeros, backed by memory and offered to peers.
    pub(crate) fn allocate(self: &Arc<Self>, len: usize, purpose: Purpose) -> Result<Extent> {
        let blocks = fstat(&self.file).doing("measure shared memory")?.st_blocks;
        ceiling::check(len, blocks as u64 * 512)?;
        let offset = self.end.fetch_add(footprint(len) as u64, Ordering::Relaxed) as usize;
        let (key, range) = (Key(offset as u64 + purpose as u64), offset..offset + footprint(len));
        let pages = Pages(Mapping::of_range(&self.file, range.clone())?);
        mapping::reserve(&self.file, range)?;
        // Relaxed: whatever carries the key to a peer publishes these.
        pages.header().address.store(pages.data() as u64, Ordering::Relaxed);
        pages.header().len.store(len as u64, Ordering::Relaxed);
        pages.header().proof.store(key.0 ^ self.secret, Ordering::Relaxed);
        let data = slice_from_raw_parts_mut(pages.data(), len);
        let registration = Registration::with_key(self.regions.clone(), key, data);
        Ok(Extent { registration, pages, len, arena: self.clone() })
    }
}

impl AsFd for Arena {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// A piece of the arena, which goes back to the system when this is dropped.
#[derive(Debug)]
pub(crate) struct Extent {
    registration: Registration,
    pages: Pages,
    len: usize,
    arena: Arc<Arena>,
}

impl Extent {
    pub(crate) fn memory(&self) -> *mut [u8] {
        slice_from_raw_parts_mut(self.pages.data(), self.len)
    }

    pub(crate) fn start(&self) -> Remote {
        self.registration.start()
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        self.registration.withdraw();
        if self.arena.regions.maker.is_this_process() {
            // SeqCst: pairs with the fence in `View::with`, so a reader of the hole sees this.
            self.pages.header().address.store(0, Ordering::SeqCst);
            self.pages.give_memory_back(&self.arena.file, self.start().key);
        }
    }
}
