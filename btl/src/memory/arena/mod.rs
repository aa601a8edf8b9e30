//! Memory that local peers can map, so that moving it is a plain copy.
//!
//! A process has one arena: a file of [`Extent`]s, and a [`table`] that says where each lies. A peer
//! pins an extent for as long as it has it mapped. Only a range that nobody has pinned is used again,
//! so a peer that is late with a released extent writes to nobody's memory.

mod ceiling;
mod table;
#[cfg(test)]
mod tests;
mod view;

use std::collections::VecDeque;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::slice_from_raw_parts_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use antidote::Mutex;
use rustix::fs::fstat;

use self::table::{BLOCK_LEN, Block, Entry, Head, MAX_ENTRIES, PER_BLOCK, Place};
pub(crate) use self::view::{Handle, Miss, View};
use crate::base::error::Doing;
use crate::memory::regions::{Regions, Registration};
use crate::memory::space::Space;
use crate::memory::{Key, Remote};
use crate::sys::mapping::{self, Mapping};
use crate::sys::{Shared, fork, random};
use crate::{Error, Result};

/// Peers that run notice a release within this time.
const UNPINNING: Duration = Duration::from_secs(2);

/// The lowest bits of an extent's key.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    /// The program sees it as slices, so peers use it only when a device has told them to.
    Buffers = 0,
    Region = 2,
}

impl Key {
    /// Whether it is an extent's. Other keys are 0 or odd.
    #[inline]
    pub(crate) fn is_mappable(self) -> bool {
        self != Self::ADDRESS_SPACE && self.0.is_multiple_of(2)
    }

    pub(crate) fn is_region(self) -> bool {
        self.0 % 4 == Purpose::Region as u64 || (self.is_gpu() && !self.is_address_space())
    }
}

pub(crate) struct Arena {
    data: Space,
    table: Space,
    head: Shared<Head>,
    entries: Mutex<Entries>,
    regions: Arc<Regions>,
}

struct Entries {
    /// With their indexes.
    free: Vec<(usize, Shared<Entry>)>,
    /// Those of released extents that a peer still had pinned.
    pinned: VecDeque<Lease>,
    /// It starts at random, so that no other arena's key fits.
    serial: u64,
}

/// What an extent has of the two files.
#[derive(Clone)]
struct Lease {
    index: usize,
    entry: Shared<Entry>,
    range: Range<usize>,
}

impl Arena {
    pub(crate) fn new(regions: Arc<Regions>) -> Result<Self> {
        let data = Space::new(mapping::create_file("bytelane-buffers")?);
        let table = Space::new(mapping::create_file("bytelane-extents")?);
        // Peers cannot map a file's first page by its handle.
        data.take(1)?;
        let head = Shared::new(table.take(BLOCK_LEN)?.1);
        let serial = u64::from_ne_bytes(random()?);
        let entries = Mutex::new(Entries { free: Vec::new(), pinned: VecDeque::new(), serial });
        Ok(Self { data, table, head, entries, regions })
    }

    /// What a [`Handle`] is made of.
    pub(crate) fn files(&self) -> [BorrowedFd<'_>; 2] {
        [self.data.as_fd(), self.table.as_fd()]
    }

