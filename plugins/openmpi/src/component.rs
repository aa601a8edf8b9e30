//! The symbol that Open MPI loads, and the component's life from registration to close.

use std::ffi::{CStr, c_char, c_int};
use std::{mem, ptr};

use crate::opal::*;
use crate::runtime::Runtime;
use crate::{cuda, log, module, parameters, progress, version};

/// Found by name, from the library's file name. Open MPI writes to it.
#[unsafe(no_mangle)]
pub(crate) static mut mca_btl_bytelane_component: mca_btl_base_component_t = {
    // SAFETY: the struct holds only integers and nullable pointers.
    let mut component: mca_btl_base_component_t = unsafe { mem::zeroed() };
    let base = &mut component.btl_version;
    (base.mca_major_version, base.mca_minor_version) = (2, 1);
    base.mca_project_name = padded(c"opal");
    base.mca_project_major_version = OPAL_MAJOR_VERSION as c_int;
    base.mca_project_minor_version = OPAL_MINOR_VERSION as c_int;
    base.mca_project_release_version = OPAL_RELEASE_VERSION as c_int;
    base.mca_type_name = padded(c"btl");
    (base.mca_type_major_version, base.mca_type_minor_version) = version::BTL_INTERFACE;
    base.mca_component_name = padded(c"bytelane");
    base.mca_component_major_version = number(env!("CARGO_PKG_VERSION_MAJOR"));
    base.mca_component_minor_version = number(env!("CARGO_PKG_VERSION_MINOR"));
    base.mca_component_release_version = number(env!("CARGO_PKG_VERSION_PATCH"));
    base.mca_register_component_params = Some(register);
    base.mca_close_component = Some(close);
    component.btl_init = Some(init);
    component.btl_progress = Some(progress::progress);
    component
};

pub(crate) const fn padded<const N: usize>(name: &CStr) -> [c_char; N] {
    let (mut field, mut index) = ([0; N], 0);
    while index < name.count_bytes() {
        field[index] = name.to_bytes()[index] as c_char;
        index += 1;
    }
    field
}

const fn number(digits: &str) -> c_int {
    match c_int::from_str_radix(digits, 10) {
        Ok(number) => number,
        Err(_) => panic!("cargo's version parts are numbers"),
    }
}

extern "C" fn register() -> c_int {
    if let Err(mismatch) = version::check() {
        log::print_line(&format!("bytelane: {mismatch}"));
        // SAFETY: it only ends the process. Loading the component has brought in the libopen-pal
        // that it was built for, whose exit handlers would crash beside another.
        unsafe { libc::_exit(1) };
    }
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
    // SAFETY: Open MPI sets this before it starts components.
    let threaded = mpi_threads || unsafe { opal_uses_threads };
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
