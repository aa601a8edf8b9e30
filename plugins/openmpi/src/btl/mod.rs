//! The BTL, which serves osc/rdma, and ob1 where the PML does not run. It starts and stops the runtime.

mod convertor;
pub(crate) mod endpoint;
pub(crate) mod fragment;
pub(crate) mod module;
mod own_lock;
mod registration;
pub(crate) mod rma;
mod send;

use std::ffi::c_int;
use std::ptr;

use crate::opal::*;
use crate::runtime::Runtime;
use crate::{component, cuda, log, parameters, progress, version};

/// Found by name, from the library's file name. Open MPI writes to it.
#[unsafe(no_mangle)]
static mut mca_btl_bytelane_component: mca_btl_base_component_t = mca_btl_base_component_t {
    btl_version: mca_base_component_t {
        mca_register_component_params: Some(register),
        mca_close_component: Some(close),
        ..component::describe(c"opal", c"btl", version::BTL_INTERFACE)
    },
    btl_data: component::NO_DATA,
    btl_init: Some(init),
    btl_progress: Some(progress::progress),
};

extern "C" fn register() -> c_int {
    component::check_version();
    cuda::read_switch();
    parameters::register((&raw const mca_btl_bytelane_component).cast());
    OPAL_SUCCESS
}

/// Returns the modules in an array for Open MPI to free, or null to have it carry on without them.
unsafe extern "C" fn init(
    count: *mut c_int,
    _progress_threads: bool,
    mpi_threads: bool,
) -> *mut *mut mca_btl_base_module_t {
    log::forward_tracing();
    let threaded = mpi_threads || crate::object::uses_threads();
    // SAFETY: Open MPI initialises components once, from one thread.
    let start = |settings| unsafe { Runtime::start(settings, threaded) };
    let modules = match cuda::start().and_then(|()| parameters::settings()).and_then(start) {
        Ok(runtime) => module::create(runtime.engine.settings()),
        Err(error) => {
            log::say(&format!("cannot start: {error}. Open MPI carries on without it."));
            return ptr::null_mut();
        }
    };
    // SAFETY: `count` is writable, and the array is written only if it could be allocated.
    unsafe {
        let array = libc::malloc(size_of_val(&modules)).cast::<*mut mca_btl_base_module_t>();
        if !array.is_null() {
            array.copy_from(modules.as_ptr(), modules.len());
            *count = modules.len() as c_int;
        }
        array
    }
}

extern "C" fn close() -> c_int {
    // SAFETY: Open MPI closes a component after its last call to it.
    unsafe { Runtime::stop() };
    version::stop();
    OPAL_SUCCESS
}
