//! The heap's memory: a file that grows into a reserved run of addresses.
//!
//! Mappings change through the C library, where other libraries' registration caches watch them.

use std::ffi::c_int;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::ptr;
use std::sync::atomic::Ordering;

use rustix::mm::{self, MapFlags, ProtFlags};

use super::file::HeapFile;
use super::header::{GRANULE, HEADER_LEN, Header, RESERVED};
use crate::sys::mapping;

pub(super) const UNBACKED: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

pub(super) struct Pages {
    start: *mut u8,
    /// Only what has been needed is mapped, since a core dump or `mlockall` fills a whole mapping.
    len: usize,
    pub(super) file: HeapFile,
}

// SAFETY: the memory belongs to the process, and is never unmapped.
unsafe impl Send for Pages {}

impl Pages {
    pub(super) fn new() -> Option<Self> {
        if mapping::is_accounting_strict() {
            return None;
        }
        let file = HeapFile::new().filter(|file| file.grow_to(GRANULE).is_ok())?;
        // SAFETY: the kernel picks an unused address.
        let start =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), RESERVED, ProtFlags::empty(), UNBACKED) };
        let pages = Self { start: start.ok()?.cast(), len: GRANULE, file };
        // SAFETY: the range is reserved, and unused.
        unsafe { pages.map(0..HEADER_LEN, libc::MAP_SHARED) }.then(|| {
            pages.header().start.store(pages.start as u64, Ordering::Relaxed);
            pages
        })
    }

    pub(super) fn header(&self) -> &Header {
        // SAFETY: it is mapped, and is all atomic integers.
        unsafe { &*self.start.cast() }
    }

    /// Where blocks may lie.
    pub(super) fn offsets(&self) -> Range<usize> {
        GRANULE..self.len
    }

    pub(super) fn at(&self, offset: usize) -> *mut u8 {
        self.start.wrapping_add(offset)
    }

    pub(super) fn offset_of(&self, address: *mut u8) -> Option<usize> {
        address.addr().checked_sub(self.start.addr()).filter(|&offset| offset < self.len)
    }

    /// Adds at least `len` zeros, which take no memory until they are touched.
    pub(super) fn grow(&mut self, len: usize) -> Option<Range<usize>> {
        let added = self.len..self.len.checked_add(len)?.checked_next_multiple_of(GRANULE)?;
        let has_room = added.end <= RESERVED && self.file.grow_to(added.end).is_ok();
        // SAFETY: the range is reserved, and unused.
        (has_room && unsafe { self.map(added.clone(), libc::MAP_SHARED) }).then(|| {
            self.len = added.end;
            added
        })
    }

    /// Gives a shared range's memory back to the system, and leaves zeros.
    ///
    /// # Safety
    /// Nothing may be using it.
    pub(super) unsafe fn empty(&self, range: Range<usize>) {
        // SAFETY: the caller's promise.
        unsafe {
            if !self.discard(range.clone()) || self.file.punch(range.clone()).is_err() {
                self.at(range.start).write_bytes(0, range.len());
            }
        }
    }

    /// Drops this process's own pages of a range, and leaves the file's. False if they are locked.
    ///
    /// # Safety
    /// Nothing may be using it.
    pub(super) unsafe fn discard(&self, range: Range<usize>) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.advise(range, libc::MADV_DONTNEED) }
    }

    /// Makes shared pages copy-on-write, in one step that loses no other thread's write.
    ///
    /// # Safety
    /// No device may have pinned them.
    pub(super) unsafe fn make_private(&self, range: Range<usize>) -> bool {
        // SAFETY: the new mapping shows the same bytes. Peers are told, and there are no other users.
        let remap = || unsafe { self.map(range.clone(), libc::MAP_PRIVATE) };
        self.header().mark_private(range.clone(), remap)
    }

    /// Makes private granules shared again, and all zeros.
    ///
    /// # Safety
    /// Nothing may be using them, here or in a child.
    pub(super) unsafe fn make_shared(&self, granules: Range<usize>) -> bool {
        let is_shared = self.file.punch(granules.clone()).is_ok()
            // SAFETY: the caller's promise.
            && unsafe { self.map(granules.clone(), libc::MAP_SHARED) };
        is_shared.then(|| self.header().mark_shared(granules)).is_some()
    }

    /// Copies each page of a private range as a write would, so that it no longer needs the file's.
    /// False before Linux 5.14.
    pub(super) fn copy_from_file(&self, range: Range<usize>) -> bool {
        // SAFETY: this advice changes no contents.
        unsafe { self.advise(range, libc::MADV_POPULATE_WRITE) }
    }

    /// # Safety
    /// The range must be unused, or keep its contents.
    unsafe fn map(&self, range: Range<usize>, sharing: c_int) -> bool {
        let (place, access) = (self.at(range.start).cast(), libc::PROT_READ | libc::PROT_WRITE);
        let flags = sharing | libc::MAP_FIXED | libc::MAP_NORESERVE;
        let file = self.file.as_fd().as_raw_fd();
        // SAFETY: the caller's promise.
        unsafe { libc::mmap(place, range.len(), access, flags, file, range.start as _) == place }
    }

    /// # Safety
    /// As for [`map`](Self::map).
    unsafe fn advise(&self, range: Range<usize>, advice: c_int) -> bool {
        // SAFETY: the caller's promise.
        unsafe { libc::madvise(self.at(range.start).cast(), range.len(), advice) == 0 }
    }
}
