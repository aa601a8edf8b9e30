//! Puts a placement into words.

use super::nics::anchors;
use crate::{Distance, Placement, Topology};

pub(super) fn explain(topology: &Topology, rank: &Placement<'_>) -> String {
    let is_local = |gpu: &&crate::Gpu| gpu.location.numa.intersects(&rank.numa);
    let cpus = match rank.gpus.iter().filter(|gpu| is_local(gpu)).count() {
        _ if rank.gpus.is_empty() => "even share of the cores",
        local if local < rank.gpus.len() => "nearest free CPUs, as a GPU's NUMA node has none",
        _ => "CPUs on the GPU's NUMA node",
    };
    let anchors = anchors(&rank.gpus, &rank.numa);
    let farthest = anchors.iter().filter_map(|anchor| {
        rank.nics.iter().map(|nic| topology.distance(anchor, &nic.location)).min()
    });
    let whose = if rank.gpus.is_empty() { "their" } else { "its" };
    match farthest.max() {
        None => cpus.into(),
        Some(Distance::Node { .. }) => format!("{cpus}; nearest NIC is in another package"),
        Some(distance @ (Distance::Switch { .. } | Distance::HostBridge)) => {
            format!("{cpus}; NIC under {whose} {distance}")
        }
        Some(distance) => format!("{cpus}; NIC in {whose} {distance}"),
    }
}
