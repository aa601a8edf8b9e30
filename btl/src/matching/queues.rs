//! Queues of a slot map's keys, which any key can leave in constant time.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use slotmap::{Key, SecondaryMap};

use super::Pattern;

/// A key's neighbours, or a queue's last and first. The null key stands for none.
#[derive(Clone, Copy, Default)]
struct Link<K> {
    previous: K,
    next: K,
}

/// The links of any number of queues. A key is in at most one of them.
#[derive(Default)]
struct Links<K: Key>(SecondaryMap<K, Link<K>>);

impl<K: Key> Links<K> {
    #[inline]
    fn push(&mut self, ends: &mut Link<K>, key: K) {
        self.0.insert(key, Link { previous: ends.previous, next: K::null() });
        self.0.get_mut(ends.previous).unwrap_or(ends).next = key;
        ends.previous = key;
    }

    /// Does nothing if `key` is in no queue.
    #[inline]
    fn remove(&mut self, ends: &mut Link<K>, key: K) {
        if let Some(Link { previous, next }) = self.0.remove(key) {
            self.0.get_mut(previous).unwrap_or(ends).next = next;
            self.0.get_mut(next).unwrap_or(ends).previous = previous;
        }
    }
}

#[derive(Default)]
pub(super) struct Queue<K: Key> {
    links: Links<K>,
    ends: Link<K>,
}

impl<K: Key> Queue<K> {
    #[inline]
    pub(super) fn push(&mut self, key: K) {
        self.links.push(&mut self.ends, key);
    }

    #[inline]
    pub(super) fn remove(&mut self, key: K) {
        self.links.remove(&mut self.ends, key);
    }

    #[inline]
    pub(super) fn contains(&self, key: K) -> bool {
        self.links.0.contains_key(key)
    }

    #[inline]
    pub(super) fn front(&self) -> Option<K> {
        Some(self.ends.next).filter(|key| !key.is_null())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = K> {
        let next = |&key: &K| Some(self.links.0[key].next).filter(|next| !next.is_null());
        std::iter::successors(self.front(), next)
    }
}

/// A queue for each pattern.
#[derive(Default)]
pub(super) struct Index<K: Key> {
    links: Links<K>,
    /// Of those that are not empty.
    ends: HashMap<Pattern, Link<K>>,
}

impl<K: Key> Index<K> {
    #[inline]
    pub(super) fn push(&mut self, pattern: Pattern, key: K) {
        self.links.push(self.ends.entry(pattern).or_default(), key);
    }

    #[inline]
    pub(super) fn remove(&mut self, pattern: Pattern, key: K) {
        if let Entry::Occupied(mut ends) = self.ends.entry(pattern) {
            self.links.remove(ends.get_mut(), key);
            if ends.get().next.is_null() {
                ends.remove();
            }
        }
    }

    #[inline]
    pub(super) fn front(&self, pattern: Pattern) -> Option<K> {
        self.ends.get(&pattern).map(|ends| ends.next)
    }
}
