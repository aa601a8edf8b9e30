//! The PML: MPI's point-to-point calls, on the engine's matcher.
//!
//! A communicator is a context, and lives on one lane. The bindings have checked each call's
//! arguments, and dealt with `MPI_PROC_NULL`.

mod communicator;
mod completion;
mod needs;
mod probe;
mod receive;
mod request;
mod request_waits;
mod selection;
mod send;
mod wait;

use std::ffi::c_int;
use std::{mem, ptr, slice};

pub(crate) use self::communicator::{Communicator, has_session_communicators};
pub(crate) use self::request::{FreeRequests, awaited_senders, finish, owns};
pub(crate) use self::selection::{is_serving, report};
use crate::modex::process_name;
use crate::opal::*;
use crate::runtime::runtime;
use crate::{component, log, progress, version};

/// Above that of every PML that comes with Open MPI.
const PRIORITY: c_int = 80;

/// Found by name, from the name of a link to the library. Open MPI writes to it.
#[unsafe(no_mangle)]
static mut mca_pml_bytelane_component: mca_pml_base_component_t = mca_pml_base_component_t {
    pmlm_version: mca_base_component_t {
        mca_open_component: Some(open),
        ..component::describe(c"ompi", c"pml", version::PML_INTERFACE)
    },
    pmlm_data: component::NO_DATA,
    pmlm_init: Some(init),
    pmlm_finalize: Some(finalize),
};

static mut MODULE: mca_pml_base_module_t = mca_pml_base_module_t {
    pml_add_procs: Some(add_procs),
    pml_del_procs: Some(del_procs),
    pml_enable: Some(enable),
    pml_progress: Some(progress::progress),
    pml_add_comm: Some(communicator::add),
    pml_del_comm: Some(communicator::delete),
    pml_irecv_init: Some(receive::irecv_init),
    pml_irecv: Some(receive::irecv),
    pml_recv: Some(receive::recv),
    pml_isend_init: Some(send::isend_init),
    pml_isend: Some(send::isend),
    pml_send: Some(send::send),
    pml_iprobe: Some(probe::iprobe),
    pml_probe: Some(probe::probe),
    pml_start: Some(request::start_all),
    pml_improbe: Some(probe::improbe),
    pml_mprobe: Some(probe::mprobe),
    pml_imrecv: Some(receive::imrecv),
    pml_mrecv: Some(receive::mrecv),
    pml_dump: Some(dump),
    pml_max_contextid: i32::MAX as u32,
    pml_max_tag: i32::MAX,
    pml_flags: version::PML_FLAGS,
    // SAFETY: the other fields are nullable pointers.
    ..unsafe { mem::zeroed() }
};

extern "C" fn open() -> c_int {
    component::check_version();
    selection::compete();
    OPAL_SUCCESS
}

/// Returns null to decline.
unsafe extern "C" fn init(
    priority: *mut c_int,
    progress_threads: bool,
    mpi_threads: bool,
) -> *mut mca_pml_base_module_t {
    // SAFETY: it starts the BTLs, unless that is done, and `priority` is writable.
    unsafe {
        mca_bml_base_init(progress_threads, mpi_threads);
        *priority = PRIORITY;
    }
    if selection::accept() { &raw mut MODULE } else { ptr::null_mut() }
}

extern "C" fn finalize() -> c_int {
    OPAL_SUCCESS
}

extern "C" fn enable(_: bool) -> c_int {
    selection::begin_serving();
    request_waits::intercept();
    OPAL_SUCCESS
}

/// These are the node's ranks, or another job's. Connecting now lets both ends join the network if
/// they need it, which takes a call at each. Other processes are connected at their first message.
unsafe extern "C" fn add_procs(processes: *mut *mut ompi_proc_t, count: usize) -> c_int {
    if count == 0 {
        return OPAL_SUCCESS;
    }
    // SAFETY: Open MPI passes `count` valid processes.
    let (status, processes) = unsafe {
        let status = mca_pml_base_pml_check_selected(c"bytelane".as_ptr(), processes, count);
        (status, slice::from_raw_parts(processes, count))
    };
    if status != OPAL_SUCCESS {
        log::say(selection::DISAGREEMENT);
        return status;
    }
    runtime().directory.prepare_report();
    crate::monitoring::start();
    for &process in processes {
        // SAFETY: as above.
        let name = process_name(unsafe { (*process).super_.proc_name });
        if let Err(error) = selection::check_peer(name).and_then(|()| runtime().connect(0, name, 0))
        {
            log::say(&format!("cannot reach {name}: {error}. {}", selection::DISAGREEMENT));
            return OPAL_ERR_UNREACH;
        }
    }
    OPAL_SUCCESS
}

extern "C" fn del_procs(_: *mut *mut ompi_proc_t, _: usize) -> c_int {
    OPAL_SUCCESS
}

extern "C" fn dump(_: *mut ompi_communicator_t, _verbosity: c_int) -> c_int {
    OPAL_SUCCESS
}
