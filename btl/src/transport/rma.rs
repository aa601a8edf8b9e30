//! Puts, gets and atomics, as transports see them.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use crate::Error;
use crate::memory::{Key, Remote};
use crate::sys;

/// The size of the word that an atomic works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Width {
    /// 32 bits.
    U32 = 4,
    /// 64 bits.
    U64 = 8,
}

/// What an atomic does to its word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AtomicOp {
    /// Adds the operand, wrapping round.
    Add(u64),
    /// Bitwise and.
    And(u64),
    /// Bitwise or.
    Or(u64),
    /// Bitwise exclusive or.
    Xor(u64),
    /// Stores the operand.
    Swap(u64),
    /// Stores `new` if the word equals `expected`.
    CompareSwap {
        /// What the word must hold.
        expected: u64,
        /// What it then becomes.
        new: u64,
    },
}

/// An atomic operation. It yields the word's previous value, and is atomic against the target's CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atomic {
    /// What it does. Operands are cut to the width.
    pub op: AtomicOp,
    /// The word's size, to which it must be aligned.
    pub width: Width,
}

impl Atomic {
    /// Carries it out on a word of this process, and returns what the word held.
    ///
    /// # Safety
    /// `word` must be writable, and aligned to the width.
    pub unsafe fn apply(self, word: *mut u8) -> u64 {
        // Programs build locks from these, so each pairs with every other atomic on the word.
        const ORDER: Ordering = Ordering::SeqCst;
        macro_rules! apply_as {
            ($atomic:ty) => {{
                // SAFETY: the caller vouches for the word.
                let word = unsafe { <$atomic>::from_ptr(word.cast()) };
                match self.op {
                    AtomicOp::Add(operand) => word.fetch_add(operand as _, ORDER),
                    AtomicOp::And(operand) => word.fetch_and(operand as _, ORDER),
                    AtomicOp::Or(operand) => word.fetch_or(operand as _, ORDER),
                    AtomicOp::Xor(operand) => word.fetch_xor(operand as _, ORDER),
                    AtomicOp::Swap(operand) => word.swap(operand as _, ORDER),
                    AtomicOp::CompareSwap { expected, new } => word
                        .compare_exchange(expected as _, new as _, ORDER, ORDER)
                        .unwrap_or_else(|found| found),
                }
            }};
        }
        match self.width {
            Width::U32 => apply_as!(AtomicU32).into(),
            Width::U64 => apply_as!(AtomicU64),
        }
    }
}

/// Something done to a peer's memory.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Operation {
    /// Writes there. It has finished once the bytes are visible to the peer.
    Put {
        /// The bytes to write.
        from: *const [u8],
        /// The region that they lie in; or else [`Key::ADDRESS_SPACE`] for any host memory, and
        /// [`Key::GPU_ADDRESS_SPACE`] for any of a GPU's.
        local_key: Key,
        /// Where they go.
        to: Remote,
    },
    /// Reads from there.
    Get {
        /// Where the bytes are.
        from: Remote,
        /// Where they go, and so how many.
        to: *mut [u8],
        /// The region that they go to, as for a put.
        local_key: Key,
    },
    /// Changes one word there.
    Atomic {
        /// The change.
        atomic: Atomic,
        /// The word.
        at: Remote,
    },
}

// SAFETY: the pointers are only followed under the contract of whoever posted the operation, which
// allows any thread.
unsafe impl Send for Operation {}

impl Operation {
    /// A put from memory that lies in no region.
    pub fn put(from: *const [u8], to: Remote) -> Self {
        Self::Put { from, local_key: Key::ADDRESS_SPACE, to }
    }

    /// A get into memory that lies in no region.
    pub fn get(from: Remote, to: *mut [u8]) -> Self {
        Self::Get { from, to, local_key: Key::ADDRESS_SPACE }
    }

    /// The start and the length of the peer's memory that it touches.
    pub(crate) fn target(&self) -> (Remote, usize) {
        match *self {
            Self::Put { from, to, .. } => (to, from.len()),
            Self::Get { from, to, .. } => (from, to.len()),
            Self::Atomic { atomic, at } => (at, atomic.width as usize),
        }
    }

    /// The start and the length of this end's memory, of which an atomic has none.
    pub(crate) fn local(&self) -> (Remote, usize) {
        let (key, memory) = match *self {
            Self::Put { from, local_key, .. } => (local_key, from),
            Self::Get { to, local_key, .. } => (local_key, to.cast_const()),
            Self::Atomic { .. } => (Key::ADDRESS_SPACE, &[] as *const [u8]),
        };
        (Remote { key, address: memory.cast::<u8>() as u64 }, memory.len())
    }

    #[inline]
    pub(crate) fn involves_gpu(&self) -> bool {
        self.local().0.key.is_gpu() | self.target().0.key.is_gpu()
    }

    /// Carries it out on memory that this process can address, and returns an atomic's result.
    ///
    /// # Safety
    /// The local memory must be valid, and `target` must stand for the peer's memory.
    pub(crate) unsafe fn apply(&self, target: *mut u8) -> u64 {
        // SAFETY: the caller vouches for both ends; the engine checked an atomic's alignment.
        unsafe {
            match *self {
                Self::Put { from, .. } => sys::copy(from.cast(), target, from.len()),
                Self::Get { to, .. } => sys::copy(target, to.cast(), to.len()),
                Self::Atomic { atomic, .. } => return atomic.apply(target),
            }
        }
        0
    }
}

/// Stands for an [`Operation`] until it has finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OperationId {
    pub(crate) request: u64,
    /// It is the get of a rendezvous, so its range is one whose key the peer has shared.
    pub(crate) is_rendezvous: bool,
}

/// What became of an [`Operation`] that a transport was given.
#[derive(Debug)]
#[non_exhaustive]
pub enum Started {
    /// It has finished. The number is an atomic's result, and otherwise 0.
    Done(u64),
    /// The transport will report on it to its [`Host`](super::Host).
    Pending,
    /// There is no room yet; the engine will offer it again.
    Busy,
    /// The engine must do it with messages.
    Unsupported,
    /// It cannot be done.
    Failed(Error),
}
