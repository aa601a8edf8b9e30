//! How a blocking send or receive waits.

use std::ffi::c_int;

use super::completion::is_complete;
use super::request::Request;
use super::{needs, request_waits};
use crate::monitoring::Watch;
use crate::object::uses_threads;
use crate::opal::*;
use crate::progress;

/// One poll in so many is Open MPI's own, which serves the other lanes, windows and collectives.
const POLLS_PER_PROGRESS: u32 = 32;

/// After so many, a thread waits in Open MPI, where one polls and the others sleep.
pub(super) const POLLS_BEFORE_SLEEP: u32 = 512;

/// Frees the request, and returns its error code. `status` may be null.
///
/// # Safety
/// The caller must hold the request, which Open MPI has not seen, and no lane may be locked.
#[inline(always)]
pub(super) unsafe fn until_complete(request: Request, status: *mut ompi_status_public_t) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let (lock, mut polls) = (request.lane(), 0u32);
        let (mut watch, describe) =
            (Watch::new(true), |list: &mut Vec<_>| list.push(needs::of_request(request.ompi())));
        while !is_complete(request.ompi()) {
            polls = polls.wrapping_add(1);
            watch.tick(describe);
            if polls == POLLS_BEFORE_SLEEP && uses_threads() {
                watch.show(true, describe);
                sleep(request.ompi());
            } else if let Some(mut lane) = lock.try_lock() {
                lane.own_polls = lane.own_polls.wrapping_add(1);
                if lane.own_polls.is_multiple_of(POLLS_PER_PROGRESS)
                    || opal_progress_yield_when_idle
                {
                    drop(lane);
                    opal_progress();
                } else {
                    progress::poll_for_pml(lock, lane);
                }
            }
        }
        let outcome = (*request.ompi()).req_status;
        if let Some(status) = status.as_mut() {
            *status = ompi_status_public_t { MPI_ERROR: status.MPI_ERROR, ..outcome };
        }
        request.let_go();
        outcome.MPI_ERROR
    }
}

#[cold]
unsafe fn sleep(mut request: *mut ompi_request_t) {
    // SAFETY: the request is active, and Open MPI does not free a persistent one.
    unsafe {
        (*request).req_persistent = true;
        request_waits::sleep(&mut request);
    }
}
