//! What the lock-free code is built from. The loom tests supply their own version of this module.

use std::cell::UnsafeCell;
use std::sync::atomic::compiler_fence;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering, fence};
use std::time::Duration;
use std::{hint, thread};

pub(crate) use antidote::{Mutex, MutexGuard};
use rustix::thread::{MembarrierCommand, membarrier, membarrier_query};

/// Costs no instruction, and acts as a full fence towards a [`heavy_fence`] alone.
#[inline(always)]
pub(crate) fn light_fence() {
    compiler_fence(Ordering::SeqCst);
}

pub(crate) fn has_heavy_fence() -> bool {
    membarrier_query().contains_command(MembarrierCommand::PrivateExpedited)
}

/// Has the kernel run a full fence on every thread of this process. False if it refuses.
pub(crate) fn heavy_fence() -> bool {
    let fence = || membarrier(MembarrierCommand::PrivateExpedited).is_ok();
    fence() || (register_for_fences() && fence())
}

/// The first time takes milliseconds in a threaded process, so it is worth doing ahead of need. It
/// holds no lock meanwhile, since a forked child would find that held for ever.
pub(crate) fn register_for_fences() -> bool {
    membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
}

/// Replaces a [`heavy_fence`] that was refused. Every earlier store has long reached memory after it.
pub(crate) fn outwait_stores() {
    thread::sleep(Duration::from_millis(50));
}

pub(crate) fn wait_while(is_busy: impl Fn() -> bool) {
    for attempt in (0u32..).take_while(|_| is_busy()) {
        match attempt {
            0..64 => hint::spin_loop(),
            // The other thread may need this very core.
            _ => thread::sleep(Duration::from_micros(10)),
        }
    }
}

/// Plain bytes in shared memory. Some atomic nearby says whose turn it is to touch them.
#[repr(transparent)]
pub(crate) struct Bytes<const N: usize>(UnsafeCell<[u8; N]>);

// SAFETY: only raw pointers come out, and whoever uses one answers for the turn-taking.
unsafe impl<const N: usize> Sync for Bytes<N> {}

impl<const N: usize> Bytes<N> {
    /// Where to write `len` bytes at `offset`.
    #[inline]
    pub(crate) fn writing(&self, offset: usize, len: usize) -> *mut u8 {
        debug_assert!(offset + len <= N);
        self.0.get().cast::<u8>().wrapping_add(offset)
    }

    /// Where to read `len` bytes at `offset`.
    #[inline]
    pub(crate) fn reading(&self, offset: usize, len: usize) -> *const u8 {
        self.writing(offset, len)
    }
}

/// The hand-over lock on the real fences. In its own file, loom's build would run these too.
#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;
    use crate::sys::handover::Handover;

    #[test]
    fn no_update_is_lost_between_owner_and_visitor() {
        const VISITS: u64 = 3000;
        for biased in [true, false] {
            let count = Handover::with_bias(0u64, biased);
            let entries = thread::scope(|scope| {
                let visitor = scope.spawn(|| {
                    for _ in 0..VISITS {
                        let mut count = count.visit();
                        *count = black_box(*count) + 1;
                    }
                });
                let mut entries = 0;
                while !visitor.is_finished() {
                    // SAFETY: only this thread enters.
                    let mut count = unsafe { count.enter() };
                    *count = black_box(*count) + 1;
                    entries += 1;
                }
                entries
            });
            assert_eq!(*count.visit(), entries + VISITS);
        }
    }

    #[test]
    fn a_waiting_owner_gets_in_before_the_next_visit() {
        for biased in [true, false].repeat(50) {
            let has_entered = Handover::with_bias(false, biased);
            thread::scope(|scope| {
                let visit = has_entered.visit();
                // SAFETY: only this thread enters.
                scope.spawn(|| *unsafe { has_entered.enter() } = true);
                wait_while(|| !visit.owner_is_waiting());
                drop(visit);
                assert!(*has_entered.visit());
            });
        }
    }
}
