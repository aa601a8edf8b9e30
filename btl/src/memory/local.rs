//! A range of this process's memory, on the host or a GPU.

use std::ops::Range;
use std::ptr::slice_from_raw_parts_mut;

use bytelane_cuda::Buffer;

use super::Key;
use crate::{Error, Result};

/// Memory of this process, with the key that tells whether the CPU may touch it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Memory {
    pub(crate) bytes: *mut [u8],
    pub(crate) key: Key,
}

// SAFETY: it is only followed under the borrow of a slice, which says who may.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Memory {
    #[inline]
    pub(crate) fn on_host(bytes: *const [u8]) -> Self {
        Self { bytes: bytes.cast_mut(), key: Key::ADDRESS_SPACE }
    }

    #[inline]
    pub(crate) fn writable(bytes: &mut [u8]) -> Self {
        Self { bytes, key: Key::ADDRESS_SPACE }
    }

    pub(crate) fn of(buffer: &Buffer) -> Self {
        let key =
            if buffer.kind().is_on_host() { Key::ADDRESS_SPACE } else { Key::GPU_ADDRESS_SPACE };
        Self { bytes: slice_from_raw_parts_mut(buffer.as_ptr(), buffer.len()), key }
    }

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
