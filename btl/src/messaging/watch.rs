//! How the service thread learns that a device has unfinished business, and that its owner has
//! stopped seeing to it. In a steady state the owner makes no system call for this.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use crate::sys::Doorbell;

/// The service thread is not looking.
const OFF: u8 = 0;
/// Nothing has been left unfinished for a whole tick.
const LINGERING: u8 = 1;
/// Nothing is unfinished.
const SETTLED: u8 = 2;
/// Something is unfinished, and the owner has not worked on it since the last tick.
const STALE: u8 = 3;
/// Something is unfinished, and the owner is working on it.
const FRESH: u8 = 4;

/// All accesses are relaxed: the one word orders itself, and the handover orders the rest.
#[repr(align(128))]
pub(crate) struct Watch {
    phase: AtomicU8,
    service: Arc<Doorbell>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Unwatched,
    Attended,
    Neglected,
}

impl Watch {
    pub(crate) fn new(service: Arc<Doorbell>) -> Self {
        Self { phase: AtomicU8::new(OFF), service }
    }

    /// The owner has left something unfinished just now.
    #[inline]
    pub(crate) fn unfinished(&self) {
        if self.phase.load(Ordering::Relaxed) != FRESH
            && self.phase.swap(FRESH, Ordering::Relaxed) == OFF
        {
            self.service.ring();
        }
    }

    /// The owner has made work for a transport, and has not polled it. Sending for ever must not
    /// keep the service thread away.
    pub(crate) fn unpolled(&self) {
        if self.phase.load(Ordering::Relaxed) < STALE {
            self.unfinished();
        }
    }

    /// The owner has nothing unfinished.
    #[inline]
    pub(crate) fn settled(&self) {
        if self.phase.load(Ordering::Relaxed) >= STALE {
            self.phase.store(SETTLED, Ordering::Relaxed);
        }
    }

    /// The service thread, during a visit, says how it leaves the device.
    pub(crate) fn visited(&self, unfinished: bool) {
        self.phase.store(if unfinished { STALE } else { OFF }, Ordering::Relaxed);
    }

    pub(crate) fn is_on(&self) -> bool {
        self.phase.load(Ordering::Relaxed) != OFF
    }

    /// The service thread's periodic look.
    pub(crate) fn tick(&self) -> Verdict {
        let age = |phase| matches!(phase, LINGERING | SETTLED | FRESH).then(|| phase - 1);
        match self.phase.fetch_update(Ordering::Relaxed, Ordering::Relaxed, age) {
            Ok(LINGERING) | Err(OFF) => Verdict::Unwatched,
            Ok(_) => Verdict::Attended,
            Err(_) => Verdict::Neglected,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn business_is_neglected_after_a_whole_tick_and_forgotten_once_settled() {
        let watch = Watch::new(Arc::new(Doorbell::new().unwrap()));
        assert_eq!(watch.tick(), Verdict::Unwatched);
        watch.unfinished();
        assert_eq!([watch.tick(), watch.tick()], [Verdict::Attended, Verdict::Neglected]);
        watch.unfinished();
        assert_eq!(watch.tick(), Verdict::Attended);
        watch.settled();
        assert_eq!([watch.tick(), watch.tick()], [Verdict::Attended, Verdict::Unwatched]);
        assert!(!watch.is_on());
    }
}
