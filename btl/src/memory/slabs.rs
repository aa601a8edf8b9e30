//! Extents that are cut into blocks of one size, and go back to the system when too many are idle.

use std::collections::HashMap;
use std::sync::Arc;

use crate::Result;
use crate::memory::Remote;
use crate::memory::arena::{Arena, Extent, Purpose};

const SMALLEST: usize = 64;

/// Blocks up to a quarter of this share a slab of this size. A larger one has a slab to itself.
const SHARED_SLAB: usize = 256 << 10;

/// Bytes of wholly free slabs that are kept for reuse.
const IDLE_BYTES: usize = 128 << 20;

#[derive(Clone, Copy)]
pub(super) struct Block {
    slab: usize,
    offset: usize,
}

struct Slab {
    extent: Extent,
    capacity: usize,
    /// The offsets of its free blocks.
    free: Vec<usize>,
}

impl Slab {
    /// Its length if it is wholly free, and otherwise 0.
    fn idle_bytes(&self) -> usize {
        let len = self.extent.memory().len();
        if self.free.len() * self.capacity == len { len } else { 0 }
    }
}

/// The slabs whose blocks have one capacity.
#[derive(Default)]
struct Class {
    /// Those with a free block. The last is used first, since it is the likeliest to be in a cache.
    open: Vec<usize>,
    idle_bytes: usize,
}

#[derive(Default)]
pub(super) struct Slabs {
    slabs: slab::Slab<Slab>,
    classes: HashMap<usize, Class>,
    idle_bytes: usize,
}

impl Slabs {
    /// A block of at least `len` bytes, and where it starts.
    pub(super) fn take(&mut self, len: usize, arena: &Arc<Arena>) -> Result<(Block, Remote)> {
        let capacity = capacity_for(len);
        if self.classes.entry(capacity).or_default().open.is_empty() {
            self.add_slab(capacity, arena)?;
        }
        let class = self.classes.entry(capacity).or_default();
        let index = class.open[class.open.len() - 1];
        let slab = &mut self.slabs[index];
        class.idle_bytes -= slab.idle_bytes();
        self.idle_bytes -= slab.idle_bytes();
        let offset = slab.free.pop().expect("an open slab has a free block");
        if slab.free.is_empty() {
            class.open.pop();
        }
        Ok((Block { slab: index, offset }, slab.extent.start().offset(offset)))
    }

    #[cold]
    fn add_slab(&mut self, capacity: usize, arena: &Arc<Arena>) -> Result<()> {
        let len = if is_small(capacity) { SHARED_SLAB } else { capacity };
        // Idle slabs must not be what reaches a limit.
        let extent = arena.allocate(len, Purpose::Buffers).or_else(|_| {
            self.release_idle_but(capacity);
            arena.allocate(len, Purpose::Buffers)
        })?;
        let free = (0..len).step_by(capacity).rev().collect();
        let class = self.classes.entry(capacity).or_default();
        class.open.push(self.slabs.insert(Slab { extent, capacity, free }));
        class.idle_bytes += len;
        self.idle_bytes += len;
        Ok(())
    }

    pub(super) fn give_back(&mut self, block: Block) {
        let slab = &mut self.slabs[block.slab];
        let class = self.classes.entry(slab.capacity).or_default();
        if slab.free.is_empty() {
            class.open.push(block.slab);
        }
        slab.free.push(block.offset);
        class.idle_bytes += slab.idle_bytes();
        self.idle_bytes += slab.idle_bytes();
        if self.idle_bytes > IDLE_BYTES {
            self.shrink(block.slab);
        }
    }

    /// Other sizes go first, since the one in use now is worth more. Then the `newest` idle slab does.
    #[cold]
    fn shrink(&mut self, newest: usize) {
        let capacity = self.slabs[newest].capacity;
        self.release_idle_but(capacity);
        let class = self.classes.entry(capacity).or_default();
        if class.idle_bytes > IDLE_BYTES {
            let position = class.open.iter().rposition(|&index| index == newest);
            class.open.remove(position.expect("an idle slab is open"));
            class.idle_bytes -= self.slabs.remove(newest).idle_bytes();
        }
        self.idle_bytes = class.idle_bytes;
    }

    fn release_idle_but(&mut self, capacity: usize) {
        for (_, other) in
            self.classes.iter_mut().filter(|(it, class)| **it != capacity && class.idle_bytes > 0)
        {
            other.open.retain(|&index| {
                self.slabs[index].idle_bytes() == 0 || self.slabs.try_remove(index).is_none()
            });
            self.idle_bytes -= std::mem::take(&mut other.idle_bytes);
        }
    }
}

/// Small sizes round up to a power of two, and large ones by at most a quarter.
fn capacity_for(len: usize) -> usize {
    let Some(power) = len.max(SMALLEST).checked_next_power_of_two() else { return len };
    if is_small(power) { power } else { len.next_multiple_of(power / 8) }
}

fn is_small(capacity: usize) -> bool {
    capacity <= SHARED_SLAB / 4
}
