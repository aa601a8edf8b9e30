//! What Open MPI and its launcher know of this node.

use std::ffi::{CStr, c_void};

use bytelane::Settings;
use bytelane::modex::{Modex, ProcessName};
use bytelane_hwloc::Topology;

use crate::modex::{OpenMpiModex, WHOLE_JOB, fetch_with, job_size};
use crate::name_service::in_list;
use crate::opal::*;

unsafe extern "C" {
    /// Null until Open MPI has needed it.
    static mut opal_hwloc_topology: *mut c_void;
}

/// Spares the engine a discovery of its own, and picks the NICs of a job that spans nodes.
///
/// # Safety
/// Open MPI must be starting its components. It frees its topology only after closing them.
pub(crate) unsafe fn share(settings: &Settings, local_ranks: u32) {
    // SAFETY: the caller's promise. Open MPI has filled in both, and never changes its topology.
    let local_rank = unsafe {
        Topology::lend(opal_hwloc_topology);
        opal_process_info.my_local_rank as u32
    };
    if job_size() > local_ranks {
        let job_value = |key| stored(WHOLE_JOB, key);
        bytelane::raw::pick_nics(settings, (local_rank, local_ranks), job_value, localities);
    }
}

fn localities() -> Option<Vec<String>> {
    let peers = stored(WHOLE_JOB, c"pmix.lpeers")?;
    peers.split(',').map(|rank| stored(rank.parse().ok()?, c"pmix.locstr")).collect()
}

/// Looks only at what has arrived. Asking for a missing key would wait for a peer that is asking too.
fn stored(rank: u32, key: &CStr) -> Option<String> {
    let name = ProcessName { rank, ..OpenMpiModex.name() };
    let optional = c"pmix.optional".as_ptr().cast_mut();
    let mut hint = opal_value_t { key: optional, type_: TYPE_BOOL, ..Default::default() };
    hint.data.flag = true;
    // SAFETY: a value holds what its type tag says.
    let read = |value: &opal_value_t| unsafe {
        match value.type_ {
            TYPE_SIZE => Some(value.data.size.to_string()),
            TYPE_STRING if !value.data.string.is_null() => {
                Some(CStr::from_ptr(value.data.string).to_string_lossy().into())
            }
            _ => None,
        }
    };
    // SAFETY: a value is a list item, and a get only reads its hints.
    unsafe { in_list((&raw mut hint).cast(), |hints| fetch_with(hints, name, key, read)) }
}
