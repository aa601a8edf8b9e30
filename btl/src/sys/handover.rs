//! A lock that costs its owner no locked instruction, and a rare visitor a system call.
//!
//! Each side announces itself and then looks for the other. That needs a full fence on both sides;
//! `membarrier` lets the visitor run the owner's for it.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};

pub(crate) use super::sync::register_for_fences;
use super::sync::{self, AtomicBool, Mutex, MutexGuard, Ordering, wait_while};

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
        Self::with_bias(value, sync::has_heavy_fence())
    }

    pub(super) fn with_bias(value: T, biased: bool) -> Self {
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
        // Pairs with the heavy fence in `visit`: it sees us inside, or we see it wanting in.
        sync::light_fence();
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
        if *biased && !sync::heavy_fence() {
            // A seccomp filter has come in the way. From now on the owner takes the mutex.
            *biased = false;
            sync::outwait_stores();
        }
        // Acquire: pairs with the store in `Entered::drop`.
        wait_while(|| self.owner_inside.load(Ordering::Acquire));
        Visit { handover: self, biased }
    }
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
