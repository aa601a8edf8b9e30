//! Tells Open MPI that a request is complete. Its own function for that is inline.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, Ordering};

use crate::object::{self, uses_threads};
use crate::opal::*;

/// A request's state is one of these, or the address of whoever waits for it.
pub(super) const PENDING: *mut c_void = ptr::null_mut();
pub(super) const COMPLETED: *mut c_void = ptr::without_provenance_mut(1);

#[inline(always)]
unsafe fn state<'a>(request: *mut ompi_request_t) -> &'a AtomicPtr<c_void> {
    // SAFETY: the request is live, and with threads Open MPI changes this atomically.
    unsafe { AtomicPtr::from_ptr(&raw mut (*request).req_complete) }
}

/// # Safety
/// `request` must be live.
#[inline(always)]
pub(super) unsafe fn is_complete(request: *mut ompi_request_t) -> bool {
    // SAFETY: the caller's promise. Acquire: pairs with the swap in `signal`.
    unsafe { state(request) }.load(Ordering::Acquire) == COMPLETED
}

/// Runs the request's callback, which may start it again or free it, and wakes whoever waits.
///
/// # Safety
/// `request` must be pending, have its status and outlast the call. No lane may be locked.
#[inline(always)]
pub(super) unsafe fn signal(request: *mut ompi_request_t) {
    // SAFETY: the caller's promise. A waiter stays until it has been counted down and signalled.
    unsafe {
        if let Some(callback) = (*request).req_complete_cb {
            (*request).req_complete_cb = None;
            if callback(request) != 0 {
                return;
            }
        }
        let (state, error) = (state(request), (*request).req_status.MPI_ERROR);
        let waiter = if uses_threads() {
            // AcqRel: pairs with the waiter's exchange, and with its load and that in `is_complete`.
            state.swap(COMPLETED, Ordering::AcqRel)
        } else {
            let waiter = state.load(Ordering::Relaxed);
            state.store(COMPLETED, Ordering::Relaxed);
            waiter
        };
        if waiter != PENDING && waiter != COMPLETED {
            count_down(waiter.cast(), error);
        }
    }
}

/// An error ends the wait, however many requests are left.
#[inline(always)]
unsafe fn count_down(waiter: *mut ompi_wait_sync_t, error: c_int) {
    // SAFETY: the waiter is live until `signaling` is cleared, or without threads until we return.
    unsafe {
        let count = AtomicI32::from_ptr((&raw mut (*waiter).count).cast());
        if error != OPAL_SUCCESS {
            (*waiter).status = OPAL_ERROR;
            // Release: pairs with the waiter's load, so it sees the status.
            count.store(0, Ordering::Release);
        } else if object::add(count, -1) != 0 {
            return;
        }
        if uses_threads() {
            let lock = (&raw mut (*waiter).lock).cast();
            libc::pthread_mutex_lock(lock);
            libc::pthread_cond_signal((&raw mut (*waiter).condition).cast());
            libc::pthread_mutex_unlock(lock);
            // Release: pairs with the waiter's load, after which it is gone.
            AtomicBool::from_ptr(&raw mut (*waiter).signaling).store(false, Ordering::Release);
        }
    }
}
