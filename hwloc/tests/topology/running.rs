//! The NICs of ranks that someone else has placed.

use bytelane_hwloc::{IndexSet, Nic, Topology};

use crate::machine::{EFA, Machine, NVIDIA};
use crate::words;

/// CPUs 0 to 3 have switches 1 and 2, and CPUs 4 to 7 have switches 3 and 4.
fn node() -> Topology {
    Machine { threads: 1, ..Machine::regular(2, 4, &[&[NVIDIA, EFA], &[NVIDIA, EFA]]) }.load()
}

fn switches(nics: Vec<&Nic>) -> String {
    nics.iter().map(|nic| nic.pci.to_string().remove(3)).collect()
}

#[test]
fn unbound_ranks_follow_the_plan() {
    let node = node();
    let own = |rank| switches(node.nics_for(rank, 4, node.allowed_cpus(), || unreachable!()));
    assert_eq!(words((0..4).map(own)), "1 2 3 4");
}

#[test]
fn bound_ranks_divide_the_nics_near_them() {
    let node = node();
    let bindings = [0, 4, 1, 5].map(|cpu| IndexSet::from_iter([cpu]));
    let told = || Some(bindings.iter().map(|cpus| node.locality(cpus)).collect());
    let own = |rank| switches(node.nics_for(rank, 4, &bindings[rank as usize], told));
    assert_eq!(words((0..4).map(own)), "1 3 2 4");
    // Rank 0 is not where the launcher says, so the others may not be either.
    assert_eq!(switches(node.nics_for(0, 4, &bindings[1], told)), "34");
    assert_eq!(switches(node.nics_for(0, 4, &bindings[0], || None)), "12");
}

#[test]
fn a_rank_that_sees_one_gpu_gets_its_nic() {
    let node = node().with_visibility(|name| name.starts_with("CUDA").then(|| "2".into()));
    assert_eq!(switches(node.nics_for(0, 4, node.allowed_cpus(), || None)), "3");
}
