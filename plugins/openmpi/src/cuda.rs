//! Open MPI's CUDA support, if it was built with it and the job has it on.
//!
//! The component need not be built against such an Open MPI. CUDA adds fields only at the ends of
//! the structs that it uses: a convertor's are not read here, and a module's fall on its padding,
//! where zero asks for the defaults.

use std::ffi::{CStr, OsStr, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use bytelane::transport::Key;
use bytelane::{Error, Result};
use bytelane_cuda::Location;
use libloading::os::unix::Library;

use crate::opal::opal_cuda_support;
use crate::runtime::runtime;

/// Open MPI's common/cuda, which lies beside libopen-pal unless it is a part of it.
const COMMON_CUDA: &str = "libmca_common_cuda.so.40";

/// No allocation of CUDA's is aligned to less.
const ALIGNMENT: usize = 256;

/// Relaxed: it is set during `MPI_Init`.
static IS_ON: AtomicBool = AtomicBool::new(false);

static STARTED: OnceLock<Library> = OnceLock::new();

/// Must precede every BTL's start, which clears Open MPI's switch on a node that has no driver. That
/// node's headers must still be as long as its peers'.
pub(crate) fn read_switch() {
    // SAFETY: Open MPI sets this before it loads components.
    IS_ON.store(unsafe { opal_cuda_support }, Ordering::Relaxed);
}

#[inline]
pub(crate) fn is_on() -> bool {
    IS_ON.load(Ordering::Relaxed)
}

/// Open MPI takes every buffer for host memory until some BTL has done this.
pub(crate) fn start() -> Result<()> {
    if !is_on() {
        return Ok(());
    }
    // SAFETY: the library is Open MPI's own, and the function has this type. If it finds no driver,
    // it says so, and the process has no GPU memory.
    unsafe {
        let library = Library::new(libopen_pal().with_file_name(COMMON_CUDA))
            .unwrap_or_else(|_| Library::this());
        let start = library.get::<extern "C" fn() -> c_int>(b"mca_common_cuda_stage_one_init");
        start.map_err(|_| {
            let remedy = "use one that was built with CUDA, or set opal_cuda_support=0";
            Error::Invalid(format!("this Open MPI has no {COMMON_CUDA}; {remedy}"))
        })?();
        STARTED.get_or_init(|| library);
    }
    Ok(())
}

pub(crate) fn stop() {
    // SAFETY: the function has this type, and undoes `start`.
    let find =
        |library: &Library| unsafe { library.get::<extern "C" fn()>(b"mca_common_cuda_fini").ok() };
    STARTED.get().and_then(find).inspect(|stop| stop());
}

fn libopen_pal() -> &'static Path {
    // SAFETY: the variable lies in that library, whose name lasts while it is loaded.
    let name = unsafe {
        let mut found = std::mem::zeroed();
        assert_ne!(libc::dladdr((&raw const opal_cuda_support).cast(), &mut found), 0);
        CStr::from_ptr(found.dli_fname)
    };
    Path::new(OsStr::from_bytes(name.to_bytes()))
}

#[inline]
pub(crate) fn is_on_gpu(buffer: *const u8) -> bool {
    let locate = || Location::of(buffer).unwrap_or_else(|error| runtime().fail(&error.into()));
    is_on() && !locate().kind().is_on_host()
}

/// The key for a buffer that lies in no region.
#[inline]
pub(crate) fn key_of(buffer: *const u8) -> Key {
    if is_on_gpu(buffer) { Key::GPU_ADDRESS_SPACE } else { Key::ADDRESS_SPACE }
}

/// `MPI_Win_attach` rounds out to whole pages, so the first bytes may belong to no allocation.
pub(crate) fn is_window_on_gpu(memory: *const [u8]) -> bool {
    let mut offsets = (0..memory.len().min(rustix::param::page_size())).step_by(ALIGNMENT);
    is_on() && offsets.any(|offset| is_on_gpu(memory.cast::<u8>().wrapping_add(offset)))
}
