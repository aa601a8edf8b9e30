//! Receives, by pattern or of a message that a matched probe has claimed.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use bytelane::raw::{Claimed, Glance, Memory, Status};

use super::request::{self, Call, Request};
use super::{probe, wait};
use crate::datatype::Buffer;
use crate::lane::Lane;
use crate::lock::{Guard, Lock};
use crate::object;
use crate::opal::*;

/// They take about a microsecond. After a longer wait, the cost of a request hardly shows.
const LOOKS_BEFORE_POSTING: u32 = 256;

/// A rank whose receives never wait must still advance its windows and nonblocking collectives.
const RECEIVES_PER_PROGRESS: u32 = 128;

pub(super) unsafe extern "C" fn recv(
    base: *mut c_void,
    count: usize,
    datatype: *mut ompi_datatype_t,
    rank: c_int,
    tag: c_int,
    comm: *mut ompi_communicator_t,
    status: *mut ompi_status_public_t,
) -> c_int {
    // SAFETY: this is Open MPI's call.
    unsafe {
        let call = Call { buffer: Buffer::new(base, count, datatype), comm, rank, tag, mode: None };
        let (lane, mut is_progress_due) = (call.communicator().lane(), false);
        let code = match receive_at_once(&call, &mut is_progress_due) {
            Some(received) => {
                probe::describe(received, status);
                OPAL_SUCCESS
            }
            None => receive_by_request(call.spill(), status),
        };
        if is_progress_due {
            progress_elsewhere(lane);
        }
        code
    }
}

/// A poll of this lane would copy the messages of the next receives from their ring to the store.
#[cold]
fn progress_elsewhere(lane: &Lock<Lane>) {
    lane.lock().skips_polls = true;
    // SAFETY: no lane is locked.
    unsafe { opal_progress() };
    lane.lock().skips_polls = false;
}

/// The usual case, which needs no request.
#[inline(always)]
unsafe fn receive_at_once(call: &Call, is_progress_due: &mut bool) -> Option<Status> {
    let communicator = call.communicator();
    let to = call.buffer.on_host();
    let (pattern, mut lane) =
        (communicator.pattern(call.rank, call.tag), communicator.lane().lock());
    lane.receives = lane.receives.wrapping_add(1);
    *is_progress_due = lane.receives.is_multiple_of(RECEIVES_PER_PROGRESS);
    // SAFETY: the program leaves the bytes alone during the call, and the flag is a plain one.
    let (to, is_crowded) =
        unsafe { (&mut *(to? as *mut [MaybeUninit<u8>]), opal_progress_yield_when_idle) };
    for _ in 0..if is_crowded || object::uses_threads() { 1 } else { LOOKS_BEFORE_POSTING } {
        match lane.device.receive_matched(pattern, to) {
            Glance::Message(status) => return Some(status),
            Glance::Nothing => {}
            Glance::Poll => break,
        }
    }
    None
}

#[inline(never)]
unsafe fn receive_by_request(call: Call, status: *mut ompi_status_public_t) -> c_int {
    // SAFETY: Open MPI is making the call.
    unsafe {
        begin(&call).map_or_else(|code| code, |request| wait::until_complete(request, status))
    }
}

pub(super) unsafe extern "C" fn irecv(
    base: *mut c_void,
    count: usize,
    datatype: *mut ompi_datatype_t,
    rank: c_int,
    tag: c_int,
    comm: *mut ompi_communicator_t,
    handle: *mut *mut ompi_request_t,
) -> c_int {
    // SAFETY: this is Open MPI's call.
    unsafe {
        let call = Call { buffer: Buffer::new(base, count, datatype), comm, rank, tag, mode: None };
        request::hand_out(begin(&call), handle)
    }
}

pub(super) unsafe extern "C" fn irecv_init(
    base: *mut c_void,
    count: usize,
    datatype: *mut ompi_datatype_t,
    rank: c_int,
    tag: c_int,
    comm: *mut ompi_communicator_t,
    handle: *mut *mut ompi_request_t,
) -> c_int {
    // SAFETY: this is Open MPI's call.
    unsafe {
        let buffer = Buffer::new(base, count, datatype);
        request::prepare(Call { buffer, comm, rank, tag, mode: None }, handle)
    }
}

pub(super) unsafe extern "C" fn mrecv(
    base: *mut c_void,
    count: usize,
    datatype: *mut ompi_datatype_t,
    message: *mut *mut ompi_message_t,
    status: *mut ompi_status_public_t,
) -> c_int {
    // SAFETY: this is Open MPI's call.
    unsafe {
        let request = begin_claimed(Buffer::new(base, count, datatype), message);
        request.map_or_else(|code| code, |request| wait::until_complete(request, status))
    }
}

pub(super) unsafe extern "C" fn imrecv(
    base: *mut c_void,
    count: usize,
    datatype: *mut ompi_datatype_t,
    message: *mut *mut ompi_message_t,
    handle: *mut *mut ompi_request_t,
) -> c_int {
    // SAFETY: this is Open MPI's call.
    unsafe { request::hand_out(begin_claimed(Buffer::new(base, count, datatype), message), handle) }
}

/// The usual case takes the lane's lock once.
#[inline(always)]
unsafe fn begin(call: &Call) -> Result<Request, c_int> {
    // SAFETY: Open MPI is making the call.
    unsafe {
        let Some(bytes) = call.buffer.on_host() else {
            return begin_elsewhere(call.spill());
        };
        let mut lane = call.communicator().lane().lock();
        let request = Request::new(&mut lane, call);
        post(request, call, Memory::on_host(bytes), lane);
        Ok(request)
    }
}

#[inline(never)]
unsafe fn begin_elsewhere(call: Call) -> Result<Request, c_int> {
    // SAFETY: Open MPI is making the call.
    unsafe { request::begin(&call, |request| start(request, &call, None)) }
}

unsafe fn begin_claimed(
    buffer: Buffer,
    message: *mut *mut ompi_message_t,
) -> Result<Request, c_int> {
    // SAFETY: the message is from a matched probe, and has retained its communicator.
    unsafe {
        let (comm, claimed) = probe::take(message);
        let call = Call { buffer, comm, rank: MPI_ANY_SOURCE, tag: MPI_ANY_TAG, mode: None };
        let request = request::begin(&call, |request| start(request, &call, Some(claimed)));
        object::release(comm.cast());
        request
    }
}

/// The error is MPI's code, and leaves the request active.
///
/// # Safety
/// `request` must have just been activated for `call`, and no lane may be locked.
#[inline(never)]
pub(super) unsafe fn start(
    request: Request,
    call: &Call,
    claimed: Option<Claimed>,
) -> Result<(), c_int> {
    // SAFETY: the caller's promise, and as in `post`.
    unsafe {
        let to = call.buffer.in_place().map_or_else(|| request.stage_packed(call), Ok)?;
        let mut lane = call.communicator().lane().lock();
        match claimed {
            Some(it) => request.note(lane.device.receive_claimed(it, to, request.context()), lane),
            None => post(request, call, to, lane),
        }
    }
    Ok(())
}

/// No sender is named, since a receive may be cancelled after its source has left.
#[inline(always)]
unsafe fn post(request: Request, call: &Call, to: Memory, mut lane: Guard<'_, Lane>) {
    let pattern = call.communicator().pattern(call.rank, call.tag);
    // SAFETY: the program keeps its buffer until the request is complete, and the request its staging.
    unsafe { request.note(lane.device.post_receive(pattern, None, to, request.context()), lane) }
}
