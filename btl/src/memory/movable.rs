//! Memory that a peer gets only by messages, which this process's CPU answers. No peer learns where
//! it lies, so it can be moved at any time, without waiting for one.

use std::ptr::slice_from_raw_parts_mut;
use std::sync::Arc;

use rustix::io::Errno;

use super::regions::{Regions, random_key};
use super::{Key, Memory, Remote};
use crate::Result;
use crate::base::error::Doing;

/// Where it starts, as peers name it. No process has memory there.
const START: u64 = 1 << 63;

impl Remote {
    pub(crate) fn is_movable(self) -> bool {
        self.address >= START
    }
}

/// Offered to peers until this is dropped.
pub(crate) struct Movable {
    regions: Arc<Regions>,
    key: Key,
    bytes: *const [u8],
    /// Where they are once they have moved.
    copy: Vec<u8>,
}

impl Movable {
    pub(crate) fn new(regions: Arc<Regions>, bytes: *const [u8]) -> Result<Self> {
        let key = random_key(Key::HOST_MARK)?;
        regions.insert(key, START..START + bytes.len() as u64, None);
        regions.relocate(key, Some(bytes.cast::<u8>() as u64));
        Ok(Self { regions, key, bytes, copy: Vec::new() })
    }

    /// As peers must name it.
    pub(crate) fn name(&self) -> Memory {
        Memory { bytes: slice_from_raw_parts_mut(START as _, self.bytes.len()), key: self.key }
    }

    /// Goes on with a copy. It returns once the original is no longer used.
    ///
    /// # Safety
    /// That must still be readable.
    pub(crate) unsafe fn move_to_copy(&mut self) -> Result<()> {
        let reserved = self.copy.try_reserve_exact(self.bytes.len());
        reserved.map_err(|_| Errno::NOMEM).doing("copy a message that has timed out")?;
        // SAFETY: the caller's promise.
        self.copy.extend_from_slice(unsafe { &*self.bytes });
        self.regions.relocate(self.key, Some(self.copy.as_ptr() as u64));
        Ok(())
    }
}

impl Drop for Movable {
    fn drop(&mut self) {
        self.regions.relocate(self.key, None);
    }
}
