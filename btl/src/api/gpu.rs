//! GPU memory, for [`Device::send_gpu`](crate::Device::send_gpu) and its kin.
//!
//! ```no_run
//! use bytelane::gpu::{Buffer, Context, Kind};
//! use bytelane::{Job, Tag};
//!
//! let job = Job::join()?;
//! let mut device = job.device(0)?;
//! let mut buffer = Buffer::new(Context::open(0)?, Kind::Device, 1 << 20)?;
//! match job.rank() {
//!     0 => device.send_gpu(1, Tag::new(0), &buffer)?,
//!     _ => _ = device.recv_gpu(&mut buffer)?,
//! }
//! # Ok::<(), bytelane::Error>(())
//! ```
//!
//! [`Buffer::from_raw`] wraps memory that another library has allocated. Transfers are not ordered
//! after kernels, so wait for those that use the memory before handing it over.

use std::marker::PhantomData;
use std::ops::Range;

pub use bytelane_cuda::{Buffer, Context, Error, Kind};

use crate::Result;
use crate::memory::Memory;

/// Borrowed memory of any [`Kind`], to be read. A `&Buffer` converts into one.
#[derive(Clone, Copy, Debug)]
pub struct Slice<'a>(pub(crate) Memory, PhantomData<&'a [u8]>);

impl<'a> Slice<'a> {
    /// A part of `buffer`.
    pub fn new(buffer: &'a Buffer, range: Range<usize>) -> Result<Self> {
        Ok(Self(Memory::of(buffer).part(range)?, PhantomData))
    }
}

impl<'a> From<&'a Buffer> for Slice<'a> {
    fn from(buffer: &'a Buffer) -> Self {
        Self(Memory::of(buffer), PhantomData)
    }
}

/// Borrowed memory of any [`Kind`], to be written. A `&mut Buffer` converts into one.
#[derive(Debug)]
pub struct SliceMut<'a>(pub(crate) Memory, PhantomData<&'a mut [u8]>);

impl<'a> SliceMut<'a> {
    /// A part of `buffer`.
    pub fn new(buffer: &'a mut Buffer, range: Range<usize>) -> Result<Self> {
        Ok(Self(Memory::of(buffer).part(range)?, PhantomData))
    }

    /// Its first `len` bytes and the rest, for transfers that run at the same time.
    pub fn split_at(self, len: usize) -> Result<(Self, Self)> {
        let (first, rest) = (self.0.part(0..len)?, self.0.part(len..self.0.bytes.len())?);
        Ok((Self(first, PhantomData), Self(rest, PhantomData)))
    }
}

impl<'a> From<&'a mut Buffer> for SliceMut<'a> {
    fn from(buffer: &'a mut Buffer) -> Self {
        Self(Memory::of(buffer), PhantomData)
    }
}
