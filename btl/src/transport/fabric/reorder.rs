//! Puts a link's frames back in order, since providers complete receives in any.

use std::collections::HashMap;
use std::mem;

/// No sender can have this many frames in flight.
const MOST_EARLY: u32 = 1 << 16;

#[derive(Default)]
pub(super) struct Reorder {
    /// The sequence number that is due.
    next: u32,
    /// Frames that have overtaken it, by sequence number.
    early: HashMap<u32, Vec<u8>>,
    gap: Gap,
}

/// What the last heartbeat saw of a missing frame.
#[derive(Default)]
struct Gap {
    missing: u32,
    later: usize,
    heartbeats: u32,
}

impl Reorder {
    pub(super) fn awaited(&self) -> u32 {
        self.next
    }

    /// Whether this is the frame that is due. If so, the next one now is.
    pub(super) fn admit(&mut self, sequence: u32) -> bool {
        let is_due = sequence == self.next;
        self.next = self.next.wrapping_add(is_due.into());
        is_due
    }

    /// Keeps a frame for its turn, unless its number is impossible.
    pub(super) fn hold(&mut self, sequence: u32, frame: &[u8]) {
        if sequence.wrapping_sub(self.next) < MOST_EARLY {
            self.early.insert(sequence, frame.to_vec());
        }
    }

    /// The held frame whose turn has come.
    pub(super) fn pop(&mut self) -> Option<Vec<u8>> {
        let frame = (!self.early.is_empty()).then(|| self.early.remove(&self.next))??;
        self.next = self.next.wrapping_add(1);
        Some(frame)
    }

    /// Counts a heartbeat if more frames have overtaken a missing one since the last, and returns the
    /// count. Others do not count, since a stopped peer's last frame may be half sent.
    pub(super) fn count_gap(&mut self) -> Option<u32> {
        let (missing, later) = (self.next, self.early.len());
        if later == 0 || self.gap.missing != missing {
            self.gap = Gap { missing, ..Gap::default() };
            return None;
        }
        (mem::replace(&mut self.gap.later, later) != later).then(|| {
            self.gap.heartbeats += 1;
            self.gap.heartbeats
        })
    }
}
