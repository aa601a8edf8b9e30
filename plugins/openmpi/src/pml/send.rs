//! Sends, in every mode.

use std::ffi::{c_int, c_void};
use std::ptr::{self, slice_from_raw_parts};

use bytelane::raw::{MatchedSend, Memory, Mode};

use super::request::{self, Call, Request, Staging};
use super::wait;
use crate::datatype::Buffer;
use crate::opal::*;

/// Up to this length, some BTL has ob1 copy a message at once. So programs count on a send from a GPU
/// not to wait for its receive, and on a buffered one to need no attached space.
const OB1_EAGER_LIMIT: usize = 64 << 10;

pub(super) unsafe extern "C" fn send(
    base: *const c_void,
    count: usize,
    datatype: *mut ompi_datatype_t,
    rank: c_int,
    tag: c_int,
    mode: mca_pml_base_send_mode_t,
    comm: *mut ompi_communicator_t,
) -> c_int {
    // SAFETY: this is Open MPI's call.
    unsafe {
        let call =
            Call { buffer: Buffer::new(base, count, datatype), comm, rank, tag, mode: Some(mode) };
        if send_at_once(&call) {
            return OPAL_SUCCESS;
        }
        begin(call.spill(), true)
            .map_or_else(|code| code, |request| wait::until_complete(request, ptr::null_mut()))
    }
}

pub(super) unsafe extern "C" fn isend(
    base: *const c_void,
    count: usize,
    datatype: *mut ompi_datatype_t,
    rank: c_int,
    tag: c_int,
    mode: mca_pml_base_send_mode_t,
    comm: *mut ompi_communicator_t,
    handle: *mut *mut ompi_request_t,
) -> c_int {
    // SAFETY: this is Open MPI's call.
    unsafe {
        let call =
            Call { buffer: Buffer::new(base, count, datatype), comm, rank, tag, mode: Some(mode) };
        if send_at_once(&call) {
            *handle = &raw mut ompi_request_empty;
            return OPAL_SUCCESS;
        }
        request::hand_out(begin(call.spill(), false), handle)
    }
}

pub(super) unsafe extern "C" fn isend_init(
    base: *const c_void,
    count: usize,
    datatype: *mut ompi_datatype_t,
    rank: c_int,
    tag: c_int,
    mode: mca_pml_base_send_mode_t,
    comm: *mut ompi_communicator_t,
    handle: *mut *mut ompi_request_t,
) -> c_int {
    // SAFETY: this is Open MPI's call.
    unsafe {
        let buffer = Buffer::new(base, count, datatype);
        request::prepare(Call { buffer, comm, rank, tag, mode: Some(mode) }, handle)
    }
}

/// The usual case, which needs no request.
#[inline(always)]
unsafe fn send_at_once(call: &Call) -> bool {
    let is_awaited = call.mode == Some(MCA_PML_BASE_SEND_SYNCHRONOUS);
    let Some(bytes) = call.buffer.on_host().filter(|_| !is_awaited) else { return false };
    let communicator = call.communicator();
    let (route, envelope) = communicator.address(call.rank, call.tag);
    // SAFETY: the program leaves the bytes alone during the call.
    communicator.lane().lock().device.send_matched(route.peer, envelope, unsafe { &*bytes })
}

#[inline(never)]
unsafe fn begin(call: Call, is_blocking: bool) -> Result<Request, c_int> {
    // SAFETY: Open MPI is making the call.
    unsafe { request::begin(&call, |request| start(request, &call, is_blocking)) }
}

/// The error is MPI's code, and leaves the request active.
///
/// # Safety
/// `request` must have just been activated for `call`, and no lane may be locked.
pub(super) unsafe fn start(request: Request, call: &Call, is_blocking: bool) -> Result<(), c_int> {
    // SAFETY: the caller's promise.
    unsafe {
        if request.is_persistent() && send_at_once(call) {
            request.end(Ok(0), None);
        } else if call.mode == Some(MCA_PML_BASE_SEND_BUFFERED) {
            // The copy goes by a request of its own, which the program never sees.
            request::begin(call, |copy| {
                buffer(copy, call).map(|from| post(copy, call, from, is_blocking))
            })?
            .let_go();
            request.end(Ok(0), None);
        } else {
            let is_copied = |it: &Memory| it.key.is_gpu() && call.buffer.len <= OB1_EAGER_LIMIT;
            let in_place = call.buffer.in_place().filter(|it| !is_copied(it));
            post(request, call, in_place.map_or_else(|| pack(request, call), Ok)?, is_blocking);
        }
    }
    Ok(())
}

unsafe fn pack(request: Request, call: &Call) -> Result<Memory, c_int> {
    // SAFETY: the room is as long as the buffer.
    unsafe { request.stage_packed(call).inspect(|room| call.buffer.pack(room.bytes.cast())) }
}

/// Packs into the space that the program has attached.
unsafe fn buffer(request: Request, call: &Call) -> Result<Memory, c_int> {
    let len = call.buffer.len;
    // SAFETY: the space is as long as the buffer, and ours until the request ends.
    unsafe {
        if len <= OB1_EAGER_LIMIT {
            return pack(request, call);
        }
        // A failure makes progress, which may end the sends that have the space.
        let mut tries = (0..2).map(|_| mca_pml_base_bsend_request_alloc_buf(len));
        let space = tries.find(|space| !space.is_null()).ok_or(MPI_ERR_BUFFER as c_int)?;
        request.stage(Staging::Attached(space));
        call.buffer.pack(space.cast());
        Ok(Memory::on_host(slice_from_raw_parts(space.cast(), len)))
    }
}

unsafe fn post(request: Request, call: &Call, from: Memory, is_blocking: bool) {
    let communicator = call.communicator();
    let (route, envelope) = communicator.address(call.rank, call.tag);
    let mut send = MatchedSend::new(envelope, from);
    send.is_blocking = is_blocking;
    if call.mode == Some(MCA_PML_BASE_SEND_SYNCHRONOUS) {
        send.mode = Mode::Synchronous;
    }
    let lock = communicator.lane();
    let mut lane = lock.lock();
    // SAFETY: the program keeps its buffer until the request is complete, and the request its staging.
    unsafe {
        match lane.device.post_matched(route.peer, send, request.context()) {
            Ok(started) => request.note(started, lane),
            Err(error) => {
                drop(lane);
                request.end(Err(error), None);
            }
        }
    }
    // Then a wait for the receive finds it complete, and meets no other thread's in Open MPI.
    if route.is_own {
        let mut lane = lock.lock();
        lane.device.progress();
        request::finish_without_callbacks(lane);
    }
}
