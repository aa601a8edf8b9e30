//! Tells what a PCI function is, from its class and ids.

use crate::{NicKind, Vendor};

const AMAZON: u16 = 0x1d0f;
const AMD: u16 = 0x1002;
const CRAY: u16 = 0x17db;
const HPE: u16 = 0x1590;
const INTEL: u16 = 0x8086;
const MELLANOX: u16 = 0x15b3;
const NEC: u16 = 0x1bcf;
const NVIDIA: u16 = 0x10de;

const VGA: u16 = 0x0300;
const CONTROLLER_3D: u16 = 0x0302;

/// The facts about a PCI function that decide what it is.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Function {
    pub class: u16,
    pub vendor: u16,
    pub device: u16,
    /// Whether it hangs straight from a host bridge, as parts of the processor do.
    pub is_on_root_bus: bool,
    /// Whether the description says that a runtime such as OpenCL knows it.
    pub has_compute_runtime: bool,
    pub has_rdma_device: bool,
    pub has_infiniband_interface: bool,
}

impl Function {
    /// Whose it is, if programs can compute on it.
    pub fn as_gpu(&self) -> Option<Vendor> {
        let computes = match (self.class >> 8, self.vendor, self.device) {
            // Rage XL, Radeon 7000 and ES1000 drive servers' consoles. No later chip has such an id.
            (0x03, AMD, 0x3000..=0x5fff) => false,
            (0x03, AMD | NVIDIA, _) => true,
            // A laptop's graphics and its neural unit.
            (0x03 | 0x12, INTEL, _) => !self.is_on_root_bus,
            (0x12, ..) => true,
            // Inferentia and Trainium.
            (0x08, AMAZON, 0x7000..=0x7fff) => true,
            // Xeon Phi and the Vector Engine, whose class has cryptographic engines too.
            (0x0b, INTEL, 0x2250..=0x225f) | (0x0b, NEC, _) => true,
            // hwloc can attach a runtime's device to the wrong function, even to a console chip.
            (0x03 | 0x0b, ..) if self.class != VGA => {
                self.class == CONTROLLER_3D || self.has_compute_runtime
            }
            _ => false,
        };
        computes.then_some(match self.vendor {
            NVIDIA => Vendor::Nvidia,
            AMD => Vendor::Amd,
            INTEL if self.class >> 8 == 0x03 => Vendor::Intel,
            _ => Vendor::Other,
        })
    }

    /// The Data Center GPU Max 1350 and 1550 have two.
    pub fn tiles(&self) -> u32 {
        if let (INTEL, 0x0bd0 | 0x0bd4..=0x0bd8 | 0x0b69) = (self.vendor, self.device) {
            2
        } else {
            1
        }
    }

    /// Its kind, if it leads to a network.
    pub fn as_nic(&self) -> Option<NicKind> {
        if self.class >> 8 != 0x02 && self.class != 0x0c06 {
            return None;
        }
        Some(match (self.class, self.vendor, self.device) {
            (_, AMAZON, 0xefa0..=0xefff) => NicKind::Efa,
            (_, CRAY, _) | (_, HPE, 0x0371) => NicKind::Slingshot,
            (0x0208, ..) | (_, INTEL, 0x24f0 | 0x24f1) => NicKind::OmniPath,
            (0x0207 | 0x0c06, ..) | (0x0280, MELLANOX, _) => NicKind::InfiniBand,
            _ if self.has_infiniband_interface => NicKind::InfiniBand,
            _ if self.has_rdma_device => NicKind::RdmaEthernet,
            _ => NicKind::Ethernet,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn function(class: u16, vendor: u16, device: u16) -> Function {
        Function { class, vendor, device, ..Function::default() }
    }

    #[test]
    fn compute_gpus_are_told_from_console_chips() {
        for (class, vendor, device, expected) in [
            (0x0302, NVIDIA, 0x2330, Some(Vendor::Nvidia)),
            (0x0300, NVIDIA, 0x2684, Some(Vendor::Nvidia)),
            (0x0300, AMD, 0x66a1, Some(Vendor::Amd)),
            (0x0380, AMD, 0x7408, Some(Vendor::Amd)),
            (0x1200, AMD, 0x74a1, Some(Vendor::Amd)),
            (0x0380, INTEL, 0x0bd5, Some(Vendor::Intel)),
            (0x0880, AMAZON, 0x7164, Some(Vendor::Other)),
            (0x0300, AMD, 0x515e, None),
            (0x0300, 0x1a03, 0x2000, None),
            (0x0300, 0x102b, 0x0534, None),
            (0x0300, AMAZON, 0x1111, None),
            (0x0680, NVIDIA, 0x1ac2, None),
            (0x0403, NVIDIA, 0x22ba, None),
            (0x0b40, INTEL, 0x4940, None),
        ] {
            assert_eq!(function(class, vendor, device).as_gpu(), expected, "{vendor:x}:{device:x}");
        }
        let integrated = Function { is_on_root_bus: true, ..function(0x0300, INTEL, 0x9a49) };
        assert_eq!(integrated.as_gpu(), None);
        for (class, expected) in [(VGA, None), (0x0108, None), (0x0b40, Some(Vendor::Other))] {
            let claimed = Function { has_compute_runtime: true, ..function(class, 0x1234, 1) };
            assert_eq!(claimed.as_gpu(), expected, "{class:x}");
        }
    }

    #[test]
    fn fabrics_are_told_from_management_ethernet() {
        for (class, vendor, device, expected) in [
            (0x0200, AMAZON, 0xefa3, Some(NicKind::Efa)),
            (0x0200, AMAZON, 0xec20, Some(NicKind::Ethernet)),
            (0x0200, CRAY, 0x0501, Some(NicKind::Slingshot)),
            (0x0208, INTEL, 0x24f0, Some(NicKind::OmniPath)),
            (0x0207, MELLANOX, 0x1021, Some(NicKind::InfiniBand)),
            (0x0280, MELLANOX, 0x1003, Some(NicKind::InfiniBand)),
            (0x0c06, MELLANOX, 0x6746, Some(NicKind::InfiniBand)),
            (0x0200, INTEL, 0x1521, Some(NicKind::Ethernet)),
            (0x0801, MELLANOX, 0xc2d5, None),
        ] {
            assert_eq!(function(class, vendor, device).as_nic(), expected, "{vendor:x}:{device:x}");
        }
        let roce = Function { has_rdma_device: true, ..function(0x0200, 0x14e4, 0x1760) };
        assert_eq!(roce.as_nic(), Some(NicKind::RdmaEthernet));
    }
}
