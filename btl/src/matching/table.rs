//! Entries in slots that are used again.
//!
//! `slotmap` would do, but its insertion is a call that copies the entry twice, which is a tenth of
//! the time of a short message.

use std::ops::{Index, IndexMut};

/// A place in a [`Table`]. It names an entry only while that is there.
pub(super) type Slot = u32;

/// Names an entry for good: its slot, and how many the slot has held before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Id(u64);

impl Id {
    #[inline(always)]
    pub(crate) fn to_bits(self) -> u64 {
        self.0
    }

    #[inline(always)]
    pub(crate) fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    #[inline(always)]
    pub(super) fn slot(self) -> Slot {
        self.0 as Slot
    }
}

pub(super) struct Table<T> {
    /// Each with the id of its present entry, or of its next.
    slots: Vec<(Id, Option<T>)>,
    free: Vec<Slot>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), free: Vec::new() }
    }
}

impl<T> Table<T> {
    #[inline(always)]
    pub(super) fn insert(&mut self, entry: T) -> Id {
        let slot = self.free.pop().unwrap_or_else(|| self.grow());
        let (id, place) = &mut self.slots[slot as usize];
        // A free slot has nothing to drop.
        std::mem::forget(place.replace(entry));
        *id
    }

    #[cold]
    fn grow(&mut self) -> Slot {
        let slot = Slot::try_from(self.slots.len()).expect("fewer entries than memory can hold");
        self.slots.push((Id(slot.into()), None));
        slot
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, slot: Slot) -> T {
        self.free.push(slot);
        let (id, place) = &mut self.slots[slot as usize];
        id.0 = id.0.wrapping_add(1 << Slot::BITS);
        place.take().expect("an entry is removed once")
    }

    #[inline(always)]
    pub(super) fn get(&self, id: Id) -> Option<&T> {
        self.slots.get(id.slot() as usize).filter(|(its, _)| *its == id)?.1.as_ref()
    }

    #[inline(always)]
    pub(super) fn id_of(&self, slot: Slot) -> Id {
        self.slots[slot as usize].0
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Id, &T)> {
        self.slots.iter().filter_map(|(id, entry)| Some((*id, entry.as_ref()?)))
    }
}

impl<T> Index<Slot> for Table<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, slot: Slot) -> &T {
        self.slots[slot as usize].1.as_ref().expect("the slot is in use")
    }
}

impl<T> IndexMut<Slot> for Table<T> {
    #[inline(always)]
    fn index_mut(&mut self, slot: Slot) -> &mut T {
        self.slots[slot as usize].1.as_mut().expect("the slot is in use")
    }
}
