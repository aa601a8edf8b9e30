//! Copies that run in the background, and the events that say when they are done.

use std::ffi::c_uint;

use crate::sys::{self, Handle};
use crate::{Code, Context, Result};

/// A queue of copies that run in order.
///
/// Dropping it waits for what was queued.
#[derive(Debug)]
pub struct Stream {
    context: Context,
    handle: Handle,
}

impl Stream {
    /// Creates a stream in `context` that never waits for the program's kernels.
    pub fn new(context: Context) -> Result<Self> {
        Self::with_flags(context, sys::STREAM_NON_BLOCKING)
    }

    /// Creates a stream whose copies and events each follow all that is on the context's default
    /// stream by then. Unlike the default stream itself, it waits for no other.
    pub fn blocking(context: Context) -> Result<Self> {
        Self::with_flags(context, sys::STREAM_BLOCKING)
    }

    fn with_flags(context: Context, flags: c_uint) -> Result<Self> {
        // SAFETY: this writes only the handle.
        let handle = context.fetch(|driver, new| unsafe { driver.cuStreamCreate(new, flags) })?;
        Ok(Self { context, handle })
    }

    /// The context that it is in.
    pub fn context(&self) -> Context {
        self.context
    }

    /// Queues a copy between memory of any kinds. It may block if either is [`Host`](crate::Kind::Host)
    /// memory, or if neither is on a GPU.
    ///
    /// # Safety
    /// Both ranges must be valid and apart. Until a later [`Event`] is done or [`wait`](Self::wait)
    /// returns, they must stay so, nothing may write either, and nothing may read `to`.
    pub unsafe fn copy(&self, to: *mut u8, from: *const u8, len: usize) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        let (to, from) = (to.expose_provenance(), from.expose_provenance());
        // SAFETY: the caller vouches for the ranges.
        self.context.run(|driver| unsafe { driver.cuMemcpyAsync(to, from, len, self.handle) })
    }

    /// # Safety
    /// As for [`copy`](Self::copy), and `to` must be device or managed memory.
    pub(crate) unsafe fn fill(&self, to: *mut u8, byte: u8, len: usize) -> Result<()> {
        let to = to.expose_provenance();
        // SAFETY: the caller vouches for the range.
        self.context.run(|driver| unsafe { driver.cuMemsetD8Async(to, byte, len, self.handle) })
    }

    /// Makes `event`, which must be of the same context, stand for all that is queued so far.
    pub fn record(&self, event: &mut Event) -> Result<()> {
        // SAFETY: both handles are alive.
        self.context.run(|driver| unsafe { driver.cuEventRecord(event.handle, self.handle) })
    }

    /// Blocks until all that is queued is done.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the handle is alive.
        self.context.run(|driver| unsafe { driver.cuStreamSynchronize(self.handle) })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = self.wait();
        // SAFETY: the handle is not used again.
        let _ = self.context.run(|driver| unsafe { driver.cuStreamDestroy_v2(self.handle) });
    }
}

/// A point in a [`Stream`]. It can be recorded again and again, and is done until it first is.
#[derive(Debug)]
pub struct Event {
    context: Context,
    handle: Handle,
}

impl Event {
    /// Creates an event for the streams of `context`.
    pub fn new(context: Context) -> Result<Self> {
        // SAFETY: this writes only the handle.
        let handle = context
            .fetch(|driver, new| unsafe { driver.cuEventCreate(new, sys::EVENT_DISABLE_TIMING) })?;
        Ok(Self { context, handle })
    }

    /// Whether the copies before it are done. It never blocks.
    pub fn is_done(&self) -> Result<bool> {
        // SAFETY: the handle is alive.
        match self.context.run(|driver| unsafe { driver.cuEventQuery(self.handle) }) {
            Err(error) if error.code() == Some(Code::NOT_READY) => Ok(false),
            other => other.map(|()| true),
        }
    }

    /// Blocks until the copies before it are done.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the handle is alive.
        self.context.run(|driver| unsafe { driver.cuEventSynchronize(self.handle) })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again, and a pending event may be destroyed.
        let _ = self.context.run(|driver| unsafe { driver.cuEventDestroy_v2(self.handle) });
    }
}
