//! Writes long messages past the caches, where that is faster.

use crate::sys;
use crate::transport::Outgoing;

/// Whether it pays for a far reader. A lone message finds its lines claimed already, so the caches
/// serve it for longer.
#[inline(always)]
pub(super) fn pays(len: usize, more_to_come: bool) -> bool {
    len >= if more_to_come { 2 << 10 } else { 6 << 10 }
}

/// # Safety
/// As for [`Outgoing::copy_to`].
#[inline(never)]
pub(super) unsafe fn copy(message: Outgoing<'_>, place: *mut u8) {
    let (head, body) = message.parts();
    // SAFETY: the caller's promise.
    unsafe {
        sys::copy(head.as_ptr(), place, head.len());
        sys::stream(body.cast(), place.add(head.len()), body.len());
    }
}
