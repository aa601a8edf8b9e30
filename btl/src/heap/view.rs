//! A process's heap, as its own engine finds it and a peer's maps it.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use super::pages::{FILE_NAME, RESERVED};
use crate::transport::shm::mapping::Mapping;

/// The heap's file, if this process has one. It may be that of another copy of this crate.
pub(crate) fn find_file() -> Option<OwnedFd> {
    let name = format!("/memfd:{FILE_NAME} (deleted)");
    let open = fs::read_dir("/proc/self/fd").ok()?.flatten().map(|entry| entry.path());
    open.filter(|path| fs::read_link(path).is_ok_and(|file| file == Path::new(&name)))
        .filter_map(|path| File::options().read(true).write(true).open(path).ok())
        .find(|file| is_in_place(file).unwrap_or(false))
        .map(OwnedFd::from)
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
    file.read_exact_at(&mut start, 0).map(|()| u64::from_ne_bytes(start))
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

    /// Where this process has `len` bytes at the owner's `address`, until the next call.
    #[inline]
    pub(crate) fn find(&mut self, address: u64, len: usize) -> Option<*mut u8> {
        let offset = address.checked_sub(self.start)? as usize;
        let end = offset.checked_add(len).filter(|&end| end <= RESERVED)?;
        let holds = |mapping: &&Mapping| end <= mapping.len();
        if self.mapping.as_ref().filter(holds).is_none() {
            self.mapping = Mapping::new(&self.file).ok();
        }
        Some(self.mapping.as_ref().filter(holds)?.start().wrapping_add(offset))
    }
}
