//! Sending, with and without a fragment.
//!
//! A fragment is never refused. ob1 would park the send and retry it out of turn, and with 65,536
//! parked its sequence numbers would match the wrong receives. Each fragment belongs to a request
//! that is still open, so the program bounds their number.

use std::ffi::{c_int, c_void};
use std::{ptr, slice};

use bytelane::raw::{MAX_HEAD, Posted};

use super::convertor;
use super::endpoint::Endpoint;
use super::fragment::Fragment;
use crate::finalize;
use crate::opal::*;
use crate::runtime::runtime;

/// What `btl_send` returns when the fragment has gone and no callback will follow.
const SENT: c_int = 1;

pub(crate) unsafe extern "C" fn sendi(
    _: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    convertor: *mut opal_convertor_t,
    header: *mut c_void,
    header_len: usize,
    payload_len: usize,
    _order: u8,
    flags: u32,
    tag: mca_btl_base_tag_t,
    fallback: *mut *mut mca_btl_base_descriptor_t,
) -> c_int {
    // SAFETY: Open MPI passes a live endpoint, a header, and a convertor for the payload.
    let (endpoint, header, payload) = unsafe {
        let payload = convertor::in_place(convertor, payload_len).map(|payload| &*payload);
        (Endpoint::from_raw(endpoint), slice::from_raw_parts(header.cast(), header_len), payload)
    };
    let (lane, peer) = endpoint.home;
    let mut lane = lane.lock();
    // An error other than a full queue will come up again in `send`.
    if let Some(payload) = payload
        && lane.device.send_unless_bursting(peer, tag.into(), header, payload).is_ok()
    {
        return OPAL_SUCCESS;
    }
    drop(lane);
    if !fallback.is_null() {
        // SAFETY: it is not null, so it is writable.
        unsafe { *fallback = new_fragment(endpoint, flags, header_len + payload_len, &[]).cast() };
    }
    OPAL_ERR_OUT_OF_RESOURCE
}

#[inline]
fn new_fragment(
    endpoint: &Endpoint,
    flags: u32,
    room: usize,
    user_data: *const [u8],
) -> *mut Fragment {
    let spare = endpoint.home.0.lock().free_fragments.pop();
    spare.unwrap_or_default().prepare(endpoint, flags, room, user_data)
}

pub(crate) unsafe extern "C" fn alloc(
    _: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    _order: u8,
    size: usize,
    flags: u32,
) -> *mut mca_btl_base_descriptor_t {
    // SAFETY: Open MPI passes a live endpoint.
    new_fragment(unsafe { Endpoint::from_raw(endpoint) }, flags, size, &[]).cast()
}

pub(crate) unsafe extern "C" fn prepare_src(
    module: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    convertor: *mut opal_convertor_t,
    _order: u8,
    reserve: usize,
    size: *mut usize,
    flags: u32,
) -> *mut mca_btl_base_descriptor_t {
    // SAFETY: Open MPI passes a live endpoint, and a convertor with at least `size` bytes left. A
    // new fragment is ours alone, and has the room that was asked for.
    unsafe {
        let endpoint = Endpoint::from_raw(endpoint);
        if let Some(user_data) =
            convertor::in_place(convertor, *size).filter(|_| reserve <= MAX_HEAD)
        {
            return new_fragment(endpoint, flags, reserve, user_data).cast();
        }
        let fragment = new_fragment(endpoint, flags, reserve + *size, &[]);
        let room = (*fragment).own_bytes().cast::<u8>().cast_mut().add(reserve);
        let Some(packed) = convertor::pack(convertor, room, *size) else {
            free(module, fragment.cast());
            return ptr::null_mut();
        };
        (*fragment).truncate(reserve + packed);
        *size = packed;
        fragment.cast()
    }
}

pub(crate) unsafe extern "C" fn free(
    _: *mut mca_btl_base_module_t,
    descriptor: *mut mca_btl_base_descriptor_t,
) -> c_int {
    let fragment = descriptor.cast::<Fragment>();
    // SAFETY: Open MPI passes one of our fragments, and is done with it.
    unsafe { runtime().lane((*fragment).lane).lock().recycle(fragment) };
    OPAL_SUCCESS
}

/// What does not fit waits in the engine's backlog.
pub(crate) unsafe extern "C" fn send(
    _: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    descriptor: *mut mca_btl_base_descriptor_t,
    tag: mca_btl_base_tag_t,
) -> c_int {
    let address = descriptor.cast::<Fragment>();
    // SAFETY: Open MPI passes a live endpoint, and one of our fragments, filled in.
    let ((lane, peer), fragment) = unsafe { (Endpoint::from_raw(endpoint).home, &*address) };
    let (head, body): (&[u8], _) = match (fragment.own_bytes(), fragment.user_data()) {
        (own, user_data) if user_data.is_empty() => (&[], own),
        // SAFETY: as above.
        (own, user_data) => (unsafe { &*own }, user_data),
    };
    let mut lane = lane.lock();
    // SAFETY: neither the fragment nor the user's data is reused until the callback.
    let posted = unsafe { lane.device.post_send(peer, tag.into(), head, body, address as u64) };
    match finalize::excuse(posted, Posted::Done(0)) {
        Ok(Posted::Pending) => {}
        // Called back at once, ob1 would send a long message's pieces by recursion.
        Ok(Posted::Done(_)) if fragment.has_flag(MCA_BTL_DES_SEND_ALWAYS_CALLBACK) => {
            lane.sent.push_back(address);
        }
        Ok(Posted::Done(_)) => {
            if fragment.has_flag(MCA_BTL_DES_FLAGS_BTL_OWNERSHIP) {
                // SAFETY: it has gone, and Open MPI gave it up.
                unsafe { lane.recycle(address) };
            }
            return SENT;
        }
        Err(error) => {
            drop(lane);
            runtime().fail(&error);
        }
    }
    OPAL_SUCCESS
}
