//! Sends, receives, puts and gets whose local memory may be a GPU's.

use super::rma::Access;
use super::{Device, Endpoint, Envelope, State, Tag};
use crate::gpu::{Slice, SliceMut};
use crate::memory::Memory;
use crate::sys;
use crate::{Result, Span};

/// The other end may use any kind of memory, and the usual calls: see [`gpu`](crate::gpu).
impl Device {
    /// [`send`](Self::send), from memory of any kind.
    pub fn send_gpu<'a>(
        &mut self,
        to: impl Into<Endpoint>,
        tag: Tag,
        bytes: impl Into<Slice<'a>>,
    ) -> Result<()> {
        // SAFETY: the memory is borrowed for the call.
        unsafe { self.state.send_memory(to.into(), tag, bytes.into().0) }
    }

    /// [`recv_into`](Self::recv_into), for memory of any kind.
    pub fn recv_gpu<'a>(&mut self, buffer: impl Into<SliceMut<'a>>) -> Result<Envelope> {
        // SAFETY: the memory is borrowed for the call.
        unsafe { self.state.recv_into(buffer.into().0) }
    }

    /// [`put`](Self::put), from memory of any kind.
    pub fn put_gpu<'a>(&mut self, bytes: impl Into<Slice<'a>>, to: Span) -> Result<()> {
        let Memory { bytes, key } = bytes.into().0;
        // SAFETY: the memory is borrowed for the call.
        unsafe { self.state.access_now(Access::Put(bytes), to, key) }.map(drop)
    }

    /// [`get`](Self::get), into memory of any kind.
    pub fn get_gpu<'a>(&mut self, bytes: impl Into<SliceMut<'a>>, from: Span) -> Result<()> {
        let Memory { bytes, key } = bytes.into().0;
        // SAFETY: the memory is borrowed for the call.
        unsafe { self.state.access_now(Access::Get(bytes), from, key) }.map(drop)
    }
}

impl State {
    /// Copies all of `from` to the start of `to`. At most one of them is GPU memory.
    ///
    /// # Safety
    /// Both must be valid and otherwise unused, and `to` at least as long.
    #[inline]
    pub(super) unsafe fn copy(&mut self, from: Memory, to: Memory) -> Result<()> {
        let gpu = [from, to].into_iter().find(|end| end.key.is_gpu() && !end.bytes.is_empty());
        // SAFETY: the caller's promise.
        unsafe {
            match gpu {
                Some(gpu) => return self.raw.copy(from.bytes, to.bytes.cast(), gpu.bytes.cast()),
                None => sys::copy(from.bytes.cast(), to.bytes.cast(), from.bytes.len()),
            }
        }
        Ok(())
    }
}
