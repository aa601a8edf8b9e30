//! Owned buffers that local peers can map, and the per-device pool that they come from.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::{fmt, ptr};

use antidote::Mutex;

use crate::Result;
use crate::memory::arena::Arena;
use crate::memory::slabs::{Block, Slabs};
use crate::memory::{Key, Memory, Remote};

/// Bytes that are registered with the transports, so that sending them costs no more than a copy.
///
/// Get one from [`Device::buffer`](crate::Device::buffer). An operation takes the buffer and gives
/// it back when it has finished. It is aligned to 64 bytes, and is registered for every device of the
/// same [`Job`](crate::Job).
pub struct Buffer {
    block: Block,
    start: Remote,
    len: usize,
    pool: Arc<Pool>,
}

impl Buffer {
    /// The bytes, with no claim to be their only user.
    #[inline]
    pub(crate) fn bytes(&self) -> *mut [u8] {
        ptr::slice_from_raw_parts_mut(self.start.address as *mut u8, self.len)
    }

    /// Those, as the peers of the job that has `pool` must name them.
    pub(crate) fn memory_in(&self, pool: &Pool) -> Memory {
        let is_own = Arc::ptr_eq(&self.pool.arena, &pool.arena);
        Memory {
            bytes: self.bytes(),
            key: if is_own { self.start.key } else { Key::ADDRESS_SPACE },
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the block is this buffer's alone, and peers use it only while a device holds it.
        unsafe { &*self.bytes() }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { &mut *self.bytes() }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.pool.slabs.lock().give_back(self.block);
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("len", &self.len).finish()
    }
}

/// The lock is contended only when another thread drops one of this device's buffers.
#[repr(align(128))]
pub(crate) struct Pool {
    arena: Arc<Arena>,
    slabs: Mutex<Slabs>,
}

impl Pool {
    pub(crate) fn new(arena: Arc<Arena>) -> Arc<Self> {
        Arc::new(Self { arena, slabs: Mutex::default() })
    }

    /// A buffer that may hold what an earlier one did.
    pub(crate) fn take(self: &Arc<Self>, len: usize) -> Result<Buffer> {
        let (block, start) = self.slabs.lock().take(len, &self.arena)?;
        Ok(Buffer { block, start, len, pool: self.clone() })
    }
}
