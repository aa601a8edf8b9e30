//! A process's heap, as its own engine finds it and a peer's maps it.

use std::fs::{self, File};
use std::mem::offset_of;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::{io, ptr};

use super::file::FILE_NAME;
use super::header::{HEADER_LEN, Header, RESERVED};
use crate::sys::mapping::Mapping;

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

/// The heaps of peers are open here too, and in a forked child that of its parent.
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

pub(crate) struct View {
    file: File,
    /// Where the owner has it.
    start: u64,
    /// Made when first needed, and again once the heap has outgrown it.
    mapping: Option<Mapping>,
}

impl View {
    pub(crate) fn new(file: OwnedFd) -> Option<Self> {
        let file = File::from(file);
        Some(Self { start: start_of(&file).ok()?, file, mapping: None })
    }

    /// Whether a copy of `len` bytes at the owner's `address` would be a plain `memcpy`.
    pub(crate) fn maps(&mut self, address: u64, len: usize) -> bool {
        let Some(range) = self.offsets(address, len) else { return false };
        self.map(range.end).is_some_and(|(header, _)| header.is_shared(range))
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
        let Some((header, start)) = self.map(range.end) else { return false };
        let mapped = start.wrapping_add(range.start);
        header.unless_remapped(|| copy(header.is_shared(range).then_some(mapped)))
    }

    #[inline]
    fn offsets(&self, address: u64, len: usize) -> Option<Range<usize>> {
        let offset = address.checked_sub(self.start)? as usize;
        let end = offset.checked_add(len)?;
        (offset >= HEADER_LEN && end <= RESERVED).then_some(offset..end)
    }

    /// The header and the start of a mapping of at least `len` bytes, which must include the header.
    #[inline]
    fn map(&mut self, len: usize) -> Option<(&Header, *mut u8)> {
        let holds = |mapping: &&Mapping| len <= mapping.len();
        if self.mapping.as_ref().filter(holds).is_none() {
            self.mapping = Mapping::new(&self.file).ok();
        }
        let start = self.mapping.as_ref().filter(holds)?.start();
        // SAFETY: the header is mapped while `self` is borrowed, and is all atomic integers.
        Some((unsafe { &*start.cast() }, start))
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;
    use crate::memory::heap::pages::Pages;

    #[test]
    fn a_copy_that_overlaps_a_fork_fails_and_a_later_one_is_not_mapped() {
        let mut pages = Pages::new().unwrap();
        let [first, second] = [(); 2].map(|()| pages.grow(1).unwrap());
        let mut view = View::new(pages.file.as_fd().try_clone_to_owned().unwrap()).unwrap();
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
