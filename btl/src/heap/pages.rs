//! The heap's memory: a file that grows into a reserved run of addresses.

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::{fs, ptr};

use rustix::fs::{SeekFrom, ftruncate, seek};
use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};
use rustix::param::page_size;

use crate::transport::shm::mapping;

pub(super) const FILE_NAME: &str = "bytelane-heap";
pub(super) const RESERVED: usize = 1 << 40;

/// Only what has been needed is mapped, since a core dump or `mlockall` fills a whole mapping.
const GROWTH: usize = 16 << 20;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const UNBACKED: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

pub(super) struct Pages {
    /// The first page holds this address, for peers to read.
    start: *mut u8,
    len: usize,
    /// None in a forked child, whose pages are its own.
    file: Option<OwnedFd>,
}

// SAFETY: the memory belongs to the process, and is never unmapped.
unsafe impl Send for Pages {}

/// A private copy of the pages.
pub(super) struct Snapshot {
    start: *mut u8,
    len: usize,
}

impl Pages {
    pub(super) fn new() -> Option<Self> {
        // Under strict accounting, shared pages that cannot be had are a SIGBUS and not an error.
        if fs::read("/proc/sys/vm/overcommit_memory").ok()?.starts_with(b"2") {
            return None;
        }
        // Before `main`, a standard stream that was closed has yet to be replaced.
        let file = fcntl_dupfd_cloexec(mapping::create_growing_file(FILE_NAME).ok()?, 3).ok()?;
        // SAFETY: the kernel picks an unused address.
        let start =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), RESERVED, ProtFlags::empty(), UNBACKED) };
        let mut pages = Self { start: start.ok()?.cast(), len: 0, file: Some(file) };
        pages.extend(page_size())?;
        // SAFETY: the page has just been mapped.
        unsafe { pages.start.cast::<u64>().write(pages.start as u64) };
        Some(pages)
    }

    pub(super) fn at(&self, offset: usize) -> *mut u8 {
        self.start.wrapping_add(offset)
    }

    pub(super) fn offset_of(&self, address: *mut u8) -> Option<usize> {
        address.addr().checked_sub(self.start.addr()).filter(|&offset| offset < self.len)
    }

    /// Adds at least `len` zeros, which take no memory until they are touched.
    pub(super) fn grow(&mut self, len: usize) -> Option<Range<usize>> {
        self.extend(len.max(GROWTH))
    }

    fn extend(&mut self, len: usize) -> Option<Range<usize>> {
        let (file, start) = (self.file.as_ref()?, self.len);
        let end = start.checked_add(len).filter(|&end| end <= RESERVED)?;
        mapping::check_file_size(end).and_then(|()| ftruncate(file, end as u64)).ok()?;
        let (place, flags) = (self.at(start).cast(), MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: the range is reserved, and unused.
        unsafe { mm::mmap(place, len, READ_WRITE, flags, file, start as u64) }.ok()?;
        self.len = end;
        Some(start..end)
    }

    /// Gives a range's memory back to the system, and leaves zeros.
    ///
    /// # Safety
    /// Nothing may be using it.
    pub(super) unsafe fn empty(&self, range: Range<usize>) {
        let advice = if self.file.is_some() { Advice::LinuxRemove } else { Advice::LinuxDontNeed };
        let start = self.at(range.start);
        // SAFETY: the caller's promise.
        unsafe {
            // Locked pages are refused.
            if mm::madvise(start.cast(), range.len(), advice).is_err() {
                start.write_bytes(0, range.len());
            }
        }
    }

    /// None if the pages are private already.
    pub(super) fn snapshot(&self) -> Option<Result<Snapshot, Errno>> {
        self.file.as_ref().map(|file| {
            // SAFETY: the kernel picks an unused address.
            let start =
                unsafe { mm::mmap_anonymous(ptr::null_mut(), self.len, READ_WRITE, UNBACKED) }?;
            let (snapshot, mut end) = (Snapshot { start: start.cast(), len: self.len }, 0);
            // Reading a hole would fill it.
            loop {
                let start = match seek(file, SeekFrom::Data(end as u64)) {
                    Err(Errno::NXIO) => return Ok(snapshot),
                    start => start? as usize,
                };
                end = seek(file, SeekFrom::Hole(start as u64))? as usize;
                let len = end.min(self.len).saturating_sub(start);
                // SAFETY: both mappings hold the range, and this copy allows for other writers.
                unsafe {
                    crate::memory::copy(self.at(start), snapshot.start.wrapping_add(start), len)
                };
            }
        })
    }

    /// Puts a snapshot in the pages' place.
    ///
    /// # Safety
    /// It must be of these pages, with no block allocated or freed since, and this the process's
    /// only thread. A block that was written since must not be used again.
    pub(super) unsafe fn replace(&mut self, snapshot: Snapshot) -> Result<(), Errno> {
        let (from, len) = (snapshot.start.cast(), snapshot.len);
        // SAFETY: the caller's promise.
        unsafe { mm::mremap_fixed(from, len, len, MremapFlags::MAYMOVE, self.start.cast()) }?;
        std::mem::forget(snapshot);
        self.file = None;
        Ok(())
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        // SAFETY: the mapping is this snapshot's, and nothing points into it.
        _ = unsafe { mm::munmap(self.start.cast(), self.len) };
    }
}
