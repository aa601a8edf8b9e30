//! Keeps a target from reading its memory once the initiator has finished a pipelined get by itself.
//!
//! The target's program may hear of the get's end by another way than the ring, and free the memory,
//! before the target has read the stop message. So that message is announced in shared memory too.

use std::sync::atomic::{AtomicU32, Ordering};

const COPYING: u32 = 1;
const STOP: u32 = 2;

/// Counts the stop messages that are on their way, and says whether the target is copying a piece. It is
/// one word, so either the target sees a stop or the initiator sees the copy.
#[derive(Default)]
pub(crate) struct Stops(AtomicU32);

impl Stops {
    /// The initiator's, before it sends a stop message. The get is over once the target is not copying.
    pub(crate) fn announce(&self) {
        self.0.fetch_add(STOP, Ordering::Relaxed);
    }

    pub(crate) fn is_copying(&self) -> bool {
        // Acquire: pairs with `end_copy`, so the target's reads are over.
        self.0.load(Ordering::Acquire) & COPYING != 0
    }

    /// The target's, for each stop message that it has acted on.
    pub(crate) fn acknowledge(&self) {
        _ = self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |it| it.checked_sub(STOP));
    }

    /// False if the target must first read a stop message.
    pub(crate) fn begin_copy(&self) -> bool {
        // Acquire: keeps the copy after it. It has no partner.
        self.0.compare_exchange(0, COPYING, Ordering::Acquire, Ordering::Relaxed).is_ok()
    }

    pub(crate) fn end_copy(&self) {
        // Release: pairs with the load in `is_copying`.
        self.0.fetch_and(!COPYING, Ordering::Release);
    }

    /// For the next pair of devices.
    pub(super) fn reset(&self) {
        self.0.store(0, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_under_way_is_seen_and_none_begins_until_each_stop_is_read() {
        let stops = Stops::default();
        assert!(stops.begin_copy());
        (0..2).for_each(|_| stops.announce());
        assert!(stops.is_copying());
        stops.end_copy();
        for _ in 0..2 {
            assert!(!stops.begin_copy() && !stops.is_copying());
            stops.acknowledge();
        }
        stops.acknowledge();
        assert!(stops.begin_copy(), "a stray stop message counted");
    }
}
