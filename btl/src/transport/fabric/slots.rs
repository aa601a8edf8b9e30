//! A rail's descriptors. Each is a provider's context and a frame of registered memory.

use std::alloc::{GlobalAlloc, Layout, System, handle_alloc_error};
use std::pin::Pin;
use std::ptr::{self, slice_from_raw_parts_mut};

use bytelane_fabric::{Access, Buffer, Context, Endpoint, Region};
use rustix::param::page_size;

use super::registration::register;
use super::wire::MAX_FRAME;
use crate::Result;
use crate::sys::valgrind;

pub(super) type SlotIndex = usize;

/// Its address is its context's, so a completion leads straight back to it.
#[repr(C)]
struct Slot {
    context: Context,
    index: SlotIndex,
    frame: *mut u8,
}

/// Whole pages, since older kernels withhold registered pages from a forked child.
fn frame_layout() -> Layout {
    Layout::from_size_align(MAX_FRAME, page_size()).expect("a page's size").pad_to_align()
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
        // SAFETY: the size is not zero. The global allocator may remap its blocks at a fork.
        let (frame, index) = (unsafe { System.alloc(frame_layout()) }, self.all.len());
        if frame.is_null() {
            handle_alloc_error(frame_layout());
        }
        self.all.push(Box::into_raw(Box::new(Slot { context: Context::new(), index, frame })));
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

    pub(super) fn frame(&self, index: SlotIndex) -> *mut [u8] {
        // SAFETY: the slot is alive.
        let frame = unsafe { (*self.all[index]).frame };
        slice_from_raw_parts_mut(frame, MAX_FRAME)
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
        for slot in self.all.drain(..) {
            // SAFETY: both came from `grow`, and the endpoint has closed.
            unsafe { System.dealloc(Box::from_raw(slot).frame, frame_layout()) };
        }
    }
}
