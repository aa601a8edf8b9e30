//! Ownership of libfabric's objects, and calls through their function tables.

use std::fmt::Debug;
use std::sync::Arc;
use std::{mem, ptr};

use crate::error::check;
use crate::{Result, sys};

/// Calls a slot of a function table, as the headers' inline functions do, and yields its status.
/// A missing table or slot yields `-FI_ENOSYS`. Tables grow between releases, so this reads only
/// the slot, and only if the table is long enough.
macro_rules! call {
    ($table:expr, $slot:ident($($argument:expr),* $(,)?)) => {{
        let table = $table;
        let present = !table.is_null()
            && (*table).size > (&raw const (*table).$slot).addr() - table.addr();
        match if present { (*table).$slot } else { None } {
            Some(function) => function($($argument),*) as isize,
            None => -($crate::sys::FI_ENOSYS as isize),
        }
    }};
}
pub(crate) use call;

/// Something that must outlive an object.
pub(crate) type Parent = Arc<dyn Debug + Send + Sync>;

/// An open object, which is closed before its parents are released.
#[derive(Debug)]
pub(crate) struct Object<T> {
    raw: *mut T,
    parents: Vec<Parent>,
}

// SAFETY: every query demands `FI_THREAD_SAFE`.
unsafe impl<T> Send for Object<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Object<T> {}

impl<T> Object<T> {
    /// # Safety
    /// `T` must start with a `fid`. If `open` succeeds it must have stored a new object, which
    /// depends on nothing but `parents`.
    pub unsafe fn open(
        call: &'static str,
        parents: Vec<Parent>,
        open: impl FnOnce(*mut *mut T) -> isize,
    ) -> Result<Self> {
        let mut raw = ptr::null_mut();
        check(call, open(&mut raw))?;
        Ok(Self { raw, parents })
    }

    pub fn raw(&self) -> *mut T {
        self.raw
    }

    pub fn fid(&self) -> *mut sys::fid {
        self.raw.cast()
    }

    /// # Safety
    /// `other` must be one of this object's parents.
    pub unsafe fn bind<U>(&self, call: &'static str, other: &Object<U>, flags: u64) -> Result<()> {
        // SAFETY: both are open, and `other` will be closed last.
        let status = unsafe { call!((*self.fid()).ops, bind(self.fid(), other.fid(), flags)) };
        check(call, status).map(drop)
    }

    pub fn enable(&self, call: &'static str) -> Result<()> {
        // SAFETY: the object is open, and this command takes no argument.
        let status = unsafe {
            call!((*self.fid()).ops, control(self.fid(), sys::FI_ENABLE as _, ptr::null_mut()))
        };
        check(call, status).map(drop)
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: the object is open, and whatever depended on it has been closed.
        let status = unsafe { call!((*self.fid()).ops, close(self.fid())) };
        if status != 0 {
            // rxm refuses while it holds a send. The object lives on, so its parents must too.
            mem::forget(mem::take(&mut self.parents));
        }
    }
}
