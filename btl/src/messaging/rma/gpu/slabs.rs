//! Pinned host memory, which GPUs copy at full speed and transports can move.

use std::ptr::slice_from_raw_parts_mut;
use std::sync::Arc;

use bytelane_cuda::{Buffer, Context, Kind};

use crate::Result;
use crate::memory::regions::{Regions, Registration};
use crate::transport::Remote;

/// Long enough to hide the cost of starting a copy, and short enough to overlap within a few MiB.
pub(super) const SLAB: usize = 512 << 10;
const SLABS: usize = 8;

/// They are allocated together and kept, since the driver may wait for kernels when it allocates.
pub(super) struct Slabs {
    pub(super) free: Vec<Remote>,
    context: Context,
    // Dropped before its memory.
    _registration: Registration,
    _memory: Buffer,
}

impl Slabs {
    pub(super) fn new(context: Context, regions: &Arc<Regions>) -> Result<Self> {
        let memory = Buffer::new(context, Kind::Pinned, SLABS * SLAB)?;
        let bytes = slice_from_raw_parts_mut(memory.as_ptr(), memory.len());
        let registration = Registration::new(regions.clone(), bytes)?;
        let free = (0..SLABS).map(|index| registration.start().offset(index * SLAB)).collect();
        Ok(Self { free, context, _registration: registration, _memory: memory })
    }

    /// Whether a reset of their GPU has freed them, between transfers.
    pub(super) fn have_gone(&self) -> bool {
        self.free.len() == SLABS && !self.context.is_alive()
    }
}
