//! Shares device memory between the processes of a node.
//!
//! Both caches belong to the process, as the driver's rules about opening handles do.

mod export;
mod import;
mod peer;

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::process;
use std::sync::LazyLock;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, transmute};

pub use import::Mapping;

/// Names an address in device memory to any process on the node. It is plain bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct IpcToken {
    handle: [u8; 64],
    exporter: Exporter,
    buffer_id: u64,
    /// The allocation's address in the exporter.
    base: usize,
    size: usize,
    offset: usize,
}

impl IpcToken {
    /// Its length in bytes.
    pub const LEN: usize = size_of::<Self>();

    /// The bytes to send.
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        transmute!(self)
    }

    /// The token that was sent.
    pub fn from_bytes(bytes: [u8; Self::LEN]) -> Self {
        transmute!(bytes)
    }

    /// The process that made it.
    pub fn exporter(&self) -> Exporter {
        self.exporter
    }

    /// The allocation's addresses in the exporter.
    fn span(&self) -> Range<usize> {
        self.base..self.base.saturating_add(self.size)
    }
}

/// A process that exports memory. It is random, since pids repeat across containers and over time.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
#[repr(transparent)]
pub struct Exporter(u64);

impl Exporter {
    /// A forked child inherits this, but cannot use CUDA once its parent has.
    fn this_process() -> Self {
        static ID: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(process::id()));
        Self(*ID)
    }
}
