//! The ways to get a topology from hwloc for which `hwlocality` has no call.

use std::ffi::{CStr, c_int, c_ulong, c_void};
use std::fs::File;
use std::io;
use std::mem::{self, ManuallyDrop};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::ptr::{self, NonNull};

use antidote::Mutex;
pub(super) use hwlocality::Topology as Handle;
use hwlocality_sys as sys;

use super::{Attempt, snapshot, traps};
use crate::{Source, Topology};

unsafe extern "C" {
    fn hwloc_shmem_topology_adopt(
        topology: *mut sys::hwloc_topology_t,
        fd: c_int,
        offset: u64,
        address: *mut c_void,
        length: usize,
        flags: c_ulong,
    ) -> c_int;
}

/// These are slow, and wake GPUs or connect to a display.
const VENDOR_PLUGINS: [&CStr; 6] = [c"cuda", c"nvml", c"rsmi", c"opencl", c"levelzero", c"gl"];

/// The address of the MPI library's topology, or 0.
static LENT: Mutex<usize> = Mutex::new(0);

#[derive(Clone, Copy)]
pub(super) enum Input<'a> {
    ThisNode,
    ThisNodesCpus,
    Xml { text: &'a CStr, is_this_node: bool },
}

impl Input<'_> {
    fn flags(self) -> c_ulong {
        let own = match self {
            Self::Xml { is_this_node: false, .. } => 0,
            Self::Xml { .. } => {
                sys::HWLOC_TOPOLOGY_FLAG_IS_THISSYSTEM
                    | sys::HWLOC_TOPOLOGY_FLAG_THISSYSTEM_ALLOWED_RESOURCES
            }
            // Otherwise hwloc runs this thread on every CPU in turn, which disturbs other ranks.
            _ => sys::HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING,
        };
        own | sys::HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED
    }
}

/// `hwlocality`'s own loader runs hwloc's self-check in debug builds, which aborts on a file that
/// describes no hardware threads.
pub(super) fn load(input: Input<'_>) -> io::Result<Handle> {
    let mut raw = ptr::null_mut();
    // SAFETY: the topology is initialised first, and then either loaded and wrapped, or destroyed.
    traps::masked(|| unsafe {
        check(sys::hwloc_topology_init(&mut raw))?;
        let loaded = configure(raw, input).and_then(|()| check(sys::hwloc_topology_load(raw)));
        loaded.inspect_err(|_| sys::hwloc_topology_destroy(raw)).map(|()| wrap(raw))
    })
}

/// # Safety
/// `raw` is initialised and not yet loaded.
unsafe fn configure(raw: sys::hwloc_topology_t, input: Input<'_>) -> io::Result<()> {
    // SAFETY: the caller's promise. The names end in zeros, and the text is as long as stated.
    unsafe {
        check(sys::hwloc_topology_set_flags(raw, input.flags()))?;
        if !matches!(input, Input::ThisNodesCpus) {
            check(sys::hwloc_topology_set_io_types_filter(raw, sys::HWLOC_TYPE_FILTER_KEEP_ALL))?;
        }
        for name in VENDOR_PLUGINS {
            // This fails for those that are not installed.
            let skip = sys::HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST;
            _ = sys::hwloc_topology_set_components(raw, skip, name.as_ptr());
        }
        let Input::Xml { text, .. } = input else { return Ok(()) };
        let length = c_int::try_from(text.count_bytes() + 1).map_err(io::Error::other)?;
        check(sys::hwloc_topology_set_xmlbuffer(raw, text.as_ptr(), length))
    }
}

/// Maps the launcher's copy until the result is dropped. The launcher is trusted to have written it.
pub(super) fn adopt(path: &Path, address: usize, size: usize) -> io::Result<Handle> {
    let file = File::open(path)?;
    if file.metadata()?.len() < size as u64 {
        return Err(io::Error::other("it is truncated"));
    }
    let (mut raw, address) = (ptr::null_mut(), ptr::without_provenance_mut(address));
    // SAFETY: hwloc checks the file's header and ABI, and fails if the address is taken. Destroying
    // an adopted topology unmaps it, and nothing here writes to one.
    unsafe {
        check(hwloc_shmem_topology_adopt(&mut raw, file.as_raw_fd(), 0, address, size, 0))?;
        Ok(wrap(raw))
    }
}

impl Topology {
    /// Offers the topology that an MPI library has loaded, to be copied when one is first needed.
    /// Null takes the offer back.
    ///
    /// # Safety
    /// Unless null, `loaded` is a `hwloc_topology_t` that stays loaded and unchanged until then.
    pub unsafe fn lend(loaded: *mut c_void) {
        *LENT.lock() = loaded.expose_provenance();
    }
}

pub(super) fn copy_lent() -> Option<Attempt> {
    let lent = LENT.lock();
    let loaded = NonNull::new(ptr::with_exposed_provenance_mut(*lent))?;
    // SAFETY: the lender's promise. It is read further only if the ABI is this hwloc's.
    let handle = ManuallyDrop::new(unsafe { wrap(loaded.as_ptr()) });
    // SAFETY: as above. `hwlocality`'s form of this call panics on a mismatch, which sets no errno.
    let is_compatible = unsafe { sys::hwloc_topology_abi_check(loaded.as_ptr()) } == 0;
    let copy = is_compatible.then(|| snapshot::take(&handle, Source::MpiLibrary));
    Some(copy.ok_or_else(|| "it was built with another version of hwloc".into()))
}

/// # Safety
/// `raw` is a loaded topology, which dropping the result destroys.
unsafe fn wrap(raw: sys::hwloc_topology_t) -> Handle {
    // SAFETY: in the pinned version of `hwlocality` this pointer is the only field, and the sizes
    // are equal, so there is one possible layout.
    unsafe { mem::transmute::<sys::hwloc_topology_t, Handle>(raw) }
}

fn check(status: c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
