//! A forked child's copy of the pages that stay shared in its parent.

use std::ptr;

use rustix::io::Errno;
use rustix::mm::{self, MremapFlags, ProtFlags};

use super::header::HEADER_LEN;
use super::pages::{Pages, UNBACKED};
use crate::memory::runs::Runs;

/// Private memory that is laid out like the heap.
pub(super) struct Snapshot {
    start: *mut u8,
    len: usize,
    runs: Runs,
}

impl Snapshot {
    pub(super) fn new(pages: &Pages, mut runs: Runs) -> Result<Self, Errno> {
        // Without its own header, a child would take the file for its heap and offer it to peers.
        runs.insert(0..HEADER_LEN);
        let len = runs.iter().last().map_or(0, |run| run.end);
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks an unused address.
        let start =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), len, access, UNBACKED) }?.cast::<u8>();
        for data in runs.iter().flat_map(|run| pages.file.data(run)) {
            // SAFETY: both mappings hold the range, and this copy allows for other writers.
            unsafe { crate::sys::copy(pages.at(data.start), start.add(data.start), data.len()) };
        }
        Ok(Self { start, len, runs })
    }

    /// Puts the copy in the pages' place. It bypasses the C library, since a registration cache that
    /// watches there may have been locked at the fork.
    ///
    /// # Safety
    /// It must be of these pages, with no block allocated or freed since, and this the process's
    /// only thread. A block that was written since must not be used again.
    #[allow(clippy::disallowed_methods)]
    pub(super) unsafe fn install(self, pages: &Pages) -> Result<(), Errno> {
        for run in self.runs.iter() {
            let (from, to) =
                (self.start.wrapping_add(run.start).cast(), pages.at(run.start).cast());
            // SAFETY: the caller's promise.
            unsafe { mm::mremap_fixed(from, run.len(), run.len(), MremapFlags::MAYMOVE, to) }?;
        }
        // What is left of the mapping holds no memory.
        std::mem::forget(self);
        Ok(())
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        // SAFETY: the mapping is this snapshot's, and nothing points into it.
        unsafe { libc::munmap(self.start.cast(), self.len) };
    }
}
