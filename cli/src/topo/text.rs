//! The topology as people read it.

use std::io::{self, Write};

use bytelane_hwloc::{Distance, Gpu, Level, LinkKind, Nic, Numbering, Topology};

use super::{Process, tree};
use crate::columns::{self, join};
use crate::node::gpu_label;

pub fn write(out: &mut impl Write, node: &Topology, process: Option<&Process>) -> io::Result<()> {
    writeln!(out, "From {}", node.source())?;
    node.notes().iter().try_for_each(|note| writeln!(out, "  {note}"))?;
    let count = |level| node.count(level, Numbering::Available);
    let line = node.cache_line().map(|bytes| format!(", cache line: {bytes} bytes"));
    writeln!(
        out,
        "Packages: {}, NUMA nodes: {}, cores: {}, hardware threads: {}, GPUs: {}, NICs: {}{}",
        count(Level::Package),
        count(Level::Numa),
        count(Level::Core),
        count(Level::Thread),
        node.gpus().len(),
        node.nics().len(),
        line.unwrap_or_default(),
    )?;
    if !node.hidden_gpus().is_empty() {
        let hidden = node.hidden_gpus().iter().map(|gpu| gpu_label(node, gpu));
        writeln!(out, "Hidden by *_VISIBLE_DEVICES: {}", join(hidden, " "))?;
    }
    if let Some(platform) = node.platform() {
        let grouping =
            platform.supplies_grouping().then_some(", with its hidden grouping supplied");
        writeln!(out, "EC2 instance: {}{}", platform.instance_type, grouping.unwrap_or_default())?;
    }
    if let Some(Process { binding, shares }) = process {
        let state = if node.is_bound(binding) { "bound to" } else { "unbound, on" };
        writeln!(out, "This process: {state} CPUs {binding} ({})", node.locality(binding))?;
        for (rank, levels) in shares.iter().enumerate() {
            writeln!(out, "  Shares with local rank {rank}: {}", join(levels, ", "))?;
        }
    }
    writeln!(out)?;
    tree::write(out, node)?;
    write_distances(out, node)?;
    write_links(out, node)
}

/// NICs that are equally far from every GPU share a column.
fn write_distances(out: &mut impl Write, node: &Topology) -> io::Result<()> {
    let (gpus, nics) = (node.gpus(), node.best_nics());
    if gpus.is_empty() || nics.is_empty() {
        return Ok(());
    }
    let distance = |gpu: &Gpu, nic: &Nic| node.distance(&gpu.location, &nic.location);
    let groups = nics.chunk_by(|a, b| gpus.iter().all(|gpu| distance(gpu, a) == distance(gpu, b)));
    let groups = Vec::from_iter(groups);
    let height = groups.iter().map(|group| group.len()).max().unwrap_or(0);
    let heading = (0..height).map(|at| {
        let names = groups.iter().map(|group| group.get(at).map(|nic| nic.pci.to_string()));
        [None].into_iter().chain(names).map(Option::unwrap_or_default).collect()
    });
    let rows = gpus.iter().map(|gpu| {
        let cells = groups.iter().map(|group| match distance(gpu, group[0]) {
            Distance::Switch { bridges } => format!("switch ({bridges})"),
            distance => distance.to_string(),
        });
        [gpu_label(node, gpu)].into_iter().chain(cells).collect()
    });
    writeln!(out, "\nThe innermost part that each GPU shares with each {} NIC:", nics[0].kind)?;
    columns::write(out, &Vec::from_iter(heading.chain(rows)))
}

fn write_links(out: &mut impl Write, node: &Topology) -> io::Result<()> {
    let gpus = Vec::from_iter(node.gpus().iter().filter(|gpu| node.link(gpu, gpu).is_some()));
    if gpus.len() < 2 {
        return Ok(());
    }
    let heading = [String::new()].into_iter().chain((0..gpus.len()).map(|at| at.to_string()));
    let rows = gpus.iter().enumerate().map(|(at, from)| {
        let cells = gpus.iter().map(|to| match node.link(from, to).filter(|_| from != to) {
            Some(link) if link.kind == LinkKind::Xgmi => format!("X{}", link.weight),
            Some(link) if link.kind == LinkKind::Pcie => format!("P{}", link.weight),
            Some(link) => format!("?{}", link.weight),
            None => "-".into(),
        });
        [format!("{at:2} {}", gpu_label(node, from))].into_iter().chain(cells).collect()
    });
    writeln!(out, "\nLinks between GPUs (X: XGMI, P: PCIe), with their weights:")?;
    columns::write(out, &Vec::from_iter([heading.collect()].into_iter().chain(rows)))
}
