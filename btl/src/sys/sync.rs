//! What the lock-free code is built from. The loom tests supply their own version of this module.

use std::cell::UnsafeCell;
pub(crate) use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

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
