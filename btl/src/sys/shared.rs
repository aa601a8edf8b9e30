//! A typed value in memory that other processes may change.

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;

use super::mapping::Mapping;

/// # Safety
/// The type holds only atomics and cells of bytes, so any contents are valid and other processes
/// may change them. Its alignment is at most a page's.
pub(crate) unsafe trait Shareable {}

// SAFETY: an array adds nothing to its elements.
unsafe impl<T: Shareable, const N: usize> Shareable for [T; N] {}

/// Keeps its mapping for as long as any clone or part of it lives.
#[derive(Debug)]
pub(crate) struct Shared<T> {
    value: NonNull<T>,
    mapping: Arc<Mapping>,
}

// SAFETY: other threads can do nothing to the value that other processes cannot.
unsafe impl<T: Shareable> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T: Shareable> Sync for Shared<T> {}

impl<T: Shareable> Shared<T> {
    pub(crate) fn new(mapping: Mapping) -> Self {
        assert!(mapping.len() >= size_of::<T>());
        let value = NonNull::new(mapping.start().cast()).expect("nothing is mapped at null");
        Self { value, mapping: Arc::new(mapping) }
    }

    pub(crate) fn part<U: Shareable>(&self, pick: impl FnOnce(&T) -> &U) -> Shared<U> {
        Shared { value: pick(self).into(), mapping: self.mapping.clone() }
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self { value: self.value, mapping: self.mapping.clone() }
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: it lies in the mapping, which is page-aligned, and `Shareable` vouches for the rest.
        unsafe { self.value.as_ref() }
    }
}
