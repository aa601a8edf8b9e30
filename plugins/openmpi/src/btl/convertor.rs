//! Reads user data through Open MPI's datatype engine.

use std::ptr::slice_from_raw_parts;

use crate::opal::*;
use crate::version::CONVERTOR_ON_GPU;

/// The next `len` bytes where they lie, if the datatype lets them be sent as they are.
///
/// # Safety
/// `convertor` must be prepared for sending, unless `len` is 0.
#[inline(always)]
pub(crate) unsafe fn in_place(
    convertor: *const opal_convertor_t,
    len: usize,
) -> Option<*const [u8]> {
    if len == 0 {
        return Some(&[]);
    }
    // SAFETY: the caller's promise.
    let convertor = unsafe { &*convertor };
    let has = |flags: u32| convertor.flags & flags != 0;
    let gapless = has(OPAL_DATATYPE_FLAG_NO_GAPS)
        || (convertor.count == 1 && has(OPAL_DATATYPE_FLAG_CONTIGUOUS));
    (gapless && has(CONVERTOR_HOMOGENEOUS) && !has(CONVERTOR_ON_GPU)).then(|| {
        // SAFETY: a prepared convertor has a datatype.
        let lower_bound = unsafe { (*convertor.pDesc).true_lb };
        let start =
            convertor.pBaseBuf.wrapping_add(convertor.bConverted).wrapping_offset(lower_bound);
        slice_from_raw_parts(start.cast_const(), len)
    })
}

/// Packs at most `len` bytes at `to`, and returns how many.
///
/// # Safety
/// `convertor` must be prepared for sending, and `to` writable for `len` bytes.
pub(crate) unsafe fn pack(
    convertor: *mut opal_convertor_t,
    to: *mut u8,
    mut len: usize,
) -> Option<usize> {
    let mut room = iovec { iov_base: to.cast(), iov_len: len };
    // SAFETY: the caller's promise.
    (unsafe { opal_convertor_pack(convertor, &mut room, &mut 1, &mut len) } >= 0).then_some(len)
}
