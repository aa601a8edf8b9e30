//! Queues of a table's slots, which any slot can leave in constant time.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::pattern::Packed;
use super::table::Slot;

/// So many entries are looked at in turn. More are worth an [`Index`].
pub(super) const FEW: usize = 4;

/// It lies beyond every table.
const NONE: Slot = Slot::MAX;

/// A slot's neighbours, or a queue's last and first.
#[derive(Clone, Copy)]
struct Link {
    previous: Slot,
    next: Slot,
}

impl Default for Link {
    fn default() -> Self {
        Self { previous: NONE, next: NONE }
    }
}

/// The links of any number of queues. A slot is in at most one of them.
#[derive(Default)]
struct Links(Vec<Link>);

impl Links {
    #[inline(always)]
    fn push(&mut self, ends: &mut Link, slot: Slot) {
        if slot as usize >= self.0.len() {
            self.grow(slot);
        }
        self.0[slot as usize] = Link { previous: ends.previous, next: NONE };
        self.0.get_mut(ends.previous as usize).unwrap_or(ends).next = slot;
        ends.previous = slot;
    }

    #[cold]
    fn grow(&mut self, slot: Slot) {
        self.0.resize(slot as usize + 1, Link::default());
    }

    /// `slot` must be in that queue.
    #[inline(always)]
    fn remove(&mut self, ends: &mut Link, slot: Slot) {
        let Link { previous, next } = self.0[slot as usize];
        self.0.get_mut(previous as usize).unwrap_or(ends).next = next;
        self.0.get_mut(next as usize).unwrap_or(ends).previous = previous;
    }
}

#[derive(Default)]
pub(super) struct Queue {
    links: Links,
    ends: Link,
    len: usize,
}

impl Queue {
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(super) fn push(&mut self, slot: Slot) {
        self.links.push(&mut self.ends, slot);
        self.len += 1;
    }

    /// `slot` must be in it.
    #[inline(always)]
    pub(super) fn remove(&mut self, slot: Slot) {
        self.links.remove(&mut self.ends, slot);
        self.len -= 1;
    }

    #[inline(always)]
    pub(super) fn front(&self) -> Option<Slot> {
        Some(self.ends.next).filter(|&slot| slot != NONE)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Slot> {
        let next = |&slot: &Slot| Some(self.links.0[slot as usize].next).filter(|&it| it != NONE);
        std::iter::successors(self.front(), next)
    }
}

/// A queue for each pattern.
#[derive(Default)]
pub(super) struct Index {
    links: Links,
    /// Of those that are not empty.
    ends: HashMap<Packed, Link>,
}

impl Index {
    #[inline(always)]
    pub(super) fn push(&mut self, pattern: Packed, slot: Slot) {
        self.links.push(self.ends.entry(pattern).or_default(), slot);
    }

    /// `slot` must be in the pattern's queue.
    #[inline(always)]
    pub(super) fn remove(&mut self, pattern: Packed, slot: Slot) {
        if let Entry::Occupied(mut ends) = self.ends.entry(pattern) {
            self.links.remove(ends.get_mut(), slot);
            if ends.get().next == NONE {
                ends.remove();
            }
        }
    }

    #[inline(always)]
    pub(super) fn front(&self, pattern: Packed) -> Option<Slot> {
        self.ends.get(&pattern).map(|ends| ends.next)
    }
}
