//! The CPUs that a plan may use, by NUMA node and core.

use std::collections::HashMap;

use super::deal::{all_least, group};
use crate::{IndexSet, Level, Location, Topology};

/// The usable CPUs of one NUMA node.
pub(super) struct Domain {
    pub numa: u32,
    /// The hardware threads of each core, fastest first and then in logical order. None is empty.
    pub cores: Vec<Vec<u32>>,
    /// The place of each core's kind among the node's, from the fastest.
    pub tiers: Vec<usize>,
}

impl Domain {
    pub fn cpu_count(&self) -> usize {
        self.cores.iter().map(Vec::len).sum()
    }
}

/// The domains of `cpus`, in logical order, with up to `smt` hardware threads of each core.
pub(super) fn domains(topology: &Topology, cpus: &IndexSet, smt: usize) -> Vec<Domain> {
    let logical = |level| -> HashMap<u32, usize> {
        let objects = topology.objects(level).iter().enumerate();
        objects.flat_map(|(at, object)| object.cpus.iter().map(move |cpu| (cpu, at))).collect()
    };
    let (core_of, thread_of) = (logical(Level::Core), logical(Level::Thread));
    let by_home = group(cpus.iter().map(|cpu| (topology.home_of(cpu).unwrap_or(0), cpu)));
    let mut domains = Vec::from_iter(by_home.into_iter().map(|(numa, cpus)| {
        // A CPU that the description puts in no core counts as a core.
        let core = |cpu| core_of.get(&cpu).ok_or((thread_of.get(&cpu), cpu));
        let mut cores =
            Vec::from_iter(group(cpus.iter().map(|&cpu| (core(cpu), cpu))).into_values());
        cores.iter_mut().for_each(|threads| threads.truncate(smt));
        let tier =
            |core: &Vec<u32>| topology.tiers.iter().take_while(|it| !it.contains(core[0])).count();
        cores.sort_by_key(tier);
        Domain { numa, tiers: cores.iter().map(tier).collect(), cores }
    }));
    let nodes = topology.objects(Level::Numa);
    domains.sort_by_key(|domain| nodes.iter().position(|node| node.os_index == Some(domain.numa)));
    domains
}

/// The indexes of the domains that are nearest to a device.
pub(super) fn nearest(topology: &Topology, domains: &[Domain], device: &Location) -> Vec<usize> {
    all_least(0..domains.len(), |at| {
        topology.distance(device, &Location::of_numa(domains[at].numa))
    })
}
