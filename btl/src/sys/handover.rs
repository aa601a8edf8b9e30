//! A lock that costs its owner no locked instruction, and a rare visitor a system call.
//!
//! Each side announces itself and then looks for the other. That needs a full fence on both sides;
//! `membarrier` lets the visitor run the owner's for it.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering, compiler_fence};
use std::thread;
use std::time::Duration;

use antidote::{Mutex, MutexGuard};
use rustix::thread::{MembarrierCommand, membarrier, membarrier_query};

/// Aligned so that two devices' owners never write the same pair of cache lines.
#[repr(C, align(128))]
pub(crate) struct Handover<T> {
    owner_inside: AtomicBool,
    /// Sends the owner through `turn`. Without `membarrier` it is always set.
    wanted: AtomicBool,
    owner_waiting: AtomicBool,
    /// Holds whether the owner's way in is unfenced.
    turn: Mutex<bool>,
    value: UnsafeCell<T>,
}

// SAFETY: like a mutex, it lets one thread at a time reach the value.
unsafe impl<T: Send> Sync for Handover<T> {}

impl<T> Handover<T> {
    pub(crate) fn new(value: T) -> Self {
        Self::with_bias(
            value,
            membarrier_query().contains_command(MembarrierCommand::PrivateExpedited),
        )
    }

    fn with_bias(value: T, biased: bool) -> Self {
        Self {
            owner_inside: AtomicBool::new(false),
            wanted: AtomicBool::new(!biased),
            owner_waiting: AtomicBool::new(false),
            turn: Mutex::new(biased),
            value: UnsafeCell::new(value),
        }
    }

    /// # Safety
    /// At most one guard from this method may exist at a time.
    #[inline(always)]
    pub(crate) unsafe fn enter(&self) -> Entered<'_, T> {
        self.owner_inside.store(true, Ordering::Relaxed);
        // Pairs with the `membarrier` in `visit`: it sees us inside, or we see it wanting in.
        compiler_fence(Ordering::SeqCst);
        // Acquire: pairs with the store in `Visit::drop`.
        if self.wanted.load(Ordering::Acquire) {
            self.wait_for_visitor();
        }
        Entered(self)
    }

    #[cold]
    fn wait_for_visitor(&self) {
        // Release: pairs with the load in `visit`, which may see this store and not the last exit's.
        self.owner_inside.store(false, Ordering::Release);
        self.owner_waiting.store(true, Ordering::Relaxed);
        let _turn = self.turn.lock();
        self.owner_waiting.store(false, Ordering::Relaxed);
        // Relaxed: unlocking `turn` publishes this to the next visitor.
        self.owner_inside.store(true, Ordering::Relaxed);
    }

    /// Waits for the owner's current call to end, and keeps it out until the guard is dropped.
    pub(crate) fn visit(&self) -> Visit<'_, T> {
        // The mutex is not fair: one visit after another would keep a sleeping owner out for ever.
        wait_while(|| self.owner_waiting.load(Ordering::Relaxed));
        let mut biased = self.turn.lock();
        self.wanted.store(true, Ordering::SeqCst);
        if *biased && !fence_every_thread() {
            // A seccomp filter has come in the way. From now on the owner takes the mutex, and an
            // entry that is under way has long reached memory after this.
            *biased = false;
            thread::sleep(Duration::from_millis(50));
        }
        // Acquire: pairs with the store in `Entered::drop`.
        wait_while(|| self.owner_inside.load(Ordering::Acquire));
        Visit { handover: self, biased }
    }
}

fn wait_while(owner_is_busy: impl Fn() -> bool) {
    for attempt in (0u32..).take_while(|_| owner_is_busy()) {
        match attempt {
            0..64 => std::hint::spin_loop(),
            // The owner may need this very core.
            _ => thread::sleep(Duration::from_micros(10)),
        }
    }
}

/// The first time takes milliseconds in a threaded process, so it is worth doing ahead of need. It
/// holds no lock meanwhile, since a forked child would find that held for ever.
pub(crate) fn register_for_fences() -> bool {
    membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
}

fn fence_every_thread() -> bool {
    let fence = || membarrier(MembarrierCommand::PrivateExpedited).is_ok();
    fence() || (register_for_fences() && fence())
}

/// The owner's access.
pub(crate) struct Entered<'a, T>(&'a Handover<T>);

impl<T> Drop for Entered<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // Release: pairs with the load in `visit`.
        self.0.owner_inside.store(false, Ordering::Release);
    }
}

/// The visitor's access.
pub(crate) struct Visit<'a, T> {
    handover: &'a Handover<T>,
    biased: MutexGuard<'a, bool>,
}

impl<T> Visit<'_, T> {
    pub(crate) fn owner_is_waiting(&self) -> bool {
        self.handover.owner_waiting.load(Ordering::Relaxed)
    }
}

impl<T> Drop for Visit<'_, T> {
    fn drop(&mut self) {
        // Release: pairs with the load in `enter`.
        self.handover.wanted.store(!*self.biased, Ordering::Release);
    }
}

macro_rules! guards_the_value {
    ($guard:ident, $handover:tt) => {
        impl<T> Deref for $guard<'_, T> {
            type Target = T;

            #[inline(always)]
            fn deref(&self) -> &T {
                // SAFETY: no other guard exists while this one does.
                unsafe { &*self.$handover.value.get() }
            }
        }

        impl<T> DerefMut for $guard<'_, T> {
            #[inline(always)]
            fn deref_mut(&mut self) -> &mut T {
                // SAFETY: as above.
                unsafe { &mut *self.$handover.value.get() }
            }
        }
    };
}

guards_the_value!(Entered, 0);
guards_the_value!(Visit, handover);

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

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
