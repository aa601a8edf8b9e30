//! The node as an indented tree: packages, NUMA nodes, PCI bridges and devices.

use std::io::{self, Write};

use bytelane_hwloc::{IndexSet, Level, Location, Object, Topology};

use crate::columns::join;
use crate::node::gpu_label;

struct Device<'a> {
    location: &'a Location,
    label: String,
}

pub fn write(out: &mut impl Write, node: &Topology) -> io::Result<()> {
    let mut devices = devices(node);
    let mut numa_nodes = Vec::from_iter(node.available(Level::Numa));
    let mut write_numa = |out: &mut _, numa: &Object, depth| {
        let index = numa.os_index.unwrap_or(0);
        line(out, depth, &format!("NUMA node {index}: {}", contents(node, numa)))?;
        let own = IndexSet::from_iter([index]);
        let attached = devices.extract_if(.., |device| device.location.numa == own);
        write_bridges(out, &Vec::from_iter(attached), 0, depth + 1)
    };
    for (at, package) in node.objects(Level::Package).iter().enumerate() {
        let is_inside =
            |numa: &mut &Object| !numa.cpus.is_empty() && package.cpus.includes(&numa.cpus);
        let inside = Vec::from_iter(numa_nodes.extract_if(.., is_inside));
        if package.is_available {
            let cpus = inside.is_empty().then(|| format!(": CPUs {}", package.cpus));
            line(out, 0, &format!("Package {at}{}", cpus.unwrap_or_default()))?;
        }
        inside.into_iter().try_for_each(|numa| write_numa(out, numa, 1))?;
    }
    numa_nodes.into_iter().try_for_each(|numa| write_numa(out, numa, 0))?;
    devices.chunk_by(|a, b| a.location.numa == b.location.numa).try_for_each(|rest| {
        line(out, 0, &format!("Near NUMA nodes {}", rest[0].location.numa))?;
        write_bridges(out, rest, 0, 1)
    })
}

fn devices(node: &Topology) -> Vec<Device<'_>> {
    let gpus = node.gpus().iter().map(|gpu| Device {
        location: &gpu.location,
        label: format!("GPU {}  {}", gpu_label(node, gpu), gpu.name),
    });
    let nics = node.nics().iter().map(|nic| {
        let state = if nic.is_down { " (down)" } else { "" };
        let label = format!("NIC {}  {}{state}  {}", nic.pci, nic.kind, join(&nic.names, " "));
        Device { location: &nic.location, label }
    });
    let mut devices = Vec::from_iter(gpus.chain(nics));
    devices.sort_by_key(|device| device.location);
    devices
}

fn contents(node: &Topology, numa: &Object) -> String {
    let memory = format!("{} GiB", (numa.bytes as f64 / f64::from(1 << 30)).round());
    let cpus = numa.cpus.intersection(node.allowed_cpus());
    if node.numa_of(&cpus).iter().all(|home| Some(home) != numa.os_index) {
        return format!("{memory}, no CPUs");
    }
    let counts = [(Level::Core, "cores"), (Level::L3, "L3 caches")].map(|(level, name)| {
        let count = node.objects(level).iter().filter(|it| it.cpus.intersects(&cpus)).count();
        if count > 0 { format!(", {name}: {count}") } else { String::new() }
    });
    format!("{memory}, CPUs {cpus}{}", counts.concat())
}

/// `devices` share their first `shared` buses. A bridge shows only where the tree forks.
fn write_bridges(
    out: &mut impl Write,
    devices: &[Device<'_>],
    shared: usize,
    depth: usize,
) -> io::Result<()> {
    let bus = |device: &Device<'_>, at: usize| device.location.buses.get(at).copied();
    for behind in devices.chunk_by(|a, b| bus(a, shared) == bus(b, shared)) {
        let Some(own) = bus(&behind[0], shared) else {
            behind.iter().try_for_each(|device| line(out, depth, &device.label))?;
            continue;
        };
        let next = bus(&behind[0], shared + 1);
        let forks = behind.len() > 1
            && (next.is_none() || behind.iter().any(|device| bus(device, shared + 1) != next));
        if shared == 0 || forks {
            let kind = if shared == 0 { "Host bridge" } else { "PCI bridge" };
            line(out, depth, &format!("{kind} to {own}"))?;
        }
        write_bridges(out, behind, shared + 1, depth + usize::from(shared == 0 || forks))?;
    }
    Ok(())
}

fn line(out: &mut impl Write, depth: usize, text: &str) -> io::Result<()> {
    writeln!(out, "{}{}", "  ".repeat(depth), text.trim_end())
}
