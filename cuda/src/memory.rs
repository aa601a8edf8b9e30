//! Allocates and frees each kind of memory.

use std::alloc::{self, Layout};
use std::ptr;

use crate::sys::{self, Address};
use crate::{Context, Error, Kind, Result};

/// What CUDA promises for its own allocations.
const ALIGNMENT: usize = 256;

/// Frees its memory when it is dropped.
#[derive(Debug)]
pub(crate) struct Memory {
    address: Address,
    source: Source,
}

#[derive(Debug)]
enum Source {
    Heap(Layout),
    Driver(Context, Kind),
}

impl Memory {
    pub fn zeroed_on_heap(len: usize) -> Result<Self> {
        let shortage = Error::OutOfHostMemory { len };
        let layout = Layout::from_size_align(len.max(1), ALIGNMENT).or(Err(shortage.clone()))?;
        // SAFETY: the size is not zero.
        match unsafe { alloc::alloc_zeroed(layout) }.expose_provenance() {
            0 => Err(shortage),
            address => Ok(Self { address, source: Source::Heap(layout) }),
        }
    }

    /// Pinned, managed or device memory, which holds anything at first.
    pub fn from_driver(context: Context, kind: Kind, len: usize) -> Result<Self> {
        let len = len.max(1); // The driver refuses zero.
        // SAFETY: each call writes only the address.
        let address = context.fetch(|driver, new| unsafe {
            match kind {
                Kind::Host | Kind::Pinned => {
                    driver.cuMemHostAlloc(new, len, sys::HOST_ALLOC_PORTABLE)
                }
                Kind::Managed => driver.cuMemAllocManaged(new, len, sys::MANAGED_ATTACH_GLOBAL),
                Kind::Device => driver.cuMemAlloc_v2(new, len),
            }
        })?;
        Ok(Self { address, source: Source::Driver(context, kind) })
    }

    pub fn start(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the memory goes back where it came from, once.
        unsafe {
            match self.source {
                Source::Heap(layout) => alloc::dealloc(self.start(), layout),
                // This fails only if the context has gone, and taken the memory along.
                Source::Driver(context, kind) => {
                    let _ = context.run(|driver| match kind {
                        Kind::Host | Kind::Pinned => driver.cuMemFreeHost(self.address),
                        Kind::Managed | Kind::Device => driver.cuMemFree_v2(self.address),
                    });
                }
            }
        }
    }
}
