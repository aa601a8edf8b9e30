//! Memory of any kind behind one safe type.

use std::{ptr, slice};

use crate::error::check_bounds;
use crate::memory::Memory;
use crate::{Context, Kind, Location, Result, Stream};

/// How much of each buffer a comparison holds on the host at once.
const COMPARED_AT_ONCE: usize = 1 << 20;

/// Bytes of any [`Kind`]. Every method checks its bounds, and has finished when it returns.
///
/// Each call that involves a GPU creates a [`Stream`], so a fast path should keep its own. The driver
/// may wait for running kernels when it allocates or frees.
#[derive(Debug)]
pub struct Buffer {
    start: *mut u8,
    len: usize,
    kind: Kind,
    /// Set exactly when the CPU must keep off the memory.
    through: Option<Context>,
    /// `None` if the memory is someone else's.
    _memory: Option<Memory>,
}

// SAFETY: the bytes are written only through `&mut self`, and the driver serves any thread.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Allocates zeroed host memory, without CUDA.
    pub fn host(len: usize) -> Result<Self> {
        Ok(Self::owning(Memory::zeroed_on_heap(len)?, len, Kind::Host, None))
    }

    /// Allocates zeroed memory. Pinned memory is pinned for every context.
    pub fn new(context: Context, kind: Kind, len: usize) -> Result<Self> {
        if kind == Kind::Host {
            return Self::host(len);
        }
        let memory = Memory::from_driver(context, kind, len)?;
        let mut buffer = Self::owning(memory, len, kind, (!kind.is_on_host()).then_some(context));
        buffer.fill(0, len, 0)?;
        Ok(buffer)
    }

    fn owning(memory: Memory, len: usize, kind: Kind, through: Option<Context>) -> Self {
        Self { start: memory.start(), len, kind, through, _memory: Some(memory) }
    }

    /// Wraps someone else's memory, of any kind, and never frees it.
    ///
    /// # Safety
    /// The range must be valid and initialised while the buffer lives. Nothing else may write it
    /// during a call or while a slice of it lives, nor read it while the buffer writes.
    pub unsafe fn from_raw(start: *mut u8, len: usize) -> Result<Self> {
        let start = if start.is_null() { ptr::dangling_mut() } else { start };
        let location = Location::of(start)?;
        let through = match location {
            Location::Host | Location::Pinned(_) => None,
            Location::Managed(allocation) | Location::Device(allocation) => {
                allocation.check_range(start, len)?;
                Some(allocation.context()?)
            }
        };
        Ok(Self { start, len, kind: location.kind(), through, _memory: None })
    }

    /// The kind of memory.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The number of bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address, which the CPU may follow only if the kind [is on the host](Kind::is_on_host).
    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    /// The bytes, if they are host or pinned memory.
    pub fn as_slice(&self) -> Option<&[u8]> {
        // SAFETY: the bytes are initialised host memory, borrowed with `self`.
        self.through.is_none().then(|| unsafe { slice::from_raw_parts(self.start, self.len) })
    }

    /// The bytes, if they are host or pinned memory.
    pub fn as_mut_slice(&mut self) -> Option<&mut [u8]> {
        // SAFETY: the bytes are initialised host memory, borrowed exclusively with `self`.
        self.through.is_none().then(|| unsafe { slice::from_raw_parts_mut(self.start, self.len) })
    }

    /// Sets `len` bytes at `offset` to `byte`.
    pub fn fill(&mut self, offset: usize, len: usize, byte: u8) -> Result<()> {
        let to = self.range(offset, len)?;
        match self.through {
            _ if len == 0 => {}
            // SAFETY: the range is ours, and on the host.
            None => unsafe { to.write_bytes(byte, len) },
            // SAFETY: the range is ours, and stays borrowed until the stream is done.
            Some(context) => finish(context, |stream| unsafe { stream.fill(to, byte, len) })?,
        }
        Ok(())
    }

    /// Copies `bytes` in at `offset`.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        let to = self.range(offset, bytes.len())?;
        // SAFETY: both ranges are borrowed, the target exclusively.
        unsafe { copy(self.through, to, bytes.as_ptr(), bytes.len()) }
    }

    /// Fills `bytes` from `offset`.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let from = self.range(offset, bytes.len())?;
        // SAFETY: both ranges are borrowed, the target exclusively.
        unsafe { copy(self.through, bytes.as_mut_ptr(), from, bytes.len()) }
    }

    /// Copies all the bytes out.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.len];
        self.read(0, &mut bytes)?;
        Ok(bytes)
    }

    /// Copies `len` bytes at `source_offset` in `source` to `offset`.
    pub fn copy_from(
        &mut self,
        offset: usize,
        source: &Self,
        source_offset: usize,
        len: usize,
    ) -> Result<()> {
        let (to, from) = (self.range(offset, len)?, source.range(source_offset, len)?);
        // SAFETY: both ranges are borrowed, the target exclusively.
        unsafe { copy(self.through.or(source.through), to, from, len) }
    }

    /// The first offset at which the two differ or only one has ended, or `None` if they are equal.
    pub fn first_difference(&self, other: &Self) -> Result<Option<usize>> {
        let shared = self.len.min(other.len);
        let [mut ours, mut theirs] = [Vec::new(), Vec::new()];
        for offset in (0..shared).step_by(COMPARED_AT_ONCE) {
            for (buffer, piece) in [(self, &mut ours), (other, &mut theirs)] {
                piece.resize(COMPARED_AT_ONCE.min(shared - offset), 0);
                buffer.read(offset, piece)?;
            }
            if ours != theirs {
                let equal = ours.iter().zip(&theirs).take_while(|(a, b)| a == b).count();
                return Ok(Some(offset + equal));
            }
        }
        Ok((self.len != other.len).then_some(shared))
    }

    fn range(&self, offset: usize, len: usize) -> Result<*mut u8> {
        check_bounds(offset, len, self.len).map(|()| self.start.wrapping_add(offset))
    }
}

/// # Safety
/// The ranges must be valid and apart, and on the host unless there is a context to go `through`.
unsafe fn copy(through: Option<Context>, to: *mut u8, from: *const u8, len: usize) -> Result<()> {
    match through {
        // SAFETY: the caller vouches for the ranges.
        None => unsafe { to.copy_from_nonoverlapping(from, len) },
        // SAFETY: likewise, and the stream is done before the caller goes on.
        Some(context) => finish(context, |stream| unsafe { stream.copy(to, from, len) })?,
    }
    Ok(())
}

/// The driver's own "synchronous" copies may return early, and they wait for the program's kernels.
fn finish(context: Context, queue: impl FnOnce(&Stream) -> Result<()>) -> Result<()> {
    let stream = Stream::new(context)?;
    queue(&stream)?;
    stream.wait()
}
