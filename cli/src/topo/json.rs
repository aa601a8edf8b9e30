//! The topology as scripts read it.

use bytelane_hwloc::{Gpu, Level, Location, Numbering, Platform, Topology};
use serde_json::{Value, json};

use super::Process;

pub fn describe(node: &Topology, process: Option<&Process>) -> Value {
    let (count, best) = (|level| node.count(level, Numbering::Available), node.best_nics());
    let gpus = node.gpus().iter().map(|gpu| {
        let distance = |nic: &bytelane_hwloc::Nic| node.distance(&gpu.location, &nic.location);
        json!({
            "pci": gpu.pci.to_string(),
            "numa": single_numa(&gpu.location),
            "numa_nodes": Vec::from_iter(gpu.location.numa.iter()),
            "partition": gpu.partition,
            "name": gpu.name,
            "index": gpu.index,
            "nic_distances": Vec::from_iter(node.nics().iter().map(|it| distance(it).to_string())),
        })
    });
    let nics = node.nics().iter().map(|nic| {
        json!({
            "pci": nic.pci.to_string(),
            "numa": single_numa(&nic.location),
            "numa_nodes": Vec::from_iter(nic.location.numa.iter()),
            "kind": nic.kind.to_string(),
            "names": nic.names,
            "down": nic.is_down,
            "best": best.contains(&nic),
        })
    });
    json!({
        "source": node.source().to_string(),
        "notes": node.notes(),
        "packages": count(Level::Package),
        "numa_nodes": count(Level::Numa),
        "cores": count(Level::Core),
        "pus": count(Level::Thread),
        "cpus": node.allowed_cpus().to_string(),
        "cache_line": node.cache_line(),
        "gpus": Vec::from_iter(gpus),
        "nics": Vec::from_iter(nics),
        "links": links(node),
        "platform": node.platform().map(platform),
        "process": process.map(|process| json!({
            "binding": process.binding.to_string(),
            "locality": node.locality(&process.binding).to_string(),
            "shares": Vec::from_iter(process.shares.iter().map(|levels| {
                Vec::from_iter(levels.iter().map(Level::to_string))
            })),
        })),
    })
}

fn single_numa(location: &Location) -> Option<u32> {
    location.numa.first().filter(|_| location.numa.len() == 1)
}

fn links(node: &Topology) -> Vec<Value> {
    let gpus = || node.gpus().iter().enumerate();
    let link = |(from, a): (usize, &Gpu), (to, b)| {
        let link = node.link(a, b).filter(|_| from != to)?;
        Some(json!({
            "from": from,
            "to": to,
            "type": link.kind.to_string(),
            "hops": link.hops,
            "weight": link.weight,
            "min_bandwidth": link.min_bandwidth,
            "bandwidth": link.max_bandwidth,
        }))
    };
    gpus().flat_map(|from| gpus().filter_map(move |to| link(from, to))).collect()
}

fn platform(platform: &Platform) -> Value {
    let variables = platform.nccl_variables.iter().copied();
    json!({
        "instance_type": platform.instance_type,
        "supplies_grouping": platform.supplies_grouping(),
        "duplicate_connections": platform.duplicate_connections,
        "latency_us": platform.latency_us,
        "requires_gdr": platform.requires_gdr,
        "protocol": platform.protocol.map(|protocol| protocol.to_string()),
        "nccl_variables": Value::from_iter(variables),
    })
}
