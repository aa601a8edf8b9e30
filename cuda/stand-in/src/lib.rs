//! A `libcuda.so.1` for tests, which needs no GPU. Make this crate a dev-dependency.
//!
//! A test calls [`load`] to use it in its own process, and gives children the [`environment`]. With
//! `TEST_GPU=real` both do nothing, so the same binary tests the machine's own driver.
//!
//! It is as strict as CUDA's manual allows a driver to be:
//!
//! - Device memory faults when the CPU touches it, and gives the kernel `EFAULT`. It starts as
//!   garbage, and a freed address is the next to be used, under a new buffer id.
//! - A queued copy happens only when it is waited for, or polled for the second time. If its memory
//!   has gone by then, the stream fails.
//! - The default stream is the legacy one. Its work is as late as any, so a transfer that does not
//!   follow it overtakes it. A [`Kernel`] holds it up.
//! - Calls fail before `cuInit`, without a current context, or past the end of an allocation.
//! - IPC works between processes that see each other in `/proc`. A handle does not open in its own
//!   process, twice on a GPU, in a second context of a GPU, or over a mapping of the same addresses.
//!   A mapping of freed memory shows zeroes.
//! - Memory from `cuMemAllocAsync` has no context and no IPC handle.
//!
//! It runs no kernels, and its dma-buf descriptors are empty files of the right size.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `CUDA_STAND_IN_GPUS` | The number of GPUs, up to 8. The default is 2 |
//! | `CUDA_STAND_IN_FAIL` | What does not work: any of `ipc-export`, `ipc-open`, `dma-buf`, `flush` and `context-id`, with commas between |

mod kernel;

use std::env;
use std::ffi::OsString;
use std::path::Path;

use libloading::os::unix::{Library, RTLD_LAZY};

pub use kernel::Kernel;

const SONAME: &str = "libcuda.so.1";

/// Whether tests are to use the machine's own driver.
pub fn is_real() -> bool {
    match env::var("TEST_GPU").unwrap_or_default().trim().to_lowercase().as_str() {
        "real" => true,
        "" | "stand-in" => false,
        other => panic!("TEST_GPU is {other:?}; set it to real or stand-in"),
    }
}

/// The directory that holds the stand-in, unless the driver [is real](is_real).
pub fn directory() -> Option<&'static Path> {
    (!is_real()).then(|| Path::new(env!("OUT_DIR")))
}

/// What to pass to `Command::envs` so that a child, or the local ranks of an `mpirun`, would find the
/// stand-in. It does not make them load it.
pub fn environment() -> Option<(&'static str, OsString)> {
    let mut path = directory()?.as_os_str().to_owned();
    if let Some(inherited) = env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty()) {
        path.push(":");
        path.push(inherited);
    }
    Some(("LD_LIBRARY_PATH", path))
}

/// Makes the stand-in this process's `libcuda.so.1` for good, without initialising it.
pub fn load() {
    if let Some(directory) = directory() {
        // SAFETY: the stand-in runs nothing as it loads.
        let library = unsafe { Library::new(directory.join(SONAME)) };
        library.expect("the stand-in was built with this crate").into_raw();
    }
}

/// What this process has asked of the stand-in. Pinned memory counts as host, and managed as device.
// The fields are those of `struct counts` in driver/state.h.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
#[non_exhaustive]
pub struct Counts {
    /// Calls of `cuInit`.
    pub initializations: u64,
    /// Contexts ever created, primary ones included.
    pub contexts_created: u64,
    /// Pinned, managed and device allocations that have not been freed.
    pub live_allocations: u64,
    /// Streams and events that have not been destroyed.
    pub live_streams_and_events: u64,
    /// Addresses that were asked about.
    pub pointer_queries: u64,
    /// IPC handles ever made.
    pub ipc_exports: u64,
    /// IPC handles ever opened.
    pub ipc_opens: u64,
    /// IPC handles that are open now.
    pub handles_open: u64,
    /// Bytes copied from host to host.
    pub host_to_host: u64,
    /// Bytes copied from host to device.
    pub host_to_device: u64,
    /// Bytes copied from device to host.
    pub device_to_host: u64,
    /// Bytes copied from device to device.
    pub device_to_device: u64,
    /// Copies, fills and events on streams that would wait for the program's kernels.
    pub blocking_operations: u64,
    /// Flushes of RDMA writes.
    pub flushes: u64,
}

/// The counts so far, or `None` if this process has not loaded the stand-in.
pub fn counts() -> Option<Counts> {
    let mut counts = Counts::default();
    // SAFETY: nothing is loaded, and the function has this type and fills this layout.
    unsafe {
        let library = Library::open(Some(SONAME), RTLD_LAZY | libc::RTLD_NOLOAD).ok()?;
        library.get::<unsafe extern "C" fn(*mut Counts)>(b"stand_in_counts").ok()?(&mut counts);
    }
    Some(counts)
}
