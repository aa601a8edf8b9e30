//! What the components have in common.

use std::ffi::{CStr, c_char, c_int};
use std::mem;

use crate::opal::*;
use crate::{log, version};

// SAFETY: the struct holds only integers.
pub(crate) const NO_DATA: mca_base_component_data_t = unsafe { mem::zeroed() };

/// The names and versions of our component for a framework, which has this `interface`.
pub(crate) const fn describe(
    project: &CStr,
    framework: &CStr,
    interface: (c_int, c_int),
) -> mca_base_component_t {
    // SAFETY: the struct holds only integers and nullable pointers.
    let mut base: mca_base_component_t = unsafe { mem::zeroed() };
    (base.mca_major_version, base.mca_minor_version) = (2, 1);
    base.mca_project_name = padded(project);
    base.mca_project_major_version = OPAL_MAJOR_VERSION as c_int;
    base.mca_project_minor_version = OPAL_MINOR_VERSION as c_int;
    base.mca_project_release_version = OPAL_RELEASE_VERSION as c_int;
    base.mca_type_name = padded(framework);
    (base.mca_type_major_version, base.mca_type_minor_version) = interface;
    base.mca_component_name = padded(c"bytelane");
    base.mca_component_major_version = number(env!("CARGO_PKG_VERSION_MAJOR"));
    base.mca_component_minor_version = number(env!("CARGO_PKG_VERSION_MINOR"));
    base.mca_component_release_version = number(env!("CARGO_PKG_VERSION_PATCH"));
    base
}

/// Ends the process under an Open MPI that the library was not built for.
pub(crate) fn check_version() {
    if let Err(mismatch) = version::check() {
        log::print_line(&format!("bytelane: {mismatch}"));
        // SAFETY: it only ends the process. Loading the component has brought in the libopen-pal
        // that it was built for, whose exit handlers would crash beside another.
        unsafe { libc::_exit(1) };
    }
}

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
