//! The shared memory through which a group's ranks on one host pass their bytes, with no matching.
//!
//! These *members* count rounds alike. In a round each may post one item on its own [`Board`], and read
//! any other's item of that round. An item's room is used again once every member has finished its round.

use std::collections::VecDeque;
use std::ops::Deref;
use std::ptr::{slice_from_raw_parts, slice_from_raw_parts_mut};

use crate::sys::sync::{AtomicU32, AtomicU64, Bytes, Ordering, fence};

/// A longer item lies in the board's data area.
const INLINE: usize = 48;

const LINE: usize = 64;

/// One cache line, so a reader gets a short item with the news of it.
#[repr(C, align(64))]
pub(super) struct Slot {
    /// The item, or else its offset in the data area.
    pub(super) inline: Bytes<INLINE>,
    pub(super) len: AtomicU32,
    pub(super) signature: AtomicU32,
    pub(super) round: AtomicU64,
}

#[repr(C, align(128))]
pub(super) struct Status {
    /// The last round that the member has finished.
    pub(super) finished: AtomicU64,
    /// A bit for each member that sleeps until this one has done more, by its index modulo 64.
    pub(super) sleepers: AtomicU64,
}

#[repr(C, align(64))]
pub(super) struct Data<const DATA: usize>(pub(super) Bytes<DATA>);

/// All zeros is a fresh one. Its pages are its own, so they lie on its member's NUMA node.
#[repr(C, align(4096))]
pub(super) struct Board<const SLOTS: usize, const DATA: usize> {
    pub(super) status: Status,
    pub(super) slots: [Slot; SLOTS],
    pub(super) data: Data<DATA>,
}

/// Another member's, which is valid until this one ends the round.
pub(super) struct Item {
    /// Nothing if the slot is malformed.
    pub(super) bytes: Option<*const [u8]>,
    pub(super) signature: u32,
}

/// One member's use of all the boards.
pub(super) struct Slots<Boards> {
    boards: Boards,
    own: usize,
    /// From 1, and modulo the number of slots.
    round: u64,
    index: usize,
    /// The last rounds for which it has reserved room, and has posted.
    reserved: u64,
    posted: u64,
    /// Every member has finished this round.
    finished: u64,
    /// They must have finished this one before the next post. The members before `scanned` have.
    needed: u64,
    scanned: usize,
    /// The round and the start of each item in the data area, and the end of the last. These offsets
    /// do not wrap.
    items: VecDeque<(u64, u64)>,
    end: u64,
}

