//! The parts of a node that hold CPUs.

use std::fmt;

use crate::IndexSet;

/// A kind of [`Object`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Level {
    /// The whole machine.
    Node,
    /// A NUMA node.
    Numa,
    /// A socket.
    Package,
    /// A third-level cache.
    L3,
    /// A second-level cache.
    L2,
    /// A first-level data cache.
    L1,
    /// A physical core.
    Core,
    /// A hardware thread, which Linux calls a CPU.
    Thread,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Node => "node",
            Self::Numa => "NUMA",
            Self::Package => "package",
            Self::L3 => "L3",
            Self::L2 => "L2",
            Self::L1 => "L1",
            Self::Core => "core",
            Self::Thread => "hardware thread",
        })
    }
}

/// A way to number the objects of one level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Numbering {
    /// All of them, from 0, with neighbours next to each other.
    Logical,
    /// As the kernel does. There can be gaps, and cores of different packages can share an index.
    Os,
    /// As [`Logical`](Self::Logical), less those that the cgroup denies.
    Available,
}

/// A package, NUMA node, cache, core or hardware thread.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Object {
    /// The kernel's number for it, if there is one.
    pub os_index: Option<u32>,
    /// The OS indexes of its CPUs. A NUMA node of memory alone has those that it is near.
    pub cpus: IndexSet,
    /// The size of a cache, or the memory of a NUMA node; otherwise 0.
    pub bytes: u64,
    /// Whether the cgroup allows any of it.
    pub is_available: bool,
}
