//! The links between AMD GPUs.

use std::collections::BTreeMap;
use std::fmt;

use super::properties::Properties;
use crate::{Gpu, Result, Topology};

/// By the KFD nodes that they lead from and to.
pub(crate) type Links = BTreeMap<(u32, u32), Link>;

/// The weight of one XGMI hop.
const XGMI_HOP: u32 = 15;
/// The weight of the one hop between partitions of different cards.
const BETWEEN_PARTITIONS: u32 = 41;

/// What a [`Link`] is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkKind {
    /// AMD's Infinity Fabric.
    Xgmi,
    /// PCI Express.
    Pcie,
    /// Anything else.
    Other,
}

impl fmt::Display for LinkKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Xgmi => "xgmi",
            Self::Pcie => "pcie",
            Self::Other => "other",
        })
    }
}

/// The way from one AMD GPU to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Link {
    /// What it is made of.
    pub kind: LinkKind,
    /// 2 for any way over PCIe, and 0 for [`LinkKind::Other`].
    pub hops: u32,
    /// KFD's measure of distance. Lower is closer.
    pub weight: u32,
    /// The least bandwidth in MB/s; 0 if unknown.
    pub min_bandwidth: u64,
    /// The most bandwidth in MB/s; 0 if unknown.
    pub max_bandwidth: u64,
}

impl Link {
    const DEFAULT: Self =
        Self { kind: LinkKind::Pcie, hops: 2, weight: 40, min_bandwidth: 0, max_bandwidth: 0 };

    pub(super) fn of(properties: &Properties) -> Result<Self> {
        let weight: u32 = properties.required("weight")?;
        let (kind, hops) = match properties.required::<u32>("type")? {
            11 if weight == BETWEEN_PARTITIONS => (LinkKind::Xgmi, 1),
            11 => (LinkKind::Xgmi, (weight / XGMI_HOP).max(1)),
            2 => (LinkKind::Pcie, 2),
            _ => (LinkKind::Other, 0),
        };
        let min_bandwidth = properties.required("min_bandwidth")?;
        let max_bandwidth = properties.required("max_bandwidth")?;
        Ok(Self { kind, hops, weight, min_bandwidth, max_bandwidth })
    }
}

impl Topology {
    /// The link between two GPUs, if both came from KFD. A pair for which KFD lists none has PCIe,
    /// 2 hops, weight 40 and bandwidth 0.
    pub fn link(&self, from: &Gpu, to: &Gpu) -> Option<Link> {
        Some(self.links.get(&(from.kfd_node?, to.kfd_node?)).copied().unwrap_or(Link::DEFAULT))
    }
}
