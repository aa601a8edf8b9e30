//! How many cores one rank can count on.

use crate::{IndexSet, Level, Result, Topology, binding};

/// One rank's share of its node's cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CoreShare {
    /// Physical cores, at least one. The hardware threads of a core count as one.
    pub cores: usize,
    /// Whether the process is bound to only some of the CPUs that it is allowed.
    pub bound: bool,
}

/// This process's share of the cores, on a node that runs `local_ranks` ranks, itself included.
///
/// A bound process has the cores of its binding. Otherwise the allowed cores are divided among
/// the ranks, rounding down. A cgroup's cpuset sets what is allowed and is no binding. Nor is a
/// binding to all that is allowed, such as `mpirun`'s to the only package of a node.
///
/// The topology is loaded once per process, and the binding is read at each call.
pub fn core_share(local_ranks: u32) -> Result<CoreShare> {
    Ok(share_of(Topology::current_cpus()?, &binding()?, local_ranks))
}

fn share_of(node: &Topology, binding: &IndexSet, local_ranks: u32) -> CoreShare {
    let bound = node.is_bound(binding);
    let cores = if bound {
        cores_touching(node, &binding.intersection(node.allowed_cpus()))
    } else {
        cores_touching(node, node.allowed_cpus()) / local_ranks.max(1) as usize
    };
    CoreShare { cores: cores.max(1), bound }
}

fn cores_touching(node: &Topology, cpus: &IndexSet) -> usize {
    match node.objects(Level::Core) {
        // Some virtual machines describe no cores.
        [] => cpus.len(),
        cores => cores.iter().filter(|core| core.cpus.intersects(cpus)).count(),
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    /// Sixteen CPUs, of which 0 and 1 are the first core.
    const SMT: &str = "package:2 core:4 pu:2";

    fn node(description: &str) -> Topology {
        Topology::from_synthetic(description).unwrap()
    }

    fn share(node: &Topology, cpus: Range<u32>, local_ranks: u32) -> (usize, bool) {
        let share = share_of(node, &cpus.collect(), local_ranks);
        (share.cores, share.bound)
    }

    #[test]
    fn unbound_ranks_divide_the_physical_cores() {
        for (local_ranks, cores) in [(0, 8), (1, 8), (2, 4), (3, 2), (8, 1), (100, 1)] {
            assert_eq!(share(&node(SMT), 0..16, local_ranks), (cores, false));
        }
    }

    #[test]
    fn a_bound_rank_has_every_core_that_it_touches() {
        for (cpus, cores) in [(0..1, 1), (0..2, 1), (1..3, 2), (8..16, 4)] {
            assert_eq!(share(&node(SMT), cpus, 4), (cores, true));
        }
    }

    #[test]
    fn ranks_bound_to_the_only_package_divide_it() {
        assert_eq!(share(&node("package:1 core:8 pu:1"), 0..8, 4), (2, false));
    }

    #[test]
    fn without_core_objects_each_cpu_counts() {
        let node = node("package:1 pu:6");
        assert_eq!(share(&node, 0..6, 2), (3, false));
        assert_eq!(share(&node, 0..2, 2), (2, true));
    }

    #[test]
    fn a_restricted_cpuset_is_no_binding() {
        let node = Topology { allowed_cpus: (4..12).collect(), ..node(SMT) };
        assert_eq!(share(&node, 4..12, 2), (2, false));
        assert_eq!(share(&node, 0..16, 1), (4, false));
        assert_eq!(share(&node, 0..6, 2), (1, true));
        assert_eq!(share(&node, 0..2, 1), (4, false));
    }
}
