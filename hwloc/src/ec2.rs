//! What is known of EC2's instance types.

use std::fmt;

use crate::file::excerpt;
use crate::{Error, Location, PciAddress, Result, Topology};

type Variable = (&'static str, &'static str);

const BUFFERS: &[Variable] = &[("NCCL_BUFFSIZE", "8388608"), ("NCCL_P2P_NET_CHUNKSIZE", "524288")];
const NVLS: &[Variable] = &[
    ("NCCL_NVLSTREE_MAX_CHUNKSIZE", "524288"),
    ("NCCL_NVLS_CHUNKSIZE", "524288"),
    ("NCCL_NET_FORCE_FLUSH", "0"),
];
const ONE_NIC: &[Variable] = &[("NCCL_NETDEVS_POLICY", "max:1")];

/// How NCCL's data should cross EFA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// As messages.
    SendReceive,
    /// As writes, which the NIC must do natively.
    Rdma,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::SendReceive => "SENDRECV",
            Self::Rdma => "RDMA",
        })
    }
}

/// One row of the platform table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Platform {
    /// In lower case, such as `p5.48xlarge`.
    pub instance_type: String,
    /// How many times NCCL should see each NIC; 0 means just once.
    pub duplicate_connections: u32,
    /// The network's latency, for NCCL's tuning.
    pub latency_us: u32,
    /// Whether it is an error if NICs cannot reach device memory (GPUDirect RDMA).
    pub requires_gdr: bool,
    /// None for a type that the table lacks.
    pub protocol: Option<Protocol>,
    /// NCCL's variables and their values, for those that the user has not set.
    pub nccl_variables: Vec<Variable>,
    /// Whether its accelerators are Neuron devices, to which no CUDA setting applies.
    pub is_neuron: bool,
    grouping: Option<Grouping>,
}

/// What a virtual machine hides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Grouping {
    /// Two GPUs and a NIC share each of four buses, and a switch.
    P4d,
    /// All devices are on one bus, which seems to belong to both NUMA nodes.
    G5,
}

impl Platform {
    /// The rules for an instance type. One that the table lacks gets the defaults.
    pub fn of(instance_type: &str) -> Result<Self> {
        use Protocol::{Rdma, SendReceive};
        let name = instance_type.trim().to_ascii_lowercase();
        let (family, size) = split(&name).ok_or_else(|| {
            let name = excerpt(instance_type);
            Error::Invalid(format!("{name} is no EC2 instance type, such as p5.48xlarge"))
        })?;
        let is_neuron = family.starts_with("trn") || family.starts_with("inf");
        let (latency_us, requires_gdr, protocol, variables): (_, _, _, &[&[Variable]]) =
            match (family, size) {
                ("p4d" | "p4de", "24xlarge") => (75, true, Some(SendReceive), &[BUFFERS]),
                ("p3dn", "24xlarge") => (150, false, Some(SendReceive), &[]),
                ("p5", "4xlarge") | ("g5", "48xlarge") => (75, false, Some(SendReceive), &[]),
                ("p5" | "p5e", _) => (75, true, Some(Rdma), &[BUFFERS, NVLS]),
                ("p5en" | "p6-b200", _) => (35, true, Some(Rdma), &[BUFFERS, NVLS, ONE_NIC]),
                _ if p_generation(family) >= Some(5) => (35, true, Some(Rdma), &[BUFFERS, NVLS]),
                ("g7e", "8xlarge") => (35, false, Some(SendReceive), &[BUFFERS]),
                ("g7e", "12xlarge" | "24xlarge" | "48xlarge") => (35, true, Some(Rdma), &[BUFFERS]),
                _ if family.starts_with("trn") => (75, true, Some(Rdma), &[]),
                _ if family.starts_with("inf") => (75, true, Some(SendReceive), &[]),
                _ => (75, false, None, &[]),
            };
        Ok(Self {
            duplicate_connections: if name == "p3dn.24xlarge" { 4 } else { 0 },
            latency_us,
            requires_gdr,
            protocol,
            nccl_variables: variables.concat(),
            is_neuron,
            grouping: match name.as_str() {
                "p4d.24xlarge" | "p4de.24xlarge" => Some(Grouping::P4d),
                "g5.48xlarge" => Some(Grouping::G5),
                _ => None,
            },
            instance_type: name,
        })
    }

    /// Whether the table supplies PCI switches or NUMA nodes that the virtual machine hides.
    pub fn supplies_grouping(&self) -> bool {
        self.grouping.is_some()
    }
}

