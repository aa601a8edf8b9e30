//! One of NCCL's registrations, and the buffers within it.

use std::ptr::slice_from_raw_parts_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytelane::transport::{Key, Remote};
use bytelane_cuda::Context;

use super::port::Port;
use super::region::Region;
use crate::error::{Error, Result};

/// Tells apart the registrations that share a region.
pub(super) type MemoryId = u64;

/// Dropping it fails the requests that are still waiting to use it, and waits for the rest.
pub(crate) struct Memory {
    id: MemoryId,
    region: Arc<Region>,
}

/// A part of a [`Memory`]. A request that holds one ends before that is released.
#[derive(Clone, Copy)]
pub(crate) struct Buffer {
    pub(super) memory: MemoryId,
    pub(super) start: Remote,
    pub(super) len: usize,
    pub(super) is_on_host: bool,
}

impl Memory {
    pub(super) fn new(region: Arc<Region>) -> Self {
        // Relaxed: it only counts.
        static NEXT_ID: AtomicU64 = AtomicU64::new(Buffer::EMPTY.memory + 1);
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), region }
    }

    /// Returns once its GPU's kernels see all that the NICs have written. The sender has read each
    /// stripe back, so the bytes have reached the GPU.
    pub(crate) fn flush(&self) -> Result<()> {
        self.region.context.map_or(Ok(()), Context::flush_rdma_writes).map_err(|error| {
            Error::System(format!("{error}; set NCCL_NET_GDR_LEVEL=LOC to go through host memory"))
        })
    }

    pub(super) fn buffer(&self, port: &Arc<Port>, address: usize, len: usize) -> Result<Buffer> {
        if !self.region.holds(address, len) || !Arc::ptr_eq(port, &self.region.port) {
            return Err(Error::Misuse(format!(
                "{len} bytes at {address:#x} lie outside the memory that was registered for them"
            )));
        }
        let start = Remote { key: self.region.key()?, address: address as u64 };
        Ok(Buffer { memory: self.id, start, len, is_on_host: self.region.context.is_none() })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let port = &self.region.port;
        let is_still_offered = port.lock().withdraw(self.id);
        port.poll_until(|dispatcher| !dispatcher.senders.are_reading(self.id));
        // A late sender must not write what another connection goes on using.
        if is_still_offered && Arc::strong_count(&self.region) > 1 {
            self.region.change_key();
        }
    }
}

impl Buffer {
    pub(crate) const EMPTY: Self = Self {
        memory: 0,
        start: Remote { key: Key::ADDRESS_SPACE, address: 1 },
        len: 0,
        is_on_host: true,
    };

    pub(super) fn bytes(self) -> *mut [u8] {
        slice_from_raw_parts_mut(self.start.address as *mut u8, self.len)
    }
}
