//! Queues of a table's slots, which any slot can leave in constant time.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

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

    #[inline(always)]
    fn iter(&self, ends: Link) -> impl Iterator<Item = Slot> {
        let mut next = ends.next;
        std::iter::from_fn(move || {
            let link = self.0.get(next as usize)?;
            Some(std::mem::replace(&mut next, link.next))
        })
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
        self.links.iter(self.ends)
    }
}

/// A queue for each pattern. Patterns with the same hash share one, which is rare, since there are twice
/// as many queues as slots. So an entry comes and goes with no search.
#[derive(Default)]
pub(super) struct Index {
    links: Links,
    /// By slot.
    patterns: Vec<Packed>,
    /// By hash. Their number is a power of two.
    ends: Vec<Link>,
    hasher: RandomState,
}

impl Index {
    #[inline(always)]
    fn bucket(&self, pattern: Packed) -> usize {
        self.hasher.hash_one(pattern.to_bits()) as usize & self.ends.len().wrapping_sub(1)
    }

    #[inline(always)]
    pub(super) fn push(&mut self, pattern: Packed, slot: Slot) {
        if slot as usize >= self.patterns.len() {
            self.grow(slot);
        }
        self.patterns[slot as usize] = pattern;
        let bucket = self.bucket(pattern);
        self.links.push(&mut self.ends[bucket], slot);
    }

    /// Each queue is divided in its own order, so each pattern's stays as it was.
    #[cold]
    fn grow(&mut self, slot: Slot) {
        let filed = Vec::from_iter(self.ends.iter().flat_map(|ends| self.links.iter(*ends)));
        let slots = (slot as usize + 1).next_power_of_two();
        self.patterns.resize(slots, Packed::default());
        self.ends = vec![Link::default(); 2 * slots];
        filed.into_iter().for_each(|slot| self.push(self.patterns[slot as usize], slot));
    }

    /// `slot` must be in the pattern's queue.
    #[inline(always)]
    pub(super) fn remove(&mut self, pattern: Packed, slot: Slot) {
        let bucket = self.bucket(pattern);
        self.links.remove(&mut self.ends[bucket], slot);
    }

    #[inline(always)]
    pub(super) fn front(&self, pattern: Packed) -> Option<Slot> {
        let ends = *self.ends.get(self.bucket(pattern))?;
        self.links.iter(ends).find(|&slot| self.patterns[slot as usize] == pattern)
    }
}
