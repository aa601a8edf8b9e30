//! Stands in for the crate's `sync` module, so that loom sees every access.

use std::cell::{Cell, UnsafeCell};
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::thread::panicking;

pub(crate) use loom::sync::atomic::{Ordering, fence};

use crate::weakening::{is_weakened_here, ordering_here};

macro_rules! atomic {
    ($name:ident, $word:ty) => {
        #[derive(Default)]
        pub(crate) struct $name(loom::sync::atomic::$name);

        #[allow(dead_code, reason = "not every width needs every method")]
        impl $name {
            pub(crate) fn new(value: $word) -> Self {
                Self(value.into())
            }

            #[track_caller]
            pub(crate) fn load(&self, order: Ordering) -> $word {
                self.0.load(order)
            }

            #[track_caller]
            pub(crate) fn store(&self, value: $word, order: Ordering) {
                // A guard's store in a model that has failed would fail again, and abort.
                if !panicking() {
                    self.0.store(value, ordering_here(order));
                }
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

atomic!(AtomicBool, bool);
atomic!(AtomicU32, u32);
atomic!(AtomicU64, u64);

impl AtomicU64 {
    pub(crate) fn fetch_or(&self, bits: u64, order: Ordering) -> u64 {
        self.0.fetch_or(bits, order)
    }
}

pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard(ManuallyDrop::new(self.0.lock().unwrap()))
    }
}

pub(crate) struct MutexGuard<'a, T>(ManuallyDrop<loom::sync::MutexGuard<'a, T>>);

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    fn drop(&mut self) {
        // As in `store`.
        if !panicking() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.0) };
        }
    }
}

pub(crate) fn wait_while(is_busy: impl Fn() -> bool) {
    crate::retry(|| (!is_busy()).then_some(()));
}

/// What the kernel does with a heavy fence.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Membarrier {
    Works,
    Absent,
    /// It grants so many, and then a seccomp filter comes in the way.
    FailsAfter(u32),
}

thread_local!(static MEMBARRIER: Cell<Membarrier> = const { Cell::new(Membarrier::Absent) });

loom::lazy_static! {
    static ref FENCES: loom::sync::atomic::AtomicU32 = Default::default();
}

impl Membarrier {
    /// Call it before the model has threads, since loom orders them after the making of a static.
    pub(crate) fn install(self) {
        MEMBARRIER.set(self);
        FENCES.load(Ordering::Relaxed);
    }
}

/// Of a light and a heavy fence, one happens before the other, and that is all they promise. Updates
/// of one word say just that. A `SeqCst` fence would also turn later stores into release stores.
#[track_caller]
fn meet_other_fences() {
    if !is_weakened_here() {
        FENCES.fetch_add(1, Ordering::AcqRel);
    }
}

#[track_caller]
pub(crate) fn light_fence() {
    meet_other_fences();
}

pub(crate) fn has_heavy_fence() -> bool {
    MEMBARRIER.get() != Membarrier::Absent
}

#[track_caller]
pub(crate) fn heavy_fence() -> bool {
    match MEMBARRIER.get() {
        Membarrier::Absent | Membarrier::FailsAfter(0) => return false,
        Membarrier::FailsAfter(left) => MEMBARRIER.set(Membarrier::FailsAfter(left - 1)),
        Membarrier::Works => {}
    }
    meet_other_fences();
    true
}

#[allow(dead_code, reason = "only the service thread calls it")]
pub(crate) fn register_for_fences() {}

/// The memory model has no time, so it is assumed that the wait is as good as a heavy fence.
#[track_caller]
pub(crate) fn outwait_stores() {
    meet_other_fences();
}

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
