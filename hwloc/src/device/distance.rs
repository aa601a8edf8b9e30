//! How far apart two things in a node are.

use std::fmt;

use crate::{Bus, IndexSet, Level, Numbering, Topology};

/// Where a device is attached.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Location {
    /// The OS indexes of its NUMA node, or of several if the machine does not say which.
    pub numa: IndexSet,
    /// The bus behind each bridge above it, from the host bridge down.
    pub buses: Vec<Bus>,
}

/// The outermost thing that data must cross between two devices. Nearer is less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Distance {
    /// Only PCI switches.
    Switch {
        /// How many bridges lie above just one of the two.
        bridges: usize,
    },
    /// The host bridge that they share.
    HostBridge,
    /// The interconnect within a NUMA node.
    Numa,
    /// That between the NUMA nodes of a package.
    Package {
        /// The firmware's figure for those nodes; 0 if it gives none.
        latency: u64,
    },
    /// That between packages.
    Node {
        /// The firmware's figure for their NUMA nodes; 0 if it gives none.
        latency: u64,
    },
}

impl fmt::Display for Distance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Switch { .. } => "switch",
            Self::HostBridge => "host bridge",
            Self::Numa => "NUMA node",
            Self::Package { .. } => "package",
            Self::Node { .. } => "node",
        })
    }
}

impl Location {
    /// That of the CPUs of a NUMA node.
    pub(crate) fn of_numa(numa: u32) -> Self {
        Self { numa: [numa].into_iter().collect(), buses: Vec::new() }
    }
}

impl Topology {
    /// The distance between two devices.
    pub fn distance(&self, a: &Location, b: &Location) -> Distance {
        if !a.numa.intersects(&b.numa) {
            let pairs = a.numa.iter().flat_map(|a| b.numa.iter().map(move |b| (a, b)));
            let nearest = pairs.map(|(a, b)| self.between_numa_nodes(a, b)).min();
            return nearest.unwrap_or(Distance::Node { latency: 0 });
        }
        match a.buses.iter().zip(&b.buses).take_while(|(a, b)| a == b).count() {
            0 => Distance::Numa,
            1 => Distance::HostBridge,
            shared => Distance::Switch { bridges: a.buses.len() + b.buses.len() - 2 * shared },
        }
    }

    pub(crate) fn between_numa_nodes(&self, a: u32, b: u32) -> Distance {
        let latency = self.latencies.get(&(a, b)).copied().unwrap_or(0);
        match (self.package_of(a), self.package_of(b)) {
            _ if a == b => Distance::Numa,
            (Some(first), Some(second)) if first == second => Distance::Package { latency },
            _ => Distance::Node { latency },
        }
    }

    /// The logical index of the first package that has CPUs of a NUMA node.
    pub(crate) fn package_of(&self, numa: u32) -> Option<usize> {
        let cpu = self.find(Level::Numa, Numbering::Os, numa)?.cpus.first()?;
        self.objects(Level::Package).iter().position(|package| package.cpus.contains(cpu))
    }
}
