//! One device's mappings of one process's extents, each made when it is first needed.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use antidote::Mutex;
use rustix::param::page_size;

use super::table::{BLOCK_LEN, Block, Entry, Head, PER_BLOCK, Place};
use crate::memory::{Key, Remote};
use crate::sys::mapping::Mapping;
use crate::sys::{FileHandle, Shared};
use crate::{Error, Result};

/// Counting larger pages would leave that many times more released memory mapped.
const SMALLEST_PAGE: usize = 4096;

/// An arena, as a process that uses it holds it.
pub(crate) struct Handle {
    data: FileHandle,
    table: FileHandle,
    head: Shared<Head>,
    /// The table's, by number.
    blocks: Mutex<BTreeMap<usize, Shared<Block>>>,
    /// The head's count when it was last asked for.
    noticed: AtomicU64,
}

impl Handle {
    pub(crate) fn new([data, table]: [impl AsFd; 2]) -> Result<Self> {
        Ok(Self {
            head: Shared::new(Mapping::checked(&table, 0..page_size())?),
            data: FileHandle::new(data)?,
            table: FileHandle::new(table)?,
            blocks: Mutex::new(BTreeMap::new()),
            noticed: AtomicU64::new(0),
        })
    }

    fn pinned_releases(&self) -> u64 {
        // Acquire: pairs with the addition in `Arena::release`.
        self.head.pinned_releases.load(Ordering::Acquire)
    }

    /// Whether, since the last call, its owner has released an extent that some view still pins.
    pub(crate) fn has_news(&self) -> bool {
        let count = self.pinned_releases();
        self.noticed.swap(count, Ordering::Relaxed) != count
    }

    fn entry(&self, key: Key) -> Result<Shared<Entry>> {
        let (number, mut blocks) = (key.index() / PER_BLOCK, self.blocks.lock());
        let block = match blocks.get(&number) {
            Some(block) => block,
            None => {
                let block = Shared::new(self.table.map(number * BLOCK_LEN, BLOCK_LEN)?);
                blocks.entry(number).or_insert(block)
            }
        };
        Ok(block.part(|block| &block[key.index() % PER_BLOCK]))
    }
}

pub(crate) struct View {
    arena: Arc<Handle>,
    /// By key.
    extents: BTreeMap<u64, Mapped>,
    pages_since_sweep: usize,
    /// The arena's count of pinned releases at the last sweep.
    swept: u64,
}

/// An extent that has been pinned.
struct Mapped {
    entry: Shared<Entry>,
    place: Place,
    pages: Mapping,
}

impl Drop for Mapped {
    fn drop(&mut self) {
        // Touching a hole fills it, so it is emptied again.
        if self.entry.is_released() {
            self.pages.punch();
        }
        self.entry.unpin();
    }
}

/// What came of an access through a [`View`].
pub(crate) struct Access<T> {
    pub(crate) value: T,
    /// False if the extent was released meanwhile, so that what was read may be zeros.
    pub(crate) intact: bool,
}

/// Why there was no access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Miss {
    /// No extent holds the range, or does any more.
    NoSuchRange,
    CannotMap,
}

impl From<Error> for Miss {
    fn from(error: Error) -> Self {
        if matches!(error, Error::Malformed(_)) { Self::NoSuchRange } else { Self::CannotMap }
    }
}

impl View {
    pub(crate) fn new(arena: Arc<Handle>) -> Self {
        Self { arena, extents: BTreeMap::new(), pages_since_sweep: 0, swept: 0 }
    }

    /// Runs `access` on this device's mapping of a range, which is valid whatever the owner does.
    #[inline]
    pub(crate) fn with<T>(
        &mut self,
        start: Remote,
        len: usize,
        access: impl FnOnce(*mut u8) -> T,
    ) -> Result<Access<T>, Miss> {
        let Mapped { entry, place, pages } = match self.extents.get(&start.key.0) {
            Some(extent) => extent,
            None => self.map(start.key)?,
        };
        let offset = start.address.wrapping_sub(place.address);
        let fits = offset.checked_add(len as u64).is_some_and(|end| end <= place.len);
        let value = (fits && !entry.is_released())
            .then(|| access(pages.start().wrapping_add(offset as usize)));
        // Pairs with the store in `Entry::release`.
        fence(Ordering::Acquire);
        let intact = !entry.is_released();
        if !intact {
            self.extents.remove(&start.key.0);
        }
        Ok(Access { value: value.ok_or(Miss::NoSuchRange)?, intact })
    }

    #[cold]
    fn map(&mut self, key: Key) -> Result<&Mapped, Miss> {
        let entry = self.arena.entry(key)?;
        let place = entry.pin(key).ok_or(Miss::NoSuchRange)?;
        let pages = self.map_pages(place).inspect_err(|_| entry.unpin())?;
        Ok(self.extents.entry(key.0).or_insert(Mapped { entry, place, pages }))
    }

    fn map_pages(&mut self, Place { offset, address, len }: Place) -> Result<Mapping, Miss> {
        // Atomics need their alignment.
        if !address.is_multiple_of(page_size() as u64) {
            return Err(Miss::NoSuchRange);
        }
        let (offset, len) = (offset as usize, len.max(1) as usize);
        // A sweep looks at every extent, so it waits until as many pages have been mapped. Each
        // extent counts one more, or small ones would never catch up.
        self.pages_since_sweep += 1 + len.div_ceil(SMALLEST_PAGE);
        if self.pages_since_sweep >= self.extents.len() {
            self.sweep();
        }
        Ok(self.arena.data.map(offset, len).or_else(|_| {
            self.sweep();
            self.arena.data.map(offset, len)
        })?)
    }

    /// Unpins the extents that have been released, so that their owner can use their ranges again.
    pub(crate) fn sweep(&mut self) {
        self.pages_since_sweep = 0;
        let count = self.arena.pinned_releases();
        if std::mem::replace(&mut self.swept, count) != count {
            self.extents.retain(|_, extent| !extent.entry.is_released());
        }
    }
}
