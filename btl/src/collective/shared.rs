//! A group's slots on this host, as its calls use them.

use super::bytes::Bytes;
use super::call::Signature;
use super::messages::Messages;
use super::sharing::Boards;
use super::slots::Slots;
use crate::sys::{self, Distance};

/// From this length, streaming stores pay for a far reader.
const STREAMED_FROM: usize = 4 << 10;

pub(super) struct Shared {
    pub(super) slots: Slots<Boards>,
    /// The members' ranks, ascending.
    pub(super) ranks: Vec<u32>,
    /// A member that is likely to be far if any is, its distance, and its round when that was timed.
    witness: (usize, Distance, u64),
}

/// The room for an item, while it is being written.
#[derive(Clone, Copy)]
pub(super) struct Room {
    bytes: Bytes,
    is_streamed: bool,
}

impl Room {
    #[inline(always)]
    pub(super) fn write(self, offset: usize, from: Bytes) {
        let to = self.bytes.part(offset..offset + from.len());
        if self.is_streamed { to.stream_from(from) } else { to.copy_from(from) }
    }
}

impl Shared {
    pub(super) fn new(boards: Boards, ranks: Vec<u32>, own: usize) -> Self {
        let witness = ((own + ranks.len() / 2) % ranks.len(), Distance::default(), 0);
        Self { slots: Slots::new(boards, own), ranks, witness }
    }

    #[inline(always)]
    pub(super) fn member(&self, rank: u32) -> Option<usize> {
        let is_at_own_index = self.ranks.get(rank as usize) == Some(&rank);
        if is_at_own_index { Some(rank as usize) } else { self.ranks.binary_search(&rank).ok() }
    }

    /// Posts an item in the room that has been reserved for it, and is free.
    #[inline(always)]
    pub(super) fn post(
        &mut self,
        len: usize,
        signature: Signature,
        write: impl FnOnce(Room),
    ) -> Bytes {
        let is_streamed = len >= STREAMED_FROM && self.gains_from_streaming();
        self.slots
            .post(len, signature.0, |room| write(Room { bytes: room.into(), is_streamed }))
            .into()
    }

    /// A fast string move, like a streaming store, does not fetch the lines that it fills.
    fn gains_from_streaming(&mut self) -> bool {
        let (member, distance, seen) = &mut self.witness;
        sys::has_slow_string_moves() && {
            distance.measure(|| {
                let finished = self.slots.finished_by(*member);
                std::mem::replace(seen, finished) != finished
            });
            !distance.is_near()
        }
    }

    #[inline]
    pub(super) fn wake_sleepers(&self, messages: &dyn Messages) {
        self.slots.take_sleepers().for_each(|member| messages.wake(self.ranks[member]));
    }
}
