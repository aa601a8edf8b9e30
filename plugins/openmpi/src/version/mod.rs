//! All that differs between Open MPI 4.1 and 5.0. Both files offer the same items, and the build
//! picks the one for the Open MPI that it finds.

use std::ffi::{CStr, c_char};
use std::slice;

use crate::opal::*;

#[cfg_attr(open_mpi = "4", path = "v4.rs")]
#[cfg_attr(open_mpi = "5", path = "v5.rs")]
mod built;

pub(crate) use built::*;

/// What the modex holds under a key.
pub(crate) enum Value {
    Bytes(Vec<u8>),
    Text(String),
    Number(u64),
}

impl Value {
    /// # Safety
    /// `start` is null, or readable for `len` bytes.
    unsafe fn bytes(start: *const u8, len: usize) -> Option<Self> {
        // SAFETY: the caller's promise.
        (!start.is_null()).then(|| Self::Bytes(unsafe { slice::from_raw_parts(start, len) }.into()))
    }

    /// # Safety
    /// `text` is null, or a C string.
    unsafe fn text(text: *const c_char) -> Option<Self> {
        // SAFETY: the caller's promise.
        (!text.is_null())
            .then(|| Self::Text(unsafe { CStr::from_ptr(text) }.to_string_lossy().into()))
    }
}

/// Whether to ask for a key that has not arrived here.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wait {
    ForOwner,
    No,
}

const BUILT: [u32; 3] = [OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION, OPAL_RELEASE_VERSION];

const REMEDY: &str = "run scripts/install again with this Open MPI first on the PATH, or \
                      take the component off mca_base_component_path";

fn running() -> [u32; 3] {
    // SAFETY: it is constant, and its layout is that of every version.
    let it = unsafe { &mca_installdirs_config_component };
    [it.mca_project_major_version, it.mca_project_minor_version, it.mca_project_release_version]
        .map(|part| part as u32)
}

/// Compares the running Open MPI with the headers. Open MPI itself would load any component.
pub(crate) fn check() -> Result<(), String> {
    let running = running();
    if running[..2] != BUILT[..2] {
        return Err(format!(
            "this component was built for Open MPI {}.{}, and cannot run under {}.{}; {REMEDY}",
            BUILT[0], BUILT[1], running[0], running[1]
        ));
    }
    // Each class knows its struct's size. A convertor's is left out, since CUDA adds to its end.
    check_sizes([
        (&raw const mca_btl_base_descriptor_t_class, size_of::<mca_btl_base_descriptor_t>()),
        (&raw const opal_datatype_t_class, size_of::<opal_datatype_t>()),
        (&raw const opal_proc_t_class, size_of::<opal_proc_t>()),
    ])
}

/// Likewise for the structs that only the PML reads, which move from one release to the next.
pub(crate) fn check_for_pml() -> Result<(), String> {
    if running() != BUILT {
        let [built, running] =
            [BUILT, running()].map(|it| it.map(|part| part.to_string()).join("."));
        return Err(format!("it was built for Open MPI {built}, and this is {running}; {REMEDY}"));
    }
    check_sizes([
        (&raw const ompi_communicator_t_class, size_of::<ompi_communicator_t>()),
        (&raw const ompi_message_t_class, size_of::<ompi_message_t>()),
        (&raw const ompi_request_t_class, size_of::<ompi_request_t>()),
    ])
}

/// Likewise for the coll component, which runs only above the PML.
pub(crate) fn check_for_coll() -> Result<(), String> {
    check_sizes([
        (&raw const mca_coll_base_module_t_class, size_of::<mca_coll_base_module_t>()),
        (&raw const ompi_datatype_t_class, size_of::<ompi_datatype_t>()),
        (&raw const ompi_op_t_class, size_of::<ompi_op_t>()),
    ])
}

fn check_sizes(classes: [(*const opal_class_t, usize); 3]) -> Result<(), String> {
    classes.into_iter().try_for_each(|(class, expected)| {
        // SAFETY: a class's name and size are constant.
        let (name, size) = unsafe { (CStr::from_ptr((*class).cls_name), (*class).cls_sizeof) };
        (size == expected).then_some(()).ok_or_else(|| {
            format!(
                "{name:?} has {size} bytes in this Open MPI, and {expected} in the headers that \
                 the component was built with; {REMEDY}"
            )
        })
    })
}
