//! Open MPI's counted objects, whose own functions are macros.

use std::sync::atomic::{AtomicI32, Ordering};

use crate::opal::*;

/// On Open MPI 5, a later session can turn it on.
#[inline(always)]
pub(crate) fn uses_threads() -> bool {
    // SAFETY: it changes only while a single thread is in MPI.
    unsafe { opal_uses_threads }
}

/// Adds to a count that threads share only if Open MPI uses them, and returns the sum.
#[inline(always)]
pub(crate) fn add(count: &AtomicI32, amount: i32) -> i32 {
    if uses_threads() {
        // AcqRel: pairs with every other addition, so whoever reaches 0 sees all that the others did.
        return count.fetch_add(amount, Ordering::AcqRel) + amount;
    }
    let sum = count.load(Ordering::Relaxed) + amount;
    count.store(sum, Ordering::Relaxed);
    sum
}

/// # Safety
/// `object` must be live.
#[inline(always)]
pub(crate) unsafe fn retain(object: *mut opal_object_t) {
    // SAFETY: the caller's promise.
    add(unsafe { references(object) }, 1);
}

/// Its destructors may call the components, so no lane may be locked.
///
/// # Safety
/// The caller must own a reference to `object`, which this gives up.
#[inline(always)]
pub(crate) unsafe fn release(object: *mut opal_object_t) {
    // SAFETY: the caller's promise.
    unsafe {
        if add(references(object), -1) == 0 {
            destroy(object);
        }
    }
}

#[inline(always)]
unsafe fn references<'a>(object: *mut opal_object_t) -> &'a AtomicI32 {
    // SAFETY: the object is live, and with threads Open MPI changes its count atomically.
    unsafe { AtomicI32::from_ptr((&raw mut (*object).obj_reference_count).cast()) }
}

#[cold]
unsafe fn destroy(object: *mut opal_object_t) {
    // SAFETY: a class's destructors are in a null-terminated array, and an object that can lose its
    // last reference is from `malloc`.
    unsafe {
        let mut destructor = (*(*object).obj_class).cls_destruct_array;
        while let Some(destruct) = *destructor {
            destruct(object);
            destructor = destructor.add(1);
        }
        libc::free(object.cast());
    }
}
