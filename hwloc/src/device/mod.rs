//! GPUs and NICs.

mod distance;
pub(crate) mod function;
mod nvidia;
mod pci;
mod visibility;

use std::fmt;

pub use distance::{Distance, Location};
pub use pci::{Bus, PciAddress};

use crate::Topology;

/// Whose runtime drives a [`Gpu`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Vendor {
    /// CUDA.
    Nvidia,
    /// ROCm.
    Amd,
    /// Level Zero.
    Intel,
    /// Anything else, such as AWS Neuron.
    Other,
}

/// A compute GPU, one partition of it, or another accelerator.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gpu {
    /// A real function, which a card's partitions share.
    pub pci: PciAddress,
    /// 0 unless the card is partitioned.
    pub partition: u32,
    /// Whose it is.
    pub vendor: Vendor,
    /// Its model, or else its PCI ids.
    pub name: String,
    /// Where it is attached.
    pub location: Location,
    /// The vendor's runtime's number for it, before any visibility variable. CUDA's is that under
    /// `CUDA_DEVICE_ORDER=PCI_BUS_ID`.
    pub index: u32,
    /// Such as `GPU-4a7c19da329a2b8c`.
    pub(crate) uuid: Option<String>,
    pub(crate) kfd_node: Option<u32>,
    /// Level Zero may number each of a card's tiles.
    pub(crate) tiles: u32,
    /// What names it in `ZE_AFFINITY_MASK`, if the user has a mask or has chosen how that counts.
    pub(crate) mask_items: Option<String>,
}

/// What network a [`Nic`] is for, from the least to the most preferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum NicKind {
    /// Ethernet without RDMA, as for management.
    Ethernet,
    /// Ethernet with RDMA: RoCE or iWARP.
    RdmaEthernet,
    /// InfiniBand.
    InfiniBand,
    /// Omni-Path, or another fabric controller.
    OmniPath,
    /// HPE Slingshot.
    Slingshot,
    /// AWS Elastic Fabric Adapter.
    Efa,
}

impl fmt::Display for NicKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ethernet => "Ethernet",
            Self::RdmaEthernet => "RDMA Ethernet",
            Self::InfiniBand => "InfiniBand",
            Self::OmniPath => "Omni-Path",
            Self::Slingshot => "Slingshot",
            Self::Efa => "EFA",
        })
    }
}

/// A PCI function that leads to a network.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Nic {
    /// Its address.
    pub pci: PciAddress,
    /// Its network.
    pub kind: NicKind,
    /// The kernel's names for it, such as `ib0` and `mlx5_0`.
    pub names: Vec<String>,
    /// Where it is attached.
    pub location: Location,
    /// Whether it has RDMA ports, and none of them is active.
    pub is_down: bool,
    /// The speed of its PCI link in MB/s; 0 if unknown.
    pub(crate) link_speed: u32,
}

impl Nic {
    /// Whether it is more than plain Ethernet. Only then is nearness a reason to use it: plain
    /// ports often lead to different networks, which PCI does not show.
    pub fn is_fabric(&self) -> bool {
        self.kind != NicKind::Ethernet
    }
}

impl Topology {
    /// The NICs that placement chooses among: those of the best kind that is up, less any whose
    /// PCI link has under half the speed of the fastest.
    pub fn best_nics(&self) -> Vec<&Nic> {
        let merit = |nic: &Nic| (!nic.is_down, nic.kind);
        let best = self.nics.iter().map(merit).max();
        let of_best_kind = self.nics.iter().filter(|nic| Some(merit(nic)) == best);
        let fastest = of_best_kind.clone().map(|nic| nic.link_speed).max().unwrap_or(0);
        of_best_kind.filter(|nic| nic.link_speed == 0 || nic.link_speed >= fastest / 2).collect()
    }

    /// Puts the GPUs in their stable order. Those that KFD has not numbered are numbered in it.
    pub(crate) fn number_gpus(&mut self) {
        self.gpus.sort_by_key(|gpu| (gpu.pci, gpu.partition));
        for vendor in [Vendor::Nvidia, Vendor::Amd, Vendor::Intel, Vendor::Other] {
            let mut own = Vec::from_iter(self.gpus.iter_mut().filter(|gpu| gpu.vendor == vendor));
            own.sort_by_key(|gpu| gpu.kfd_node);
            (0..).zip(own).for_each(|(index, gpu)| gpu.index = index);
        }
    }
}
