//! `MPI_Wait` and its kin, which never reach a PML. These functions stand in front of Open MPI's own.
//! Each polls until that would return at once, and shows the monitor a wait that takes long.

use std::ffi::c_int;
use std::slice;
use std::sync::OnceLock;

use bytelane_status::Waiter;

use super::completion::is_complete;
use super::needs;
use super::wait::POLLS_BEFORE_SLEEP;
use crate::monitoring::Watch;
use crate::object::uses_threads;
use crate::opal::*;
use crate::runtime::runtime_if_started;

/// A wait for all looks at more than its first pending request once in so many polls.
const POLLS_PER_SURVEY: u32 = 1024;

static OPEN_MPIS: OnceLock<ompi_request_fns_t> = OnceLock::new();

/// For `MPI_Init`.
pub(super) fn intercept() {
    // SAFETY: no other thread uses the table during `MPI_Init`.
    unsafe {
        ompi_request_functions = ompi_request_fns_t {
            req_wait: Some(wait),
            req_wait_all: Some(wait_all),
            req_wait_any: Some(wait_any),
            req_wait_some: Some(wait_some),
            ..*OPEN_MPIS.get_or_init(|| ompi_request_functions)
        };
    }
}

#[inline(always)]
fn open_mpis() -> &'static ompi_request_fns_t {
    OPEN_MPIS.get().expect("they were saved first")
}

unsafe extern "C" fn wait(
    request: *mut *mut ompi_request_t,
    status: *mut ompi_status_public_t,
) -> c_int {
    // SAFETY: this is Open MPI's call.
    unsafe {
        let _watch = (!is_complete(*request)).then(|| poll(slice::from_ref(&*request), true));
        open_mpis().req_wait.unwrap_unchecked()(request, status)
    }
}

unsafe extern "C" fn wait_all(
    count: usize,
    requests: *mut *mut ompi_request_t,
    statuses: *mut ompi_status_public_t,
) -> c_int {
    // SAFETY: this is Open MPI's call.
    unsafe {
        let _watch = (count > 0).then(|| poll(slice::from_raw_parts(requests, count), true));
        open_mpis().req_wait_all.unwrap_unchecked()(count, requests, statuses)
    }
}

unsafe extern "C" fn wait_any(
    count: usize,
    requests: *mut *mut ompi_request_t,
    index: *mut c_int,
    status: *mut ompi_status_public_t,
) -> c_int {
    // SAFETY: this is Open MPI's call.
    unsafe {
        let _watch = (count > 0).then(|| poll(slice::from_raw_parts(requests, count), false));
        open_mpis().req_wait_any.unwrap_unchecked()(count, requests, index, status)
    }
}

unsafe extern "C" fn wait_some(
    count: usize,
    requests: *mut *mut ompi_request_t,
    ended: *mut c_int,
    indexes: *mut c_int,
    statuses: *mut ompi_status_public_t,
) -> c_int {
    // SAFETY: this is Open MPI's call.
    unsafe {
        let _watch = (count > 0).then(|| poll(slice::from_raw_parts(requests, count), false));
        open_mpis().req_wait_some.unwrap_unchecked()(count, requests, ended, indexes, statuses)
    }
}

/// Returns when the wait is over, or a thread had better sleep in Open MPI.
///
/// # Safety
/// The requests must be live, and no lane may be locked.
#[inline(always)]
unsafe fn poll(mut requests: &[*mut ompi_request_t], needs_all: bool) -> Watch {
    let (mut watch, mut polls) = (Watch::new(needs_all), 0u32);
    // SAFETY: the caller's promise. A request's status is settled once it is complete.
    unsafe {
        let is_active = |&it: &*mut ompi_request_t| {
            (&raw const (*it).req_state).read_volatile() != OMPI_REQUEST_INACTIVE
        };
        let has_ended = |it: &*mut ompi_request_t| is_active(it) && is_complete(*it);
        let has_failed =
            |it: &*mut ompi_request_t| has_ended(it) && (**it).req_status.MPI_ERROR != OPAL_SUCCESS;
        loop {
            while let [first, rest @ ..] = requests
                && (!is_active(first) || (needs_all && has_ended(first) && !has_failed(first)))
            {
                requests = rest;
            }
            polls = polls.wrapping_add(1);
            // An error ends even a wait for all.
            let is_over = match needs_all {
                true => {
                    requests.first().is_none_or(has_ended)
                        || (polls.is_multiple_of(POLLS_PER_SURVEY)
                            && requests.iter().any(has_failed))
                }
                false => requests.is_empty() || requests.iter().any(has_ended),
            };
            if is_over || runtime_if_started().is_none() {
                return watch;
            }
            let describe = |list: &mut Vec<_>| {
                let pending = requests.iter().filter(|it| is_active(it) && !is_complete(**it));
                let most = match needs_all {
                    // A profile counts only the first.
                    true if polls < POLLS_PER_SURVEY && !uses_threads() => 1,
                    true => Waiter::MOST_NEEDS,
                    false => usize::MAX,
                };
                list.extend(pending.take(most).map(|&request| needs::of_request(request)));
            };
            if polls == POLLS_BEFORE_SLEEP && uses_threads() {
                watch.show(true, describe);
                return watch;
            }
            watch.tick(describe);
            opal_progress();
        }
    }
}

/// Waits in Open MPI, where one thread polls and the others sleep.
///
/// # Safety
/// As for `MPI_Wait`.
pub(super) unsafe fn sleep(request: *mut *mut ompi_request_t) {
    // SAFETY: the caller's promise.
    unsafe { open_mpis().req_wait.expect("Open MPI can wait")(request, std::ptr::null_mut()) };
}
