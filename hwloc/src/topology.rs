//! This node's topology, and this process's place in it.

use std::sync::LazyLock;

use hwlocality::Topology;
use hwlocality::cpu::binding::CpuBindingFlags;
use hwlocality::cpu::cpuset::CpuSet;
use hwlocality::topology::builder::BuildFlags;

use crate::{Error, Result};

/// The topology, loaded at the first call. It holds only the CPUs that the cgroup allows.
pub(crate) fn this_node() -> Result<&'static Topology> {
    static TOPOLOGY: LazyLock<Result<Topology>> =
        LazyLock::new(|| discover().map_err(|cause| Error::Discovery(cause.to_string())));
    TOPOLOGY.as_ref().map_err(Error::clone)
}

/// The CPUs on which any thread of this process may run.
pub(crate) fn binding(topology: &Topology) -> Result<CpuSet> {
    (topology.cpu_binding(CpuBindingFlags::PROCESS))
        .map_err(|cause| Error::Binding(cause.to_string()))
}

/// I/O devices, which are slow to discover, are left out by hwloc's default.
fn discover() -> std::result::Result<Topology, Box<dyn std::error::Error>> {
    // Otherwise hwloc runs this thread on every CPU in turn, which disturbs the other ranks.
    let builder = Topology::builder().with_flags(BuildFlags::DONT_CHANGE_BINDING)?;
    Ok(builder.build()?)
}
