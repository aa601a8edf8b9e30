//! Owned buffers that local peers can map, and the per-device pool that they come from.

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::{fmt, ptr};

use antidote::Mutex;

use crate::Result;
use crate::memory::arena::{Arena, Extent, Purpose};
use crate::memory::{Key, Memory, Remote};

const SMALLEST: usize = 64;

/// Buffers up to a quarter of this are cut from extents of this size, which the pool keeps.
const SLAB: usize = 256 << 10;

/// Bytes of larger buffers that a pool keeps for reuse.
const SPARE_BYTES: usize = 128 << 20;

/// Bytes that are registered with the transports, so that sending them costs no more than a copy.
///
/// Get one from [`Device::buffer`](crate::Device::buffer). An operation takes the buffer and gives
/// it back when it has finished. It is aligned to 64 bytes, and is registered for every device of the
/// same [`Job`](crate::Job).
pub struct Buffer {
    /// Present until the buffer is dropped.
    block: Option<Block>,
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
        if let Some(block) = self.block.take() {
            self.pool.spares.lock().keep(capacity_for(self.len), block);
        }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("len", &self.len).finish()
    }
}

struct Block {
    extent: Arc<Extent>,
    offset: usize,
}

/// Small sizes round up to a power of two, and large ones by at most a quarter.
fn capacity_for(len: usize) -> usize {
    let Some(power) = len.max(SMALLEST).checked_next_power_of_two() else { return len };
    if is_small(power) { power } else { len.next_multiple_of(power / 8) }
}

fn is_small(capacity: usize) -> bool {
    capacity <= SLAB / 4
}

/// The lock is contended only when another thread drops one of this device's buffers.
#[repr(align(128))]
pub(crate) struct Pool {
    arena: Arc<Arena>,
    spares: Mutex<Spares>,
}

impl Pool {
    pub(crate) fn new(arena: Arc<Arena>) -> Arc<Self> {
        Arc::new(Self { arena, spares: Mutex::default() })
    }

    /// A buffer that may hold what an earlier one did.
    pub(crate) fn take(self: &Arc<Self>, len: usize) -> Result<Buffer> {
        let block = self.spares.lock().take(capacity_for(len), &self.arena)?;
        let start = block.extent.start().offset(block.offset);
        Ok(Buffer { block: Some(block), start, len, pool: self.clone() })
    }
}

#[derive(Default)]
struct Spares {
    by_capacity: HashMap<usize, Vec<Block>>,
    large_bytes: usize,
}

impl Spares {
    fn take(&mut self, capacity: usize, arena: &Arc<Arena>) -> Result<Block> {
        let blocks = self.by_capacity.entry(capacity).or_default();
        if let Some(block) = blocks.pop() {
            self.large_bytes -= if is_small(capacity) { 0 } else { capacity };
            return Ok(block);
        }
        let len = if is_small(capacity) { SLAB } else { capacity };
        let extent = Arc::new(arena.allocate(len, Purpose::Buffers)?);
        let others = (capacity..len).step_by(capacity).rev();
        blocks.extend(others.map(|offset| Block { extent: extent.clone(), offset }));
        Ok(Block { extent, offset: 0 })
    }

    fn keep(&mut self, capacity: usize, block: Block) {
        if !is_small(capacity) {
            if self.large_bytes + capacity > SPARE_BYTES {
                // The size that is in use now is worth more than those that were.
                self.by_capacity.retain(|&other, _| is_small(other) || other == capacity);
                self.large_bytes = capacity * self.by_capacity.get(&capacity).map_or(0, Vec::len);
            }
            if self.large_bytes + capacity > SPARE_BYTES {
                return;
            }
            self.large_bytes += capacity;
        }
        self.by_capacity.entry(capacity).or_default().push(block);
    }
}