impl<Boards, const SLOTS: usize, const DATA: usize> Slots<Boards>
where
    Boards: Deref<Target = [Board<SLOTS, DATA>]>,
{
    pub(super) fn new(boards: Boards, own: usize) -> Self {
        let items = VecDeque::new();
        let (reserved, posted, finished, needed, scanned, end) = Default::default();
        Self {
            boards,
            own,
            round: 1,
            index: 0,
            reserved,
            posted,
            finished,
            needed,
            scanned,
            items,
            end,
        }
    }

    #[inline(always)]
    pub(super) fn round(&self) -> u64 {
        self.round
    }

    #[inline(always)]
    fn slot(&self, member: usize) -> &Slot {
        &self.boards[member].slots[self.index]
    }

    /// Finds room for this round's item, of at most half the data area, unless that is done. It is free once there is no
    /// [`laggard`](Self::laggard).
    #[inline(always)]
    pub(super) fn reserve(&mut self, len: usize) {
        if std::mem::replace(&mut self.reserved, self.round) == self.round {
            return;
        }
        (self.needed, self.scanned) = (self.round.saturating_sub(SLOTS as u64), 0);
        if len > INLINE {
            self.reserve_data(len.next_multiple_of(LINE) as u64);
        }
    }

    fn reserve_data(&mut self, len: u64) {
        let area = DATA as u64;
        assert!(len <= area / 2);
        let start = match self.end % area + len > area {
            true => self.end.next_multiple_of(area),
            false => self.end,
        };
        self.end = start + len;
        while let Some(&(round, old)) = self.items.front()
            && (old + area < self.end || round <= self.needed)
        {
            self.needed = self.needed.max(round);
            self.items.pop_front();
        }
        self.items.push_back((self.round, start));
    }

    /// A member that may still be reading what lies in the reserved room.
    #[inline(always)]
    pub(super) fn laggard(&mut self) -> Option<usize> {
        if self.finished >= self.needed { None } else { self.scan() }
    }

    /// The last round that a member has finished.
    pub(super) fn finished_by(&self, member: usize) -> u64 {
        // Acquire: pairs with the store in `end_round`, so the member's reads are over.
        self.boards[member].status.finished.load(Ordering::Acquire)
    }

    fn scan(&mut self) -> Option<usize> {
        let mut least = if self.scanned == 0 { self.round } else { self.needed };
        while self.scanned < self.boards.len() {
            let finished = self.finished_by(self.scanned);
            if finished < self.needed {
                return Some(self.scanned);
            }
            (least, self.scanned) = (least.min(finished), self.scanned + 1);
        }
        self.finished = least;
        None
    }

    /// Saves scans: this member has heard, directly or not, that all have begun `round`.
    #[inline(always)]
    pub(super) fn note_all_began(&mut self, round: u64) {
        self.finished = self.finished.max(round - 1);
    }

    /// Has `write` fill the reserved room, and returns that. It must be free, and `len` as reserved.
    #[inline(always)]
    pub(super) fn post(
        &mut self,
        len: usize,
        signature: u32,
        write: impl FnOnce(*mut [u8]),
    ) -> *const [u8] {
        let slot = self.slot(self.own);
        let offset = (len > INLINE)
            .then(|| ((self.end - len.next_multiple_of(LINE) as u64) % DATA as u64) as usize);
        let start = match offset {
            Some(offset) => self.boards[self.own].data.0.writing(offset, len),
            None => slot.inline.writing(0, len),
        };
        write(slice_from_raw_parts_mut(start, len));
        if let Some(offset) = offset {
            // SAFETY: the slot is aligned, and nobody reads it until its round is stored.
            unsafe { slot.inline.writing(0, size_of::<usize>()).cast::<usize>().write(offset) };
        }
        slot.len.store(len as u32, Ordering::Relaxed);
        slot.signature.store(signature, Ordering::Relaxed);
        // Release: pairs with the load in `item`.
        slot.round.store(self.round, Ordering::Release);
        self.posted = self.round;
        slice_from_raw_parts(start, len)
    }

    /// This member's item of this round, if it has posted one.
    #[inline(always)]
    pub(super) fn posted(&self) -> Option<*const [u8]> {
        (self.posted == self.round).then(|| self.item(self.own)?.bytes)?
    }

    /// A member's item of this round, once that is there.
    #[inline(always)]
    pub(super) fn item(&self, member: usize) -> Option<Item> {
        let slot = self.slot(member);
        // Acquire: pairs with the store in `post`.
        (slot.round.load(Ordering::Acquire) == self.round).then_some(())?;
        let len = slot.len.load(Ordering::Relaxed) as usize;
        let start = if len <= INLINE {
            Some(slot.inline.reading(0, len))
        } else {
            let offset = slot.inline.reading(0, size_of::<usize>()).cast::<usize>();
            // SAFETY: the slot is aligned. It is read once, and checked.
            let offset = unsafe { offset.read_volatile() };
            let fits = offset.is_multiple_of(LINE) && offset <= DATA && len <= DATA - offset;
            fits.then(|| self.boards[member].data.0.reading(offset, len))
        };
        let bytes = start.map(|start| slice_from_raw_parts(start, len));
        Some(Item { bytes, signature: slot.signature.load(Ordering::Relaxed) })
    }

    #[inline(always)]
    pub(super) fn end_round(&mut self) {
        // Release: pairs with the load in `finished_by`.
        self.boards[self.own].status.finished.store(self.round, Ordering::Release);
        self.round += 1;
        self.index = if self.index + 1 < SLOTS { self.index + 1 } else { 0 };
    }

    /// Asks `member` to wake this one when it has done more. Look again before sleeping.
    pub(super) fn sleep_until(&self, member: usize) {
        self.boards[member].status.sleepers.fetch_or(1 << (self.own % 64), Ordering::Relaxed);
        // Pairs with the fence in `take_sleepers`: that sees the bit, or this sees what it has done.
        fence(Ordering::SeqCst);
    }

    /// The members to wake, now that this one has posted or ended a round.
    #[inline]
    pub(super) fn take_sleepers(&self) -> impl Iterator<Item = usize> + use<Boards, SLOTS, DATA> {
        // Pairs with the fence in `sleep_until`.
        fence(Ordering::SeqCst);
        let sleepers = &self.boards[self.own].status.sleepers;
        let bits = match sleepers.load(Ordering::Relaxed) {
            0 => 0,
            _ => sleepers.swap(0, Ordering::Relaxed),
        };
        let members = if bits == 0 { 0 } else { self.boards.len() };
        (0..members).filter(move |member| bits >> (member % 64) & 1 != 0)
    }
}
