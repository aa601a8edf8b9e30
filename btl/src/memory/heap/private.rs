//! The granules that a fork has made private, and how their memory comes back.
//!
//! A private page shows the file's until it is written, here and in each child. So the file's must
//! not change while a child may read it. No new block goes into a private granule, and one that has
//! lost its last block and its last child is shared again.
//!
//! Pages that were registered with a NIC at the fork stay mapped as they were, inside such a granule.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::header::{GRANULE, granules};
use super::pages::Pages;
use crate::memory::runs::Runs;
use crate::sys::mapping::Mapping;

/// It is also the time that a copy which the kernel began on the file's pages gets to finish.
const COLLECT_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Private {
    granules: Runs,
    /// Their parts that hold no block.
    free: Runs,
    /// Their parts that have not been remapped, whose only copy is the file's.
    still_shared: Runs,
    /// Granules that went to a child without a lock, so that its end cannot be seen.
    unlocked: Runs,
    next_collection: Option<Instant>,
}

impl Private {
    /// Takes over shared granules that are to be [remapped](Self::remap), and their part of the `empty` runs.
    pub(super) fn add(&mut self, granules: Range<usize>, empty: &mut Runs) {
        empty.within(granules.clone()).for_each(|part| self.free.insert(part));
        empty.remove(granules.clone());
        self.granules.insert(granules.clone());
        self.still_shared.insert(granules);
        self.put_off_collection();
    }

    /// Makes private all that is still shared, but for the `pinned` pages.
    ///
    /// # Safety
    /// No device may have pinned any others.
    pub(super) unsafe fn remap(&mut self, pages: &Pages, pinned: &Runs) {
        let unpinned = Runs::from_iter(self.still_shared().flat_map(|run| pinned.gaps(run)));
        for run in unpinned.iter() {
            // SAFETY: the caller's promise.
            if unsafe { pages.make_private(run.clone()) } {
                self.still_shared.remove(run);
                self.put_off_collection();
            }
        }
    }

    pub(super) fn still_shared(&self) -> impl Iterator<Item = Range<usize>> {
        self.still_shared.iter()
    }

    pub(super) fn holds(&self, range: Range<usize>) -> bool {
        self.granules.covers(range)
    }

    /// # Safety
    /// The block must be private, and never be used again.
    pub(super) unsafe fn give_back(&mut self, pages: &Pages, block: Range<usize>) {
        // SAFETY: the caller's promise.
        unsafe { pages.discard(block.clone()) };
        if !self.is_inherited(pages, block.clone()) {
            _ = pages.file.punch(block.clone());
        }
        self.free.insert(block);
    }

    /// Keeps the file's pages under every private block, for a child that inherits the result.
    pub(super) fn lock_for_child(&mut self, pages: &Pages) -> Option<Mapping> {
        let in_use = Runs::from_iter(self.each().filter(|one| !self.free.covers(one.clone())));
        let lock = pages.file.lock_for_child(&in_use);
        if lock.is_none() {
            in_use.iter().for_each(|run| self.unlocked.insert(run));
        }
        lock
    }

    pub(super) fn is_collection_due(&self) -> bool {
        self.next_collection.is_some_and(|next| Instant::now() >= next)
    }

    /// Frees the file's pages that no child needs. Granules that are shared again go to `empty`.
    pub(super) fn collect(&mut self, pages: &Pages, empty: &mut Runs) {
        let own = Runs::from_iter(self.each().filter(|one| !self.is_inherited(pages, one.clone())));
        for granule in own.iter().flat_map(granules) {
            // SAFETY: it holds no block, and no child has it.
            if self.free.covers(granule.clone()) && unsafe { pages.make_shared(granule.clone()) } {
                self.granules.remove(granule.clone());
                self.free.remove(granule.clone());
                self.still_shared.remove(granule.clone());
                empty.insert(granule);
            }
        }
        let is_due = self.is_collection_due();
        for data in own.iter().flat_map(|run| pages.file.data(run)) {
            self.free.within(data.clone()).for_each(|part| _ = pages.file.punch(part));
            if is_due {
                let remapped = self.free.gaps(data).flat_map(|live| self.still_shared.gaps(live));
                remapped.for_each(|blocks| detach(pages, blocks));
            }
        }
        if is_due {
            let has_any = self.each().next().is_some();
            self.next_collection = has_any.then(|| Instant::now() + COLLECT_EVERY);
        }
    }

    fn put_off_collection(&mut self) {
        self.next_collection = Some(Instant::now() + COLLECT_EVERY);
    }

    fn each(&self) -> impl Iterator<Item = Range<usize>> {
        self.granules.iter().flat_map(granules)
    }

    fn is_inherited(&self, pages: &Pages, range: Range<usize>) -> bool {
        self.unlocked.within(range.clone()).next().is_some() || pages.file.is_locked(range)
    }
}

/// Leaves live blocks with one copy of each page, which is the process's own.
fn detach(pages: &Pages, blocks: Range<usize>) {
    for start in blocks.clone().step_by(GRANULE) {
        let part = start..blocks.end.min(start + GRANULE);
        if pages.copy_from_file(part.clone()) {
            _ = pages.file.punch(part);
        }
    }
}
