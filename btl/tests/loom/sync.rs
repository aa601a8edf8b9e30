//! Stands in for the crate's `sync` module, so that loom sees every access.

use std::cell::UnsafeCell;

pub(crate) use loom::sync::atomic::{Ordering, fence};

use crate::weakening::ordering_here;

macro_rules! atomic {
    ($name:ident, $word:ty) => {
        #[derive(Default)]
        pub(crate) struct $name(loom::sync::atomic::$name);

        #[allow(dead_code, reason = "not every width needs every method")]
        impl $name {
            #[track_caller]
            pub(crate) fn load(&self, order: Ordering) -> $word {
                self.0.load(order)
            }

            #[track_caller]
            pub(crate) fn store(&self, value: $word, order: Ordering) {
                self.0.store(value, ordering_here(order));
            }

            #[track_caller]
            pub(crate) fn swap(&self, value: $word, order: Ordering) -> $word {
                self.0.swap(value, ordering_here(order))
            }

            #[track_caller]
            pub(crate) fn compare_exchange(
                &self,
                current: $word,
                new: $word,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$word, $word> {
                self.0.compare_exchange(current, new, ordering_here(success), failure)
            }

            #[track_caller]
            pub(crate) fn fetch_update(
                &self,
                set: Ordering,
                fetch: Ordering,
                change: impl FnMut($word) -> Option<$word>,
            ) -> Result<$word, $word> {
                self.0.fetch_update(ordering_here(set), fetch, change)
            }
        }
    };
}

atomic!(AtomicU32, u32);
atomic!(AtomicU64, u64);

/// Bytes per shadow cell. Messages are aligned to this, so no two share one.
const GRAIN: usize = 8;

/// Real bytes, and shadow cells in which loom looks for races on them.
pub(crate) struct Bytes<const N: usize> {
    storage: UnsafeCell<[u8; N]>,
    shadows: Vec<loom::cell::UnsafeCell<()>>,
}

impl<const N: usize> Default for Bytes<N> {
    fn default() -> Self {
        let shadows = (0..N.div_ceil(GRAIN)).map(|_| Default::default()).collect();
        Self { storage: UnsafeCell::new([0; N]), shadows }
    }
}

impl<const N: usize> Bytes<N> {
    pub(crate) fn writing(&self, offset: usize, len: usize) -> *mut u8 {
        self.shadows(offset, len).iter().for_each(|shadow| shadow.with_mut(|_| ()));
        self.storage.get().cast::<u8>().wrapping_add(offset)
    }

    pub(crate) fn reading(&self, offset: usize, len: usize) -> *const u8 {
        self.shadows(offset, len).iter().for_each(|shadow| shadow.with(|_| ()));
        self.storage.get().cast::<u8>().wrapping_add(offset)
    }

    /// Reads `bytes` as of now, if they lie in here. A message is used well after `reading`.
    pub(crate) fn copy_out(&self, bytes: *const [u8]) -> Option<Vec<u8>> {
        let offset = bytes.addr().checked_sub(self.storage.get().addr()).filter(|&at| at < N)?;
        let first = self.reading(offset, bytes.len());
        // SAFETY: `reading` checked the range, and loom runs one thread at a time.
        Some(unsafe { std::slice::from_raw_parts(first, bytes.len()) }.to_vec())
    }

    fn shadows(&self, offset: usize, len: usize) -> &[loom::cell::UnsafeCell<()>] {
        assert!(offset + len <= N, "{len} bytes at {offset} are out of bounds");
        &self.shadows[offset / GRAIN..(offset + len).div_ceil(GRAIN)]
    }
}
