//! A lock that costs nothing unless the program asked for `MPI_THREAD_MULTIPLE`.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering};

use crate::object::uses_threads;

#[repr(align(128))]
pub(crate) struct Lock<T> {
    held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: it is a real lock if threads are on, and `new`'s caller promises turn-taking otherwise.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    /// # Safety
    /// Unless Open MPI uses threads, at most one guard may be asked for at a time.
    pub(crate) unsafe fn new(value: T) -> Self {
        Self { held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub(crate) fn try_lock(&self) -> Option<Guard<'_, T>> {
        // Acquire: pairs with the store in `Guard::drop`.
        let taken = uses_threads() && self.held.swap(true, Ordering::Acquire);
        if taken { None } else { Some(Guard(self)) }
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    #[cold]
    fn lock_contended(&self) -> Guard<'_, T> {
        loop {
            for _ in 0..128 {
                if !self.held.load(Ordering::Relaxed)
                    && let Some(guard) = self.try_lock()
                {
                    return guard;
                }
                std::hint::spin_loop();
            }
            std::thread::yield_now();
        }
    }
}

pub(crate) struct Guard<'a, T>(&'a Lock<T>);

impl<'a, T> Guard<'a, T> {
    #[inline(always)]
    pub(crate) fn lock_of(guard: &Self) -> &'a Lock<T> {
        guard.0
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // Release: pairs with the swap in `try_lock`.
        self.0.held.store(false, Ordering::Release);
    }
}
