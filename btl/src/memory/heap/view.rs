//! A process's heap, as its own engine finds it and a peer's maps it.

use std::fs::{self, File};
use std::mem::offset_of;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::{io, ptr};

use super::file::FILE_NAME;
use super::header::{GRANULE, HEADER_LEN, Header, RESERVED};
use crate::Result;
use crate::sys::mapping::Mapping;
use crate::sys::{FileHandle, Shared};

/// The heap's file, if this process has one. It may be that of another copy of this crate.
pub(crate) fn find_file() -> Option<OwnedFd> {
    let name = format!("/memfd:{FILE_NAME} (deleted)");
    let open = fs::read_dir("/proc/self/fd").ok()?.flatten().map(|entry| entry.path());
    open.filter(|path| fs::read_link(path).is_ok_and(|file| file == Path::new(&name)))
        .filter_map(|path| File::options().read(true).write(true).open(path).ok())
        .find(|file| is_in_place(file).unwrap_or(false))
        .map(OwnedFd::from)
}

/// The header of that heap, where this process has it.
pub(super) fn find_header() -> Option<&'static Header> {
    let start = start_of(&find_file()?.into()).ok()?;
    // SAFETY: the file is mapped there for as long as the process lasts, and the header is all atomics.
    Some(unsafe { &*ptr::with_exposed_provenance(start as usize) })
}

/// The heap of a peer may be open here too, and in a forked child that of its parent.
fn is_in_place(file: &File) -> io::Result<bool> {
    let (place, inode) = (format!("{:x}-", start_of(file)?), file.metadata()?.ino().to_string());
    let maps = fs::read("/proc/self/maps")?;
    Ok(String::from_utf8_lossy(&maps)
        .lines()
        .any(|line| line.starts_with(&place) && line.split(' ').nth(4) == Some(&inode)))
}

fn start_of(file: &File) -> io::Result<u64> {
    let mut start = [0; 8];
    file.read_exact_at(&mut start, offset_of!(Header, start) as u64)
        .map(|()| u64::from_ne_bytes(start))
}

/// A peer's heap, as this process holds it.
pub(crate) struct Handle {
    header: Shared<Header>,
    file: FileHandle,
}

impl Handle {
    pub(crate) fn new(file: impl AsFd) -> Result<Self> {
        let header = Shared::new(Mapping::checked(&file, 0..HEADER_LEN)?);
        Ok(Self { header, file: FileHandle::new(file)? })
    }
}

/// One device's mapping of that heap.
pub(crate) struct View {
    heap: Arc<Handle>,
    /// Where the owner has it.
    start: u64,
    /// All but the header's granule, as far as it has been needed.
    blocks: Option<Mapping>,
}

impl View {
    pub(crate) fn new(heap: Arc<Handle>) -> Self {
        // Relaxed: it was set before any peer had the file.
        Self { start: heap.header.start.load(Ordering::Relaxed), heap, blocks: None }
    }

    /// Whether a copy of `len` bytes at the owner's `address` would be a plain `memcpy`.
    pub(crate) fn maps(&mut self, address: u64, len: usize) -> bool {
        let Some(range) = self.offsets(address, len) else { return false };
        self.map(range.clone()).is_some() && self.heap.header.is_shared(range)
    }

    /// Runs `copy`, and tells it where this process has those bytes, if the owner shares them.
    ///
    /// False if it fails, or if the owner forks meanwhile. Even the kernel's copy may then have used
    /// pages that the owner has left, so it must be made again.
    #[inline]
    pub(crate) fn with(
        &mut self,
        (address, len): (u64, usize),
        copy: impl FnOnce(Option<*mut u8>) -> bool,
    ) -> bool {
        let Some(range) = self.offsets(address, len) else { return copy(None) };
        let Some(mapped) = self.map(range.clone()) else { return false };
        let header = &self.heap.header;
        header.unless_remapped(|| copy(header.is_shared(range).then_some(mapped)))
    }

    #[inline]
    fn offsets(&self, address: u64, len: usize) -> Option<Range<usize>> {
        let offset = address.checked_sub(self.start)? as usize;
        let end = offset.checked_add(len)?;
        (offset >= GRANULE && end <= RESERVED).then_some(offset..end)
    }

    /// Where this process has the start of `range`.
    #[inline]
    fn map(&mut self, range: Range<usize>) -> Option<*mut u8> {
        let len = range.end.next_multiple_of(GRANULE) - GRANULE;
        match &mut self.blocks {
            Some(blocks) if len <= blocks.len() => {}
            Some(blocks) => blocks.grow(len).ok()?,
            None => self.blocks = self.heap.file.map(GRANULE, len).ok(),
        }
        Some(self.blocks.as_ref()?.start().wrapping_add(range.start - GRANULE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::heap::pages::Pages;

    #[test]
    fn a_copy_that_overlaps_a_fork_fails_and_a_later_one_is_not_mapped() {
        let mut pages = Pages::new().unwrap();
        let [first, second] = [(); 2].map(|()| pages.grow(1).unwrap());
        let mut view = View::new(Handle::new(&pages.file).unwrap().into());
        let [forked, later] = [&first, &second].map(|granule| (pages.at(granule.start) as u64, 8));

        assert!(view.with(forked, |mapped| mapped.is_some()));
        // SAFETY: nothing has pinned the pages.
        assert!(!view.with(forked, |_| unsafe { pages.make_private(first.clone()) }));
        assert!(view.with(forked, |mapped| mapped.is_none()));
        assert!(view.with(later, |mapped| mapped.is_some()));

        let is_refused = || !view.with(later, |_| panic!("it began during the remap"));
        assert!(pages.header().mark_private(second, is_refused));
    }
}
