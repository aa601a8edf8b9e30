//! The bytes that the checks move, and the memory that they move them to.

use std::ptr::slice_from_raw_parts_mut;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;

use crate::raw::{Engine, Registration};
use crate::sys;
use crate::transport::Remote;

/// The longest put or get, and the longest message that is tried.
pub(super) const LONGEST: usize = (5 << 20) + 3;

const SEEDS: usize = 65521;

/// `len` bytes that look random, so that a misplaced piece shows, and differ from seed to seed.
pub(super) fn noise(seed: usize, len: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let (mut bytes, mut state) = (Vec::new(), 0x9e37_79b9_7f4a_7c15_u64);
        while bytes.len() < LONGEST + 2 * SEEDS {
            state ^= state << 13;
            state ^= state >> 7;
            state ^= state << 17;
            bytes.extend_from_slice(&state.to_le_bytes());
        }
        bytes
    });
    &NOISE[seed % SEEDS..][..len]
}

/// Where transports change method: every small size, and those beside a power of two or `limit`.
pub(super) fn sizes_up_to(limit: usize) -> Vec<usize> {
    let edges = (8..=20).map(|power| 1 << power).chain([limit]);
    let beside_edges = edges.flat_map(|edge| edge - 1..=edge + 1);
    (0..=130).chain(beside_edges).filter(|&size| size <= limit).collect()
}

#[track_caller]
pub(super) fn assert_same(found: &[u8], expected: &[u8], what: &str) {
    assert_eq!(found.len(), expected.len(), "{what} has the wrong length");
    if found != expected {
        let at = found.iter().zip(expected).take_while(|(found, expected)| found == expected);
        panic!("{what} is wrong from byte {} of {}", at.count(), found.len());
    }
}

/// Registered memory, aligned to 8, which other threads may be using.
pub(super) struct Window {
    registration: Registration,
    words: Vec<AtomicU64>,
    len: usize,
}

impl Window {
    pub(super) fn new(engine: &Engine, contents: &[u8]) -> Self {
        let len = contents.len();
        let words: Vec<_> = (0..len.div_ceil(8)).map(|_| AtomicU64::new(0)).collect();
        let memory = slice_from_raw_parts_mut(words.as_ptr().cast_mut().cast(), len);
        // SAFETY: the words outlive the registration, and each check waits for its operations.
        let registration = unsafe { engine.register(memory) }.expect("cannot register memory");
        let window = Self { registration, words, len };
        window.overwrite(contents);
        window
    }

    pub(super) fn remote(&self, offset: usize) -> Remote {
        self.registration.start().offset(offset)
    }

    pub(super) fn local(&self, offset: usize, len: usize) -> *mut [u8] {
        assert!(offset + len <= self.len);
        let start = self.words.as_ptr().cast_mut().cast::<u8>();
        slice_from_raw_parts_mut(start.wrapping_add(offset), len)
    }

    pub(super) fn word(&self, index: usize) -> &AtomicU64 {
        &self.words[index]
    }

    pub(super) fn overwrite(&self, contents: &[u8]) {
        // SAFETY: `local` checks the range.
        unsafe {
            sys::copy(contents.as_ptr(), self.local(0, contents.len()).cast(), contents.len());
        }
    }

    pub(super) fn contents(&self) -> Vec<u8> {
        let mut contents = vec![0; self.len];
        // SAFETY: both are `len` bytes long.
        unsafe { sys::copy(self.local(0, self.len).cast(), contents.as_mut_ptr(), self.len) };
        contents
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // A check that fails may leave operations under way.
        if std::thread::panicking() {
            std::mem::forget(std::mem::take(&mut self.words));
        }
    }
}
