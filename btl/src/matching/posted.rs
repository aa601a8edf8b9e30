//! The posted queue: receives that wait for their messages.
//!
//! Most programs receive in about the order in which they posted, so the oldest is looked at first.
//! Once that fails among many, and until none is left, each is filed under its pattern. At most four
//! patterns accept an envelope, so the receive for a message is then the oldest of four fronts.

use super::Receive;
use super::pattern::{Packed, SHAPES};
use super::queues::{FEW, Index, Queue};
use super::table::{Id, Slot, Table};
use crate::Peer;

struct Entry {
    pattern: Packed,
    peer: Option<Peer>,
    /// How many were posted before it.
    order: u64,
    receive: Receive,
}

#[derive(Default)]
pub(super) struct Posted {
    entries: Table<Entry>,
    by_age: Queue,
    is_filed: bool,
    by_pattern: Index,
    /// How many are filed of each shape, so that unused shapes cost nothing.
    shapes: [usize; SHAPES],
    next_order: u64,
}

impl Posted {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.by_age.len() == 0
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, pattern: Packed, peer: Option<Peer>, receive: Receive) -> Id {
        let id = self.entries.insert(Entry { pattern, peer, order: self.next_order, receive });
        self.by_age.push(id.slot());
        self.next_order += 1;
        if self.is_filed {
            self.file(id.slot());
        }
        id
    }

    /// The oldest receive that accepts the envelope `exact`.
    #[inline(always)]
    pub(super) fn find(&mut self, exact: Packed) -> Option<Slot> {
        let oldest = self.by_age.front()?;
        if self.entries[oldest].pattern.accepts(exact) { Some(oldest) } else { self.search(exact) }
    }

    #[inline(always)]
    pub(super) fn get(&self, slot: Slot) -> &Receive {
        &self.entries[slot].receive
    }

    #[inline(never)]
    fn search(&mut self, exact: Packed) -> Option<Slot> {
        if !self.is_filed {
            if self.by_age.len() <= FEW {
                return self.by_age.iter().find(|&it| self.entries[it].pattern.accepts(exact));
            }
            self.is_filed = true;
            for slot in self.by_age.iter() {
                let pattern = self.entries[slot].pattern;
                self.by_pattern.push(pattern, slot);
                self.shapes[pattern.shape()] += 1;
            }
        }
        let mut oldest = None;
        for shape in (0..SHAPES).filter(|&shape| self.shapes[shape] > 0) {
            if let Some(front) = exact.widened(shape).and_then(|it| self.by_pattern.front(it))
                && oldest.is_none_or(|it| self.entries[front].order < self.entries[it].order)
            {
                oldest = Some(front);
            }
        }
        oldest
    }

    #[inline(never)]
    fn file(&mut self, slot: Slot) {
        let pattern = self.entries[slot].pattern;
        self.by_pattern.push(pattern, slot);
        self.shapes[pattern.shape()] += 1;
    }

    #[inline(always)]
    pub(super) fn take(&mut self, slot: Slot) -> Receive {
        self.by_age.remove(slot);
        if self.is_filed {
            self.unfile(slot);
        }
        self.entries.remove(slot).receive
    }

    #[inline(never)]
    fn unfile(&mut self, slot: Slot) {
        let pattern = self.entries[slot].pattern;
        self.by_pattern.remove(pattern, slot);
        self.shapes[pattern.shape()] -= 1;
        self.is_filed = !self.is_empty();
    }

    pub(super) fn entry(&self, id: Id) -> Option<(Packed, &Receive)> {
        self.entries.get(id).map(|entry| (entry.pattern, &entry.receive))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Packed, &Receive)> {
        self.by_age.iter().map(|slot| (self.entries[slot].pattern, &self.entries[slot].receive))
    }

    /// Nothing if it has left already.
    pub(super) fn remove(&mut self, id: Id) -> Option<Receive> {
        self.entries.get(id).is_some().then(|| self.take(id.slot()))
    }

    pub(super) fn remove_those_from(&mut self, peer: Peer) -> Vec<Receive> {
        let its =
            Vec::from_iter(self.by_age.iter().filter(|&it| self.entries[it].peer == Some(peer)));
        its.into_iter().map(|slot| self.take(slot)).collect()
    }
}
