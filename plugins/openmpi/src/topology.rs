//! What Open MPI and its launcher know of this node.

use std::ffi::{CStr, c_void};

use bytelane::Settings;
use bytelane::modex::{Modex, ProcessName};
use bytelane_hwloc::Topology;

use crate::modex::{OpenMpiModex, WHOLE_JOB, job_size};
use crate::opal::*;
use crate::version::{self, Value, Wait};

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
        opal_process_info.my_local_rank as _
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
    match version::get(ProcessName { rank, ..OpenMpiModex.name() }, key, Wait::No)? {
        Value::Number(number) => Some(number.to_string()),
        Value::Text(text) => Some(text),
        Value::Bytes(_) => None,
    }
}
