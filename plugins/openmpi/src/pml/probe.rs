//! Probes, and the messages that matched ones hand out.

use std::ffi::c_int;
use std::ptr;

use bytelane::raw::{Claimed, Status};

use super::communicator::Communicator;
use super::needs;
use crate::monitoring::Watch;
use crate::opal::*;
use crate::runtime::runtime;
use crate::{exits, object};

const LOOKS_PER_YIELD: u32 = 64;

#[repr(C)]
struct Message {
    /// Open MPI holds a pointer to this. Its communicator is retained.
    ompi: ompi_message_t,
    claimed: Claimed,
}

pub(super) unsafe extern "C" fn iprobe(
    source: c_int,
    tag: c_int,
    comm: *mut ompi_communicator_t,
    has_come: *mut c_int,
    status: *mut ompi_status_public_t,
) -> c_int {
    // SAFETY: this is Open MPI's call.
    unsafe {
        let communicator = Communicator::of(comm);
        let found = communicator.lane().lock().device.probe(communicator.pattern(source, tag));
        answer(found, has_come, status)
    }
}

pub(super) unsafe extern "C" fn improbe(
    source: c_int,
    tag: c_int,
    comm: *mut ompi_communicator_t,
    has_come: *mut c_int,
    message: *mut *mut ompi_message_t,
    status: *mut ompi_status_public_t,
) -> c_int {
    // SAFETY: this is Open MPI's call.
    unsafe {
        let communicator = Communicator::of(comm);
        let claimed = communicator.lane().lock().device.claim(communicator.pattern(source, tag));
        let found = claimed.as_ref().map(Claimed::status);
        *message = claimed.map_or((&raw mut ompi_message_null).cast(), |it| hand_out(comm, it));
        answer(found, has_come, status)
    }
}

pub(super) unsafe extern "C" fn probe(
    source: c_int,
    tag: c_int,
    comm: *mut ompi_communicator_t,
    status: *mut ompi_status_public_t,
) -> c_int {
    // SAFETY: this is Open MPI's call.
    unsafe {
        until_found((comm, source, tag), |has_come| iprobe(source, tag, comm, has_come, status))
    }
}

pub(super) unsafe extern "C" fn mprobe(
    source: c_int,
    tag: c_int,
    comm: *mut ompi_communicator_t,
    message: *mut *mut ompi_message_t,
    status: *mut ompi_status_public_t,
) -> c_int {
    // SAFETY: this is Open MPI's call.
    unsafe {
        until_found((comm, source, tag), |has_come| {
            improbe(source, tag, comm, has_come, message, status)
        })
    }
}

/// Another thread may free the communicator meanwhile, and may need the core.
unsafe fn until_found(
    (comm, source, tag): (*mut ompi_communicator_t, c_int, c_int),
    look: impl Fn(&mut c_int) -> c_int,
) -> c_int {
    // SAFETY: it is live when the call begins.
    unsafe { object::retain(comm.cast()) };
    let (mut has_come, mut looks) = (0, 0u32);
    // SAFETY: it is retained.
    let (communicator, mut watch) = (unsafe { Communicator::of(comm) }, Watch::new(true));
    let (pattern, sender) = (communicator.pattern(source, tag), || communicator.process(source));
    // A look that follows the news of an exit sees all that the rank had sent.
    let mut exit = None;
    while look(&mut has_come) == OPAL_SUCCESS && has_come == 0 {
        exit.inspect(|error| runtime().fail(error));
        exit =
            (exits::any() && source != MPI_ANY_SOURCE).then(|| exits::error_of(sender())).flatten();
        watch.tick(|list| list.push(needs::of_receive(communicator, pattern.source, pattern.tag)));
        looks = looks.wrapping_add(1);
        if looks.is_multiple_of(LOOKS_PER_YIELD) && object::uses_threads() {
            std::thread::yield_now();
        }
    }
    // SAFETY: it was retained above.
    unsafe { object::release(comm.cast()) };
    OPAL_SUCCESS
}

/// A program that only probes must still make progress.
#[inline(always)]
unsafe fn answer(
    found: Option<Status>,
    has_come: *mut c_int,
    status: *mut ompi_status_public_t,
) -> c_int {
    // SAFETY: `has_come` is writable, and so is `status` unless it is null. No lane is locked.
    unsafe {
        *has_come = found.is_some().into();
        if let Some(found) = found {
            describe(found, status);
        } else {
            opal_progress();
        }
    }
    OPAL_SUCCESS
}

/// # Safety
/// `status` must be null or writable.
#[inline(always)]
pub(super) unsafe fn describe(
    Status { envelope, len, .. }: Status,
    status: *mut ompi_status_public_t,
) {
    // SAFETY: the caller's promise.
    if let Some(status) = unsafe { status.as_mut() } {
        (status.MPI_SOURCE, status.MPI_TAG) = (envelope.source as c_int, envelope.tag);
        (status._ucount, status._cancelled) = (len, 0);
    }
}

unsafe fn hand_out(comm: *mut ompi_communicator_t, claimed: Claimed) -> *mut ompi_message_t {
    let Status { envelope, len, .. } = claimed.status();
    let ompi = ompi_message_t {
        m_f_to_c_index: MPI_UNDEFINED,
        comm,
        peer: envelope.source as c_int,
        count: len,
        ..Default::default()
    };
    // SAFETY: it is live during the probe.
    unsafe { object::retain(comm.cast()) };
    Box::into_raw(Box::new(Message { ompi, claimed })).cast()
}

/// Frees a message, and returns its communicator, which is still retained.
///
/// # Safety
/// `handle` must hold a message from a matched probe.
pub(super) unsafe fn take(handle: *mut *mut ompi_message_t) -> (*mut ompi_communicator_t, Claimed) {
    // SAFETY: the caller's promise.
    unsafe {
        let message = handle.replace((&raw mut ompi_message_null).cast());
        let Message { ompi, claimed } = *Box::from_raw(message.cast());
        if ompi.m_f_to_c_index != MPI_UNDEFINED {
            let table = &raw mut ompi_message_f_to_c_table;
            opal_pointer_array_set_item(table, ompi.m_f_to_c_index, ptr::null_mut());
        }
        (ompi.comm, claimed)
    }
}
