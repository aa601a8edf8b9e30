//! Sends, receives, puts and gets whose local memory may be a GPU's.

use super::receive::receive_into;
use super::rma::Access;
use super::send::send_memory;
use super::{Device, Endpoint, Envelope, Tag};
use crate::gpu::{Slice, SliceMut};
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
        unsafe { send_memory(&mut self.state, to.into(), tag, bytes.into().0) }
    }

    /// [`recv_into`](Self::recv_into), for memory of any kind.
    pub fn recv_gpu<'a>(&mut self, buffer: impl Into<SliceMut<'a>>) -> Result<Envelope> {
        // SAFETY: the memory is borrowed for the call.
        unsafe { receive_into(&mut self.state, buffer.into().0) }
    }

    /// [`put`](Self::put), from memory of any kind.
    pub fn put_gpu<'a>(&mut self, bytes: impl Into<Slice<'a>>, to: Span) -> Result<()> {
        // SAFETY: the memory is borrowed for the call.
        unsafe { Access::Put(bytes.into().0).run(&mut self.state, to) }.map(drop)
    }

    /// [`get`](Self::get), into memory of any kind.
    pub fn get_gpu<'a>(&mut self, bytes: impl Into<SliceMut<'a>>, from: Span) -> Result<()> {
        // SAFETY: the memory is borrowed for the call.
        unsafe { Access::Get(bytes.into().0).run(&mut self.state, from) }.map(drop)
    }
}
