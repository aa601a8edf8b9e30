//! One device's mappings of one process's extents, each made when it is first needed.

use std::os::fd::OwnedFd;
use std::sync::atomic::{Ordering, fence};

use rustix::param::page_size;
use zerocopy::IntoBytes;

use super::{Pages, footprint};
use crate::memory::{Key, Remote};
use crate::sys::mapping::Mapping;

pub(crate) struct View {
    file: OwnedFd,
    /// In the order of their keys.
    extents: Vec<Mapped>,
}

struct Mapped {
    key: Key,
    /// The header, as it was when the extent was mapped.
    address: u64,
    len: u64,
    pages: Pages,
}

impl Mapped {
    fn is_released(&self) -> bool {
        self.pages.header().address.load(Ordering::Relaxed) == 0
    }
}

/// What came of an access through a [`View`].
pub(crate) struct Access<T> {
    pub(crate) value: T,
    /// False if the extent was released meanwhile, so that what was read may be zeros.
    pub(crate) intact: bool,
}

/// Why there was no access.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Miss {
    /// No extent holds the range, or does any more.
    NoSuchRange,
    CannotMap,
}

impl View {
    pub(crate) fn new(file: OwnedFd) -> Self {
        Self { file, extents: Vec::new() }
    }

    /// Runs `access` on this device's mapping of a range, which is valid whatever the owner does.
    #[inline]
    pub(crate) fn with<T>(
        &mut self,
        start: Remote,
        len: usize,
        access: impl FnOnce(*mut u8) -> T,
    ) -> Result<Access<T>, Miss> {
        let extent = match self.position(start.key) {
            Ok(position) => &self.extents[position],
            Err(_) => self.map(start.key)?,
        };
        let offset = start.address.wrapping_sub(extent.address);
        let fits = offset.checked_add(len as u64).is_some_and(|end| end <= extent.len);
        let value = (fits && !extent.is_released())
            .then(|| access(extent.pages.data().wrapping_add(offset as usize)));
        // Pairs with the store in `Extent::drop`.
        fence(Ordering::Acquire);
        let intact = !extent.is_released();
        if !intact {
            self.forget_released();
        }
        Ok(Access { value: value.ok_or(Miss::NoSuchRange)?, intact })
    }

    fn position(&self, key: Key) -> Result<usize, usize> {
        self.extents.binary_search_by_key(&key.0, |extent| extent.key.0)
    }

    #[cold]
    fn map(&mut self, key: Key) -> Result<&Mapped, Miss> {
        self.forget_released();
        let ([secret], [address, len, proof]) = (self.words_at(0), self.words_at(key.offset()));
        if address == 0 || proof != key.0 ^ secret || !self.can_hold(key, address, len) {
            return Err(Miss::NoSuchRange);
        }
        let start = key.offset() as usize;
        let mapping = Mapping::of_range(&self.file, start..start + footprint(len as usize));
        let pages = Pages(mapping.map_err(|_| Miss::CannotMap)?);
        let position = self.extents.partition_point(|extent| extent.key.0 < key.0);
        self.extents.insert(position, Mapped { key, address, len, pages });
        Ok(&self.extents[position])
    }

    /// A mapping past the end of the file would raise SIGBUS, and atomics need their alignment.
    fn can_hold(&self, key: Key, address: u64, len: u64) -> bool {
        let size = rustix::fs::fstat(&self.file).map_or(0, |file| file.st_size as u64);
        let page = page_size() as u64;
        address.is_multiple_of(page)
            && len <= size.saturating_sub(key.offset().saturating_add(page))
    }

    /// Zeros past the end of the file. Unlike a mapping, reading does not fill a hole.
    fn words_at<const N: usize>(&self, offset: u64) -> [u64; N] {
        let mut words = [0; N];
        _ = rustix::io::pread(&self.file, words.as_mut_bytes(), offset);
        words
    }

    /// Touching a hole fills it, so this device empties it again.
    #[cold]
    fn forget_released(&mut self) {
        for extent in self.extents.extract_if(.., |extent| extent.is_released()) {
            extent.pages.give_memory_back(&self.file, extent.key);
        }
    }
}
