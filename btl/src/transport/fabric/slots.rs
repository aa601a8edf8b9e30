//! A rail's descriptors. Each is a provider's context and a frame of registered memory.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::ptr::{self, slice_from_raw_parts_mut};

use bytelane_fabric::{Access, Buffer, Context, Endpoint, Region};

use super::pins::register;
use super::wire::MAX_FRAME;
use crate::{Result, valgrind};

pub(super) type SlotIndex = usize;

/// Its address is its context's, so a completion leads straight back to it.
#[repr(C)]
struct Slot {
    context: Context,
    index: SlotIndex,
    frame: UnsafeCell<MaybeUninit<[u64; MAX_FRAME.div_ceil(8)]>>,
}

/// A free list that grows as it is used. Drop it only after its endpoint.
pub(super) struct Slots {
    /// Empty unless the provider wants local memory registered. Dropped before that memory.
    regions: Vec<Region>,
    /// Boxes, held as pointers since the provider writes to them.
    all: Vec<*mut Slot>,
    free: Vec<SlotIndex>,
    limit: usize,
}

// SAFETY: the slots are this list's alone, and the provider's.
unsafe impl Send for Slots {}

impl Slots {
    pub(super) fn new(limit: usize) -> Self {
        Self { regions: Vec::new(), all: Vec::new(), free: Vec::new(), limit }
    }

    /// A free slot, or none at the limit.
    pub(super) fn take(&mut self, endpoint: &Endpoint) -> Result<Option<SlotIndex>> {
        if self.free.is_empty() && self.all.len() < self.limit {
            self.grow(endpoint)?;
        }
        Ok(self.free.pop())
    }

    fn grow(&mut self, endpoint: &Endpoint) -> Result<()> {
        let (mut slot, index) = (Box::<Slot>::new_uninit(), self.all.len());
        let place = slot.as_mut_ptr();
        // SAFETY: these are the only fields that need a value.
        let slot = unsafe {
            (&raw mut (*place).context).write(Context::new());
            (&raw mut (*place).index).write(index);
            Box::into_raw(slot.assume_init())
        };
        self.all.push(slot);
        valgrind::vouch_for(self.frame(index).addr() as u64, MAX_FRAME as u64);
        if endpoint.limits().needs_local_registration {
            // SAFETY: the slot outlasts the region.
            match unsafe { register(endpoint, (self.frame(index), None), Access::Local) } {
                Ok(region) => self.regions.push(region),
                Err(error) => {
                    // The slot stays unused, and is the last.
                    self.limit = 0;
                    return Err(error);
                }
            }
        }
        self.free.push(index);
        Ok(())
    }

    pub(super) fn in_use(&self) -> usize {
        self.all.len() - self.free.len()
    }

    pub(super) fn give_back(&mut self, index: SlotIndex) {
        self.free.push(index);
    }

    pub(super) fn context(&self, index: SlotIndex) -> Pin<&Context> {
        self.all[index].expose_provenance();
        // SAFETY: a slot never moves, and is only ever borrowed like this.
        unsafe { Pin::new_unchecked(&(*self.all[index]).context) }
    }

    /// Aligned to 8.
    pub(super) fn frame(&self, index: SlotIndex) -> *mut [u8] {
        // SAFETY: the slot is alive.
        let frame = unsafe { (*self.all[index]).frame.get() };
        slice_from_raw_parts_mut(frame.cast(), MAX_FRAME)
    }

    /// The first `len` bytes of a slot's frame.
    pub(super) fn buffer(&self, index: SlotIndex, len: usize) -> Buffer {
        assert!(len <= MAX_FRAME);
        match self.regions.get(index) {
            Some(region) => region.buffer(0..len).expect("within the frame"),
            None => Buffer::unregistered(slice_from_raw_parts_mut(self.frame(index).cast(), len)),
        }
    }

    /// # Safety
    /// `context` must be a live slot's, as the provider has returned it.
    pub(super) unsafe fn index_of(context: *const Context) -> SlotIndex {
        // SAFETY: the caller's promise, and `context` exposed the slot.
        unsafe { (*ptr::with_exposed_provenance::<Slot>(context.addr())).index }
    }

    /// For failures, whose context may be anything.
    pub(super) fn find(&self, context: *const Context) -> Option<SlotIndex> {
        self.all.iter().position(|&slot| ptr::addr_eq(slot, context))
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        self.regions.clear();
        // SAFETY: each came from a box, and the endpoint has closed.
        self.all.drain(..).for_each(|slot| drop(unsafe { Box::from_raw(slot) }));
    }
}
