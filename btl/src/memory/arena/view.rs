//! One device's mappings of one process's extents, each made when it is first needed.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::atomic::{Ordering, fence};

use rustix::param::page_size;
use zerocopy::IntoBytes;

use super::{Pages, footprint};
use crate::memory::{Key, Remote};
use crate::sys::mapping::Mapping;

pub(crate) struct View {
    file: OwnedFd,
    /// By key.
    extents: BTreeMap<u64, Mapped>,
    pages_since_sweep: usize,
}

struct Mapped {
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
        Self { file, extents: BTreeMap::new(), pages_since_sweep: 0 }
    }

    /// Runs `access` on this device's mapping of a range, which is valid whatever the owner does.
    #[inline]
    pub(crate) fn with<T>(
        &mut self,
        start: Remote,
        len: usize,
        access: impl FnOnce(*mut u8) -> T,
    ) -> Result<Access<T>, Miss> {
        let extent = match self.extents.get(&start.key.0) {
            Some(extent) => extent,
            None => self.map(start.key)?,
        };
        let offset = start.address.wrapping_sub(extent.address);
        let fits = offset.checked_add(len as u64).is_some_and(|end| end <= extent.len);
        let value = (fits && !extent.is_released())
            .then(|| access(extent.pages.data().wrapping_add(offset as usize)));
        // Pairs with the store in `Extent::drop`.
        fence(Ordering::Acquire);
        let intact = !extent.is_released();
        if !intact {
            self.forget(start.key);
        }
        Ok(Access { value: value.ok_or(Miss::NoSuchRange)?, intact })
    }

    #[cold]
    fn map(&mut self, key: Key) -> Result<&Mapped, Miss> {
        let ([secret], [address, len, proof]) = (self.words_at(0), self.words_at(key.offset()));
        if address == 0 || proof != key.0 ^ secret || !self.can_hold(key, address, len) {
            return Err(Miss::NoSuchRange);
        }
        let range = key.offset() as usize..key.offset() as usize + footprint(len as usize);
        // A sweep looks at every extent, so it waits until as many pages have been mapped.
        self.pages_since_sweep += range.len() / page_size();
        if self.pages_since_sweep >= self.extents.len() {
            self.sweep();
        }
        let mapping = Mapping::of_range(&self.file, range.clone()).or_else(|_| {
            self.sweep();
            Mapping::of_range(&self.file, range)
        });
        let pages = Pages(mapping.map_err(|_| Miss::CannotMap)?);
        Ok(self.extents.entry(key.0).or_insert(Mapped { address, len, pages }))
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

    /// Forgets the extents that have been released.
    fn sweep(&mut self) {
        self.pages_since_sweep = 0;
        let released = self.extents.iter().filter(|(_, extent)| extent.is_released());
        for key in released.map(|(&key, _)| Key(key)).collect::<Vec<_>>() {
            self.forget(key);
        }
    }

    /// Touching a hole fills it, so this device empties it again.
    #[cold]
    fn forget(&mut self, key: Key) {
        self.extents.remove(&key.0).inspect(|it| it.pages.give_memory_back(&self.file, key));
    }
}
