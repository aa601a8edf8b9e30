//! Registered memory, and the buffers within it.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::slice_from_raw_parts_mut;
use std::sync::Arc;

use bytelane::raw::Registration;
use bytelane::transport::{Key, Remote};
use bytelane_cuda::{Context, Location};

use super::port::Port;
use crate::error::{Error, Result};

/// What NCCL says that some memory is.
pub(crate) enum Kind<'a> {
    Host,
    /// Perhaps with a dma-buf, and the memory's offset in that.
    Gpu(Option<(BorrowedFd<'a>, u64)>),
}

/// Dropping it fails the requests that are still waiting to use it, and waits for the rest.
pub(crate) struct Memory {
    registration: Registration,
    range: Range<usize>,
    /// That of GPU memory.
    context: Option<Context>,
    port: Arc<Port>,
}

/// A part of a [`Memory`]. A request that holds one ends before that is released.
#[derive(Clone, Copy)]
pub(crate) struct Buffer {
    pub(super) start: Remote,
    pub(super) len: usize,
    pub(super) is_on_host: bool,
}

impl Memory {
    /// # Safety
    /// `bytes` must be of that kind, and stay valid until the result is dropped. While a request
    /// uses a part, nothing else may write that, nor read it if the request does.
    pub(super) unsafe fn register(
        port: Arc<Port>,
        bytes: *mut [u8],
        kind: Kind<'_>,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let (registration, context) = unsafe {
            match kind {
                Kind::Gpu(dma_buf) if !bytes.is_empty() => {
                    (port.engine.register_gpu(bytes, dma_buf)?, Some(context_of(bytes)?))
                }
                _ => (port.engine.register(bytes)?, None),
            }
        };
        // The engine would copy what the NIC cannot reach: in no certain order, and for a GPU by
        // calls that can wait for NCCL's own kernel.
        if !bytes.is_empty() {
            port.engine.pin(&registration)?;
        }
        Ok(Self { registration, range: bytes.addr()..bytes.addr() + bytes.len(), context, port })
    }

    /// Returns once its GPU's kernels see all that the NICs have written. The sender has read each
    /// stripe back, so the bytes have reached the GPU.
    pub(crate) fn flush(&self) -> Result<()> {
        self.context.map_or(Ok(()), Context::flush_rdma_writes).map_err(|error| {
            Error::System(format!("{error}; set NCCL_NET_GDR_LEVEL=LOC to go through host memory"))
        })
    }

    pub(super) fn buffer(&self, port: &Arc<Port>, address: usize, len: usize) -> Result<Buffer> {
        let is_inside = self.range.contains(&address) && len <= self.range.end - address;
        if !is_inside || !Arc::ptr_eq(port, &self.port) {
            return Err(Error::Misuse(format!(
                "{len} bytes at {address:#x} lie outside the memory that was registered for them"
            )));
        }
        let start = Remote { address: address as u64, ..self.registration.start() };
        Ok(Buffer { start, len, is_on_host: self.context.is_none() })
    }
}

fn context_of(bytes: *mut [u8]) -> Result<Context> {
    match Location::of(bytes.cast())? {
        Location::Device(allocation) => Ok(allocation.context()?),
        other => Err(Error::Misuse(format!("{} memory was registered as a GPU's", other.kind()))),
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let key = self.registration.start().key;
        self.port.lock().withdraw(key);
        self.port.poll_until(|switchboard| !switchboard.senders.are_reading(key));
    }
}

impl Buffer {
    pub(crate) const EMPTY: Self =
        Self { start: Remote { key: Key::ADDRESS_SPACE, address: 1 }, len: 0, is_on_host: true };

    pub(super) fn bytes(self) -> *mut [u8] {
        slice_from_raw_parts_mut(self.start.address as *mut u8, self.len)
    }
}
