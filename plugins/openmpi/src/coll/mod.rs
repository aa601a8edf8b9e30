//! The coll component: MPI's blocking collectives, on the engine's.
//!
//! It serves intra-communicators above our PML. Each call is taken or handed to the module below by
//! what all ranks know alike. Where a rank's own buffer lies, and its gaps, never count.

mod module;
mod moves;
mod operator;
mod reductions;
mod staging;

use std::ffi::c_int;
use std::ptr;
use std::sync::LazyLock;
use std::sync::atomic::Ordering;

use bytelane::modex::Modex;

pub(crate) use self::module::Collectives;
use self::module::{CALLS, CALLS_ON_SLOTS};
use crate::modex::OpenMpiModex;
use crate::opal::*;
use crate::runtime::runtime_if_started;
use crate::{component, log, parameters, pml, version};

/// Above tuned and han. Below sync and cuda, which wrap the module below them.
const PRIORITY: c_int = 45;

/// Found by name, from the name of a link to the library. Open MPI writes to it.
#[unsafe(no_mangle)]
static mut mca_coll_bytelane_component: mca_coll_base_component_t = mca_coll_base_component_t {
    collm_version: mca_base_component_t {
        mca_open_component: Some(open),
        mca_close_component: Some(close),
        ..component::describe(c"ompi", c"coll", version::COLL_INTERFACE)
    },
    collm_data: component::NO_DATA,
    collm_init_query: Some(init),
    collm_comm_query: Some(query),
};

/// Why it serves no communicator. It is first asked once the PML has been chosen.
static OBSTACLE: LazyLock<Result<(), String>> = LazyLock::new(|| {
    if parameters::is_true(c"ompi", c"coll", c"tuned_use_dynamic_rules") {
        return Err("`coll_tuned_use_dynamic_rules` asks for tuned's algorithms".into());
    }
    // In Open MPI 4.1, han passes on a call through the communicator's table, which would lead back here.
    // SAFETY: a priority is an `int`.
    if unsafe { parameters::given_for::<c_int>(c"ompi", c"coll", c"han_priority") } > Some(0) {
        return Err("`coll_han_priority` asks for han's algorithms".into());
    }
    version::check_for_coll()
});

extern "C" fn open() -> c_int {
    component::check_version();
    OPAL_SUCCESS
}

extern "C" fn init(_progress_threads: bool, _mpi_threads: bool) -> c_int {
    OPAL_SUCCESS
}

/// Returns null to decline.
unsafe extern "C" fn query(
    comm: *mut ompi_communicator_t,
    priority: *mut c_int,
) -> *mut mca_coll_base_module_t {
    // SAFETY: Open MPI passes a communicator with its groups, and `priority` is writable.
    unsafe {
        let is_intra = (*comm).c_flags & OMPI_COMM_INTER == 0;
        let has_others = (*(*comm).c_local_group).grp_proc_count > 1;
        *priority = PRIORITY;
        match pml::is_serving() && OBSTACLE.is_ok() && is_intra && has_others {
            true => module::retained(comm),
            false => ptr::null_mut(),
        }
    }
}

extern "C" fn close() -> c_int {
    if runtime_if_started().is_some_and(|it| it.engine.settings().report()) && pml::is_serving() {
        let [calls, on_slots] = [&CALLS, &CALLS_ON_SLOTS].map(|it| it.load(Ordering::Relaxed));
        let verdict = match &*OBSTACLE {
            Ok(()) => format!("ran {calls} collectives, {on_slots} with shared slots"),
            Err(why) => format!("declined: {why}"),
        };
        let rank = OpenMpiModex.name().rank;
        log::print_line(&format!("bytelane: the coll component of rank {rank} {verdict}"));
    }
    OPAL_SUCCESS
}
