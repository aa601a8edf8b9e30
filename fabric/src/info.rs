//! Ownership of `fi_info` lists.

use std::ptr;

use crate::library::Library;
use crate::{Code, Result, sys};

/// A list that the library allocated. Its structures may be shorter than the headers say, so
/// fields are reached through raw pointers and never through a reference to the whole.
#[derive(Debug)]
pub(crate) struct Info {
    raw: *mut sys::fi_info,
    pub library: &'static Library,
}

// SAFETY: it is plain heap memory, which is only read once shared.
unsafe impl Send for Info {}
// SAFETY: as above.
unsafe impl Sync for Info {}

impl Info {
    /// One entry, with all of its attribute structures present and zeroed.
    pub fn blank(library: &'static Library) -> Result<Self> {
        // SAFETY: null is allowed.
        unsafe { Self::copy(library, ptr::null()) }
    }

    /// # Safety
    /// `raw` must be a list from `library` that nothing else will free.
    pub unsafe fn adopt(library: &'static Library, raw: *mut sys::fi_info) -> Self {
        Self { raw, library }
    }

    /// # Safety
    /// `entry` must be valid or null.
    unsafe fn copy(library: &'static Library, entry: *const sys::fi_info) -> Result<Self> {
        // SAFETY: the caller vouches for the entry.
        let raw = unsafe { (library.dupinfo)(entry) };
        if raw.is_null() {
            return Err(Code::NO_MEMORY.during("fi_dupinfo"));
        }
        Ok(Self { raw, library })
    }

    /// A copy of each entry, on its own.
    pub fn entries(&self) -> Result<Vec<Self>> {
        let mut entries = Vec::new();
        let mut entry = self.raw;
        while !entry.is_null() {
            // SAFETY: the entry belongs to this list.
            unsafe {
                entries.push(Self::copy(self.library, entry)?);
                entry = (*entry).next;
            }
        }
        Ok(entries)
    }

    pub fn raw(&self) -> *mut sys::fi_info {
        self.raw
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: the library allocated the list, and this is its only owner.
        unsafe { (self.library.freeinfo)(self.raw) }
    }
}
