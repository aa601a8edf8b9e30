//! What is known of a node.

use std::collections::BTreeMap;

use crate::kfd::Links;
use crate::{Gpu, IndexSet, Level, Nic, Numbering, Object, Platform, Source};

/// A node's CPUs, memory, GPUs and NICs.
#[derive(Clone, Debug)]
pub struct Topology {
    pub(crate) source: Source,
    pub(crate) notes: Vec<String>,
    pub(crate) objects: BTreeMap<Level, Vec<Object>>,
    pub(crate) allowed_cpus: IndexSet,
    /// On a hybrid processor, the CPUs of each kind of core, fastest first.
    pub(crate) tiers: Vec<IndexSet>,
    pub(crate) cache_line: Option<usize>,
    /// The firmware's distances between NUMA nodes, by their OS indexes.
    pub(crate) latencies: BTreeMap<(u32, u32), u64>,
    pub(crate) gpus: Vec<Gpu>,
    /// Those that a visibility variable hides.
    pub(crate) hidden_gpus: Vec<Gpu>,
    /// Those that a container or cgroup denies.
    pub(crate) denied_gpus: Vec<Gpu>,
    pub(crate) links: Links,
    pub(crate) nics: Vec<Nic>,
    pub(crate) platform: Option<Platform>,
}

impl Topology {
    /// Where it came from.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// Why each source before that one did not serve, and which GPUs were left out.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The objects of a level, in logical order. A description may lack any level.
    pub fn objects(&self, level: Level) -> &[Object] {
        self.objects.get(&level).map_or(&[], Vec::as_slice)
    }

    /// Those of them that the cgroup allows.
    pub fn available(&self, level: Level) -> impl Iterator<Item = &Object> + Clone {
        self.objects(level).iter().filter(|object| object.is_available)
    }

    /// How many objects have a number. With gaps in the OS indexes, it is not the highest plus one.
    pub fn count(&self, level: Level, numbering: Numbering) -> usize {
        let objects = self.objects(level);
        match numbering {
            Numbering::Logical => objects.len(),
            Numbering::Os => objects.iter().filter(|object| object.os_index.is_some()).count(),
            Numbering::Available => self.available(level).count(),
        }
    }

    /// The first object with a number.
    pub fn find(&self, level: Level, numbering: Numbering, index: u32) -> Option<&Object> {
        let objects = self.objects(level);
        match numbering {
            Numbering::Logical => objects.get(index as usize),
            Numbering::Os => objects.iter().find(|object| object.os_index == Some(index)),
            Numbering::Available => self.available(level).nth(index as usize),
        }
    }

    /// The CPUs that the cgroup allows.
    pub fn allowed_cpus(&self) -> &IndexSet {
        &self.allowed_cpus
    }

    /// The shortest line, in bytes, of the innermost caches that state one.
    pub fn cache_line(&self) -> Option<usize> {
        self.cache_line
    }

    /// The compute GPUs and accelerators that are visible, by PCI address and then partition.
    pub fn gpus(&self) -> &[Gpu] {
        &self.gpus
    }

    /// Every network function, by PCI address.
    pub fn nics(&self) -> &[Nic] {
        &self.nics
    }

    /// The rules for its instance type, if the node is in EC2.
    pub fn platform(&self) -> Option<&Platform> {
        self.platform.as_ref()
    }

    /// The OS indexes of the NUMA nodes that `cpus` belong to.
    pub fn numa_of(&self, cpus: &IndexSet) -> IndexSet {
        cpus.iter().filter_map(|cpu| self.home_of(cpu)).collect()
    }

    /// hwloc gives a node of memory alone (HBM, CXL, a GPU's) the CPUs that it is near. Their own
    /// node is the one with the fewest, and the kernel numbers it first.
    pub(crate) fn home_of(&self, cpu: u32) -> Option<u32> {
        let nodes = self.objects(Level::Numa).iter();
        let holders = nodes.clone().filter(|node| node.cpus.contains(cpu));
        let home = holders.min_by_key(|node| (node.cpus.len(), node.os_index)).or_else(|| {
            // Its own node has no memory, so the description leaves that out.
            let package = self.objects(Level::Package).iter().find(|it| it.cpus.contains(cpu));
            nodes.min_by_key(|node| package.is_none_or(|it| !it.cpus.intersects(&node.cpus)))
        });
        home?.os_index
    }

    /// Whether the process that has `binding` is bound to only some of the allowed CPUs.
    pub fn is_bound(&self, binding: &IndexSet) -> bool {
        !binding.includes(&self.allowed_cpus) && binding.intersects(&self.allowed_cpus)
    }
}
