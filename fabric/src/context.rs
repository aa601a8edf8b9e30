//! The memory that a provider may use for each operation.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::marker::PhantomPinned;
use std::pin::Pin;

use crate::sys;

/// Identifies a posted operation, and lends the provider 64 bytes until it completes.
///
/// As the first field of a `#[repr(C)]` descriptor, its address is also the descriptor's.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Context {
    scratch: UnsafeCell<[u64; 8]>,
    pinned: PhantomPinned,
}

const _: () = assert!(size_of::<Context>() >= size_of::<sys::fi_context2>());

impl Context {
    /// A context that no operation uses.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn raw(self: Pin<&Self>) -> *mut c_void {
        self.scratch.get().cast()
    }
}