/// The family and the size, if the name has the form of an instance type.
fn split(name: &str) -> Option<(&str, &str)> {
    let (family, size) = name.split_once('.')?;
    let is_plain = |part: &str| part.chars().all(|it| it.is_ascii_alphanumeric() || it == '-');
    let is_size = size.ends_with("large")
        || size.starts_with("metal")
        || ["nano", "micro", "small", "medium"].contains(&size);
    (!family.is_empty() && is_plain(family) && is_plain(size) && is_size).then_some((family, size))
}

fn p_generation(family: &str) -> Option<u32> {
    family.strip_prefix('p')?.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok()
}

impl Grouping {
    fn numa_of(self, pci: PciAddress) -> Option<u32> {
        match (self, pci.domain, pci.bus, pci.device) {
            (Self::P4d, 0, 0x10 | 0x20, 0x1b..=0x1d) | (Self::G5, 0, 0, 0x16..=0x19) => Some(0),
            (Self::P4d, 0, 0x90 | 0xa0, 0x1b..=0x1d) | (Self::G5, 0, 0, 0x15 | 0x1a..=0x1d) => {
                Some(1)
            }
            _ => None,
        }
    }

    fn apply(self, pci: PciAddress, location: &mut Location) {
        let Some(numa) = self.numa_of(pci) else { return };
        location.numa = [numa].into_iter().collect();
        if self == Self::P4d {
            // The first is behind the host bridge, and the second behind the switch.
            location.buses = vec![pci.on_bus(); 2];
        }
    }
}

impl Topology {
    /// Takes the node for an instance of this type, whatever its DMI name, and supplies what such
    /// a virtual machine hides.
    pub fn with_platform(mut self, platform: Platform) -> Self {
        if let Some(grouping) = platform.grouping {
            let gpus = self.gpus.iter_mut().chain(&mut self.hidden_gpus);
            gpus.for_each(|gpu| grouping.apply(gpu.pci, &mut gpu.location));
            self.nics.iter_mut().for_each(|nic| grouping.apply(nic.pci, &mut nic.location));
        }
        Self { platform: Some(platform), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::Protocol::{Rdma, SendReceive};
    use super::*;

    #[test]
    fn each_type_gets_its_row() {
        for (name, duplicates, latency, gdr, protocol, variables, grouping) in [
            ("p4d.24xlarge", 0, 75, true, Some(SendReceive), 2, true),
            (" P4DE.24xlarge\n", 0, 75, true, Some(SendReceive), 2, true),
            ("p3dn.24xlarge", 4, 150, false, Some(SendReceive), 0, false),
            ("p5.4xlarge", 0, 75, false, Some(SendReceive), 0, false),
            ("p5.48xlarge", 0, 75, true, Some(Rdma), 5, false),
            ("p5e.48xlarge", 0, 75, true, Some(Rdma), 5, false),
            ("p5en.48xlarge", 0, 35, true, Some(Rdma), 6, false),
            ("p6-b200.48xlarge", 0, 35, true, Some(Rdma), 6, false),
            ("p6-b300.48xlarge", 0, 35, true, Some(Rdma), 5, false),
            ("p6e-gb200.36xlarge", 0, 35, true, Some(Rdma), 5, false),
            ("p10.metal", 0, 35, true, Some(Rdma), 5, false),
            ("g5.48xlarge", 0, 75, false, Some(SendReceive), 0, true),
            ("g7e.8xlarge", 0, 35, false, Some(SendReceive), 2, false),
            ("g7e.24xlarge", 0, 35, true, Some(Rdma), 2, false),
            ("trn1n.32xlarge", 0, 75, true, Some(Rdma), 0, false),
            ("inf2.xlarge", 0, 75, true, Some(SendReceive), 0, false),
            ("g5.12xlarge", 0, 75, false, None, 0, false),
            ("p3.16xlarge", 0, 75, false, None, 0, false),
            ("hpc7a.96xlarge", 0, 75, false, None, 0, false),
        ] {
            let row = Platform::of(name).unwrap();
            assert_eq!(
                (row.duplicate_connections, row.latency_us, row.requires_gdr, row.protocol),
                (duplicates, latency, gdr, protocol),
                "{name}"
            );
            assert_eq!((row.nccl_variables.len(), row.supplies_grouping()), (variables, grouping));
            assert_eq!(row.is_neuron, name.starts_with(['t', 'i']), "{name}");
        }
    }

    #[test]
    fn other_product_names_are_no_instance_types() {
        for name in ["", "p5", "HPE_CRAY_EX235A", "Standard PC (Q35 + ICH9, 2009)", "RHEL 9.2"] {
            assert!(Platform::of(name).is_err(), "{name}");
        }
    }
}
