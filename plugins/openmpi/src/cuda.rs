//! Open MPI's CUDA support, if it was built with it and the job has it on.
//!
//! The component need not be built against such an Open MPI. CUDA adds fields only at the ends of
//! the structs that it uses: a convertor's are not read here, and a module's fall on its padding,
//! where zero asks for the defaults.

use std::sync::atomic::{AtomicBool, Ordering};

use bytelane::transport::Key;
use bytelane::{Error, Result};
use bytelane_cuda::Location;

use crate::opal::opal_cuda_support;
use crate::runtime::runtime;
use crate::version;

/// No allocation of CUDA's is aligned to less.
const ALIGNMENT: usize = 256;

/// Relaxed: it is set during `MPI_Init`.
static IS_ON: AtomicBool = AtomicBool::new(false);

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

pub(crate) fn start() -> Result<()> {
    if is_on() { version::start_cuda() } else { Ok(()) }
}

#[inline]
pub(crate) fn is_on_gpu(buffer: *const u8) -> bool {
    if version::is_on_other_accelerator(buffer) {
        refuse_other_accelerator();
    }
    let locate = || Location::of(buffer).unwrap_or_else(|error| runtime().fail(&error.into()));
    is_on() && !locate().kind().is_on_host()
}

#[cold]
fn refuse_other_accelerator() -> ! {
    let remedy = "keep one-sided buffers on the host, or use another osc component than rdma";
    runtime().fail(&Error::Invalid(format!("the only GPU memory that works is CUDA's; {remedy}")))
}

/// The key for a buffer that lies in no region.
#[inline]
pub(crate) fn key_of(buffer: *const u8) -> Key {
    if is_on_gpu(buffer) { Key::GPU_ADDRESS_SPACE } else { Key::ADDRESS_SPACE }
}

/// `MPI_Win_attach` rounds out to whole pages, so the first bytes may belong to no allocation.
pub(crate) fn is_window_on_gpu(memory: *const [u8]) -> bool {
    let mut offsets = (0..memory.len().min(rustix::param::page_size())).step_by(ALIGNMENT);
    (is_on() || version::has_other_accelerator())
        && offsets.any(|offset| is_on_gpu(memory.cast::<u8>().wrapping_add(offset)))
}
