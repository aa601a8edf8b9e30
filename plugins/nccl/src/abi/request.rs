//! A request as NCCL holds it: the address of its connection plus its slot, so posting allocates
//! nothing and closing leaks nothing.

use std::ffi::c_void;
use std::ptr;

use crate::link::{Connection, MAX_SENDS, Slot};

#[repr(align(256))]
pub(super) struct Comm(pub(super) Connection);

const _: () = assert!(MAX_SENDS <= align_of::<Comm>() && MAX_SENDS - 1 <= Slot::MAX as usize);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Request(*const c_void);

impl Request {
    pub(super) const NONE: Self = Self(ptr::null());

    pub(super) fn new(comm: &Comm, slot: Option<Slot>) -> Self {
        let start = ptr::from_ref(comm).cast::<c_void>();
        slot.map_or(Self::NONE, |slot| Self(start.wrapping_byte_add(slot.into())))
    }

    /// # Safety
    /// It must have come from [`new`](Self::new) with a slot, and its comm must outlast `'a`.
    pub(super) unsafe fn parts<'a>(self) -> (&'a Connection, Slot) {
        let slot = self.0.addr() % align_of::<Comm>();
        // SAFETY: the caller's promise.
        (unsafe { &(*self.0.byte_sub(slot).cast::<Comm>()).0 }, slot as Slot)
    }
}
