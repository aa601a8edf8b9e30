//! A plan as Open MPI's `--rankfile` reads it.

use std::io::{self, Write};

use bytelane_hwloc::{IndexSet, Level, Plan, Topology};

/// Refuses a name that would end its field.
pub fn host(name: &str) -> Result<String, &'static str> {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_.+@".contains(it);
    let is_name = !name.is_empty() && name.chars().all(is_plain);
    is_name.then(|| name.into()).ok_or("a host name has letters, digits, dots and dashes")
}

/// Slots are logical indexes, of cores if every rank has whole ones. The first line gives the
/// options that go with the file.
pub fn write(out: &mut impl Write, node: &Topology, plan: &Plan<'_>, host: &str) -> io::Result<()> {
    let by = |level| plan.ranks.iter().map(|rank| logical(node, level, &rank.cpus)).collect();
    let (slots, options): (Vec<_>, _) = match (by(Level::Core), by(Level::Thread)) {
        (Some(cores), _) => (cores, ""),
        (_, Some(threads)) => (threads, " --use-hwthread-cpus"),
        _ => (
            plan.ranks.iter().map(|rank| rank.cpus.clone()).collect(),
            " --use-hwthread-cpus --mca rmaps_rank_file_physical 1",
        ),
    };
    let sharing = if plan.is_oversubscribed { " --oversubscribe" } else { "" };
    writeln!(out, "# mpirun -n {}{options}{sharing} --rankfile FILE", slots.len())?;
    (0..).zip(slots).try_for_each(|(rank, slot)| writeln!(out, "rank {rank}={host} slot={slot}"))
}

/// The objects that make up exactly `cpus`, numbered as a launcher in the same cgroup sees them.
fn logical(node: &Topology, level: Level, cpus: &IndexSet) -> Option<IndexSet> {
    let touched = (0..).zip(node.available(level)).filter(|(_, it)| it.cpus.intersects(cpus));
    let covered = IndexSet::from_iter(touched.clone().flat_map(|(_, it)| it.cpus.iter()));
    (covered.intersection(node.allowed_cpus()) == *cpus).then(|| touched.map(|it| it.0).collect())
}
