//! What bytelane itself has registered with verbs, which a fork must leave shared.
//!
//! The table lies in the heap's header, where the Open MPI component's copy of this crate finds it too.

use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;

use rustix::param::page_size;

use super::header::{Header, RESERVED};
use super::{pinning, view};
use crate::memory::runs::Runs;

const SLOTS: usize = 4096;

/// Every access is `SeqCst`. So an [`Entry`] that changes a word and then finds the table not frozen
/// is seen by the next [`freeze`](Self::freeze).
#[repr(C)]
pub(super) struct Pins {
    endpoints: AtomicU64,
    /// Zero, or the first page of a range in the high half and its end in the low half.
    slots: [AtomicU64; SLOTS],
    /// How many ranges found no free slot.
    unlisted: AtomicU64,
    is_frozen: AtomicBool,
}

impl Pins {
    /// Gives `remap` the number of endpoints and the registered offsets. Nothing else is registered,
    /// and no endpoint closes, until it returns. Calls must not overlap.
    pub(super) fn freeze(&self, remap: impl FnOnce(u64, Runs)) {
        self.is_frozen.store(true, SeqCst);
        let listed = self.slots.iter().map(|slot| slot.load(SeqCst)).filter(|&slot| slot != 0);
        let offset = |page: u64| page as u32 as usize * page_size();
        let mut pinned = Runs::from_iter(listed.map(|slot| offset(slot >> 32)..offset(slot)));
        if self.unlisted.load(SeqCst) > 0 {
            pinned.insert(0..RESERVED);
        }
        remap(self.endpoints.load(SeqCst), pinned);
        self.is_frozen.store(false, SeqCst);
    }

    fn list(&'static self, offsets: Range<usize>) -> Entry {
        let (first, end) = (offsets.start / page_size(), offsets.end.div_ceil(page_size()));
        let value = (first as u64) << 32 | end as u64;
        let claim = |slot: &&AtomicU64| slot.compare_exchange(0, value, SeqCst, SeqCst).is_ok();
        let Some(word) = self.slots.iter().find(claim) else { return self.count(&self.unlisted) };
        self.wait_while_frozen();
        Entry { pins: self, word, value }
    }

    fn count(&'static self, word: &'static AtomicU64) -> Entry {
        word.fetch_add(1, SeqCst);
        self.wait_while_frozen();
        Entry { pins: self, word, value: 1 }
    }

    fn wait_while_frozen(&self) {
        while self.is_frozen.load(SeqCst) {
            thread::yield_now();
        }
    }
}

/// A line of the table, until it is dropped.
pub(crate) struct Entry {
    pins: &'static Pins,
    word: &'static AtomicU64,
    value: u64,
}

static HEADER: LazyLock<Option<&Header>> = LazyLock::new(view::find_header);

impl Entry {
    /// Stands for an open endpoint of `verbs;ofi_rxm`, which uses no block without a
    /// [`registration`](Self::registration). Drop it before the endpoint.
    pub(crate) fn endpoint() -> Option<Self> {
        let pins = &HEADER.filter(|_| !pinning::has_rdma_libraries())?.pins;
        Some(pins.count(&pins.endpoints))
    }

    /// Make it before registering the `addresses`, and drop it after releasing them. None if they are
    /// not the heap's.
    pub(crate) fn registration(addresses: Range<u64>) -> Option<Self> {
        let header = (*HEADER)?;
        let offset = |address| (address as usize).checked_sub((&raw const *header).addr());
        let offsets = offset(addresses.start)?..offset(addresses.end)?;
        (offsets.end <= RESERVED).then(|| header.pins.list(offsets))
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.word.fetch_sub(self.value, SeqCst);
        self.pins.wait_while_frozen();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{self, RecvTimeoutError};
    use std::time::Duration;

    use super::*;
    use crate::memory::heap::pages::Pages;

    fn table() -> &'static Pins {
        let pages = Box::leak(Box::new(Pages::new().unwrap()));
        &pages.header().pins
    }

    #[test]
    fn whole_pages_are_listed_and_everything_once_the_table_is_full() {
        let (pins, page) = (table(), page_size());
        let expect = |run| pins.freeze(|_, pinned| assert!(pinned.iter().eq([run])));
        let mut entries = Vec::from_iter((0..SLOTS).map(|_| pins.list(page + 1..2 * page + 1)));
        expect(page..3 * page);
        entries.push(pins.list(0..1));
        expect(0..RESERVED);
        entries.truncate(1);
        expect(page..3 * page);
    }

    #[test]
    fn a_registration_waits_for_a_remap() {
        let (pins, (tell, listed)) = (table(), mpsc::channel());
        pins.freeze(|_, _| {
            thread::spawn(move || tell.send(pins.list(0..1)).is_ok());
            let early = listed.recv_timeout(Duration::from_millis(100));
            assert_eq!(early.map(std::mem::forget), Err(RecvTimeoutError::Timeout));
        });
        listed.recv_timeout(Duration::from_secs(20)).unwrap();
    }
}
