//! One device's mappings of one process's extents, each made when it is first needed.

use std::os::fd::OwnedFd;
use std::sync::atomic::{Ordering, fence};

use zerocopy::IntoBytes;

use super::{Pages, footprint};
use crate::transport::shm::mapping::Mapping;
use crate::transport::{Key, Remote};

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

impl View {
    pub(crate) fn new(file: OwnedFd) -> Self {
        Self { file, extents: Vec::new() }
    }

    /// Runs `access` on this device's mapping of a range, which is valid whatever the owner does.
    /// Nothing if no extent holds the range, or it cannot be mapped.
    #[inline]
    pub(crate) fn with<T>(
        &mut self,
        start: Remote,
        len: usize,
        access: impl FnOnce(*mut u8) -> T,
    ) -> Option<Access<T>> {
        let extent = match self.position(start.key) {
            Ok(position) => &self.extents[position],
            Err(_) => self.map(start.key)?,
        };
        let offset = start.address.checked_sub(extent.address)?;
        let fits = offset.checked_add(len as u64)? <= extent.len;
        let value = (fits && !extent.is_released())
            .then(|| access(extent.pages.data().wrapping_add(offset as usize)));
        // Pairs with the store in `Extent::drop`.
        fence(Ordering::Acquire);
        let intact = !extent.is_released();
        if !intact {
            self.forget_released();
        }
        Some(Access { value: value?, intact })
    }

    fn position(&self, key: Key) -> Result<usize, usize> {
        self.extents.binary_search_by_key(&key.0, |extent| extent.key.0)
    }

    #[cold]
    fn map(&mut self, key: Key) -> Option<&Mapped> {
        self.forget_released();
        let mut header = [0u64; 2];
        rustix::io::pread(&self.file, header.as_mut_bytes(), key.0).ok()?;
        let [address, len] = header;
        (address != 0).then_some(())?;
        let range = key.0 as usize..key.0 as usize + footprint(len as usize);
        let pages = Pages(Mapping::of_range(&self.file, range).ok()?);
        let position = self.position(key).err()?;
        self.extents.insert(position, Mapped { key, address, len, pages });
        self.extents.get(position)
    }

    /// Touching a hole fills it, so this device empties it again.
    #[cold]
    fn forget_released(&mut self) {
        for extent in self.extents.extract_if(.., |extent| extent.is_released()) {
            extent.pages.give_memory_back(&self.file, extent.key);
        }
    }
}
