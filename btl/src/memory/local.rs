//! A range of this process's memory, on the host or a GPU.

use std::ops::Range;
use std::ptr::slice_from_raw_parts_mut;

use bytelane_cuda::Buffer;

use super::{Key, Remote};
use crate::{Error, Result};

/// A range of this process's memory, with the key by which peers name it.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    /// The range.
    pub bytes: *mut [u8],
    /// The region that it lies in; or else [`Key::ADDRESS_SPACE`] for any host memory, and
    /// [`Key::GPU_ADDRESS_SPACE`] for any of a GPU's.
    pub key: Key,
}

// SAFETY: it is followed only under a borrow or an unsafe contract, which says who may.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Memory {
    /// Host memory that lies in no region. A receive needs a pointer that allows writing.
    #[inline]
    pub fn on_host(bytes: *const [u8]) -> Self {
        Self { bytes: bytes.cast_mut(), key: Key::ADDRESS_SPACE }
    }

    /// Its first byte, as peers must name it.
    #[inline]
    pub(crate) fn start(self) -> Remote {
        Remote { key: self.key, address: self.bytes.cast::<u8>() as u64 }
    }

    pub(crate) fn of(buffer: &Buffer) -> Self {
        let key =
            if buffer.kind().is_on_host() { Key::ADDRESS_SPACE } else { Key::GPU_ADDRESS_SPACE };
        Self { bytes: slice_from_raw_parts_mut(buffer.as_ptr(), buffer.len()), key }
    }

    #[inline]
    pub(crate) fn part(self, range: Range<usize>) -> Result<Self> {
        check_range(&range, self.bytes.len())?;
        let start = self.bytes.cast::<u8>().wrapping_add(range.start);
        Ok(Self { bytes: slice_from_raw_parts_mut(start, range.len()), ..self })
    }
}

#[inline]
pub(crate) fn check_range(range: &Range<usize>, len: usize) -> Result<()> {
    if range.start > range.end || range.end > len {
        return Err(Error::Invalid(format!("bytes {range:?} do not lie within 0..{len}")));
    }
    Ok(())
}
