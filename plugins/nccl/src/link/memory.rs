//! Registered memory, and the buffers within it.

use std::ops::Range;
use std::ptr::slice_from_raw_parts_mut;
use std::sync::Arc;

use bytelane::raw::Registration;
use bytelane::transport::{Key, Remote};

use super::port::Port;
use crate::error::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Host,
}

/// Dropping it fails the requests that are still waiting to use it, and waits for the rest.
pub(crate) struct Memory {
    registration: Registration,
    range: Range<usize>,
    kind: Kind,
    port: Arc<Port>,
}

/// A part of a [`Memory`]. A request that holds one ends before that is released.
#[derive(Clone, Copy)]
pub(crate) struct Buffer {
    pub(super) start: Remote,
    pub(super) len: usize,
    pub(super) kind: Kind,
}

impl Memory {
    /// # Safety
    /// `bytes` must be of that kind, and stay valid until the result is dropped. While a request
    /// uses a part, nothing else may write that, nor read it if the request does.
    pub(super) unsafe fn register(port: Arc<Port>, bytes: *mut [u8], kind: Kind) -> Result<Self> {
        // SAFETY: the caller's promise.
        let registration = unsafe { port.engine.register(bytes) }?;
        if !bytes.is_empty()
            && let Err(error) = port.engine.pin(&registration)
        {
            // Memory that the NIC cannot reach is copied, in no certain order.
            if port.orders_writes {
                return Err(error.into());
            }
            tracing::info!("{error}");
        }
        Ok(Self { registration, range: bytes.addr()..bytes.addr() + bytes.len(), kind, port })
    }

    pub(super) fn buffer(&self, port: &Arc<Port>, address: usize, len: usize) -> Result<Buffer> {
        let is_inside = self.range.contains(&address) && len <= self.range.end - address;
        if !is_inside || !Arc::ptr_eq(port, &self.port) {
            return Err(Error::Misuse(format!(
                "{len} bytes at {address:#x} lie outside the memory that was registered for them"
            )));
        }
        let start = Remote { address: address as u64, ..self.registration.start() };
        Ok(Buffer { start, len, kind: self.kind })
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
        Self { start: Remote { key: Key::ADDRESS_SPACE, address: 1 }, len: 0, kind: Kind::Host };

    pub(super) fn bytes(self) -> *mut [u8] {
        slice_from_raw_parts_mut(self.start.address as *mut u8, self.len)
    }
}