    /// Like [`allocate`](Self::allocate), but rather than reach `ulimit -f`, it waits a while for
    /// released ranges to be unpinned. That takes a visit to each device, so none may be held.
    pub(crate) fn allocate_patiently(
        self: &Arc<Self>,
        len: usize,
        purpose: Purpose,
    ) -> Result<Extent> {
        let start = Instant::now();
        loop {
            let extent = self.allocate(len, purpose);
            let may_change =
                || !self.entries.lock().pinned.is_empty() && self.data.is_nearly_full(len);
            if extent.is_ok() || !may_change() || start.elapsed() > UNPINNING {
                return extent;
            }
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// `len` zeros, backed by memory and offered to peers.
    pub(crate) fn allocate(self: &Arc<Self>, len: usize, purpose: Purpose) -> Result<Extent> {
        let blocks = fstat(&self.data).doing("measure shared memory")?.st_blocks;
        ceiling::check(len, blocks as u64 * 512)?;
        // More than an extent can add, so that the list shrinks.
        self.reclaim(2);
        let forks = fork::count();
        let (range, pages) = self.data.take_reserved(len).or_else(|_| {
            self.reclaim(usize::MAX);
            self.data.take_reserved(len)
        })?;
        let (serial, index, entry) =
            self.take_entry().inspect_err(|_| self.data.give_back(range.clone()))?;
        let key = Key::of_extent(serial, index, purpose);
        let (offset, address) = (range.start as u64, pages.start() as u64);
        entry.publish(key, Place { offset, address, len: len as u64 });
        let data = slice_from_raw_parts_mut(pages.start(), len);
        let registration = Registration::with_key(self.regions.clone(), key, data);
        let lease = Lease { index, entry, range };
        Ok(Extent { registration, pages, len, lease, forks, arena: self.clone() })
    }

    fn take_entry(&self) -> Result<(u64, usize, Shared<Entry>)> {
        let mut entries = self.entries.lock();
        if entries.free.is_empty() {
            let (range, mapping) = self.table.take(BLOCK_LEN)?;
            let (first, block) = (range.start / size_of::<Entry>(), Shared::<Block>::new(mapping));
            if first >= MAX_ENTRIES {
                let limit = format!("a process can have at most {MAX_ENTRIES} regions and buffers");
                return Err(Error::Invalid(limit));
            }
            let entry = |at| (first + at, block.part(|block| &block[at]));
            entries.free.extend((0..PER_BLOCK).rev().map(entry));
        }
        let (index, entry) = entries.free.pop().expect("just filled");
        entries.serial = entries.serial.wrapping_add(1);
        Ok((entries.serial, index, entry))
    }

    /// Looks at up to `most` of the released extents that were pinned.
    fn reclaim(&self, most: usize) {
        let mut entries = self.entries.lock();
        for _ in 0..most.min(entries.pinned.len()) {
            let lease = entries.pinned.pop_front().expect("there are that many");
            if lease.entry.is_pinned() {
                entries.pinned.push_back(lease);
            } else {
                self.free(&mut entries, lease);
            }
        }
    }

    fn release(&self, lease: Lease, is_inherited: bool) {
        lease.entry.release();
        let is_pinned = lease.entry.is_pinned();
        if !is_pinned && !is_inherited {
            return self.free(&mut self.entries.lock(), lease);
        }
        _ = mapping::punch(&self.data, lease.range.clone());
        // Release: pairs with the load in `Handle::pinned_releases`, so the entry shows it.
        self.head.pinned_releases.fetch_add(is_pinned.into(), Ordering::Release);
        // A child's mapping pins nothing, and nothing says when it has gone.
        if !is_inherited {
            self.entries.lock().pinned.push_back(lease);
        }
    }

    fn free(&self, entries: &mut Entries, lease: Lease) {
        self.data.give_back(lease.range);
        entries.free.push((lease.index, lease.entry));
    }
}

/// A piece of the arena, which goes back to the system when this is dropped.
pub(crate) struct Extent {
    registration: Registration,
    pages: Mapping,
    len: usize,
    lease: Lease,
    /// The process's, when this was made.
    forks: u64,
    arena: Arc<Arena>,
}

impl Extent {
    pub(crate) fn memory(&self) -> *mut [u8] {
        slice_from_raw_parts_mut(self.pages.start(), self.len)
    }

    pub(crate) fn start(&self) -> Remote {
        self.registration.start()
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        self.registration.withdraw();
        if self.arena.regions.maker.is_this_process() {
            self.arena.release(self.lease.clone(), self.forks != fork::count());
        }
    }
}

impl fmt::Debug for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Extent").field(&self.start()).field(&self.len).finish()
    }
}
