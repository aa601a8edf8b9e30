//! What sysfs says of one interface.

use std::fs;
use std::path::Path;

/// What carries an interface's packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Backing {
    /// A NIC, perhaps under a bond, VLAN or bridge. Also assumed where sysfs does not say.
    #[default]
    Hardware,
    /// A tunnel or a container's cable, whose speed is made up.
    Software,
    /// A bridge without a NIC among its ports.
    LoneBridge,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Wiring {
    /// In Mbit/s.
    pub speed: Option<u64>,
    pub pci: Option<String>,
    pub backing: Backing,
}

impl Wiring {
    /// `interface` is a folder such as `/sys/class/net/eth0`.
    pub fn of(interface: &Path) -> Self {
        let speed = fs::read_to_string(interface.join("speed")).ok();
        let backing = if !interface.exists() || rests_on_hardware(interface) {
            Backing::Hardware
        } else if interface.join("bridge").exists() {
            Backing::LoneBridge
        } else {
            Backing::Software
        };
        let speed = speed.and_then(|text| text.trim().parse().ok());
        Self { speed, pci: pci_address(interface), backing }
    }
}

fn rests_on_hardware(interface: &Path) -> bool {
    let entries = fs::read_dir(interface).into_iter().flatten().flatten();
    let mut lower =
        entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("lower_"));
    interface.join("device").exists() || lower.any(|entry| rests_on_hardware(&entry.path()))
}

/// The nearest PCI function above an interface; a virtio device lies between the two.
fn pci_address(interface: &Path) -> Option<String> {
    let device = interface.join("device").canonicalize().ok()?;
    let is_pci = |path: &&Path| {
        path.join("subsystem").read_link().is_ok_and(|subsystem| subsystem.ends_with("pci"))
    };
    Some(device.ancestors().find(is_pci)?.file_name()?.to_str()?.into())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn bonds_and_bridges_are_followed_down_to_a_nic() {
        let root = tempfile::tempdir().unwrap();
        let at = |path| root.path().join(path);
        let nic = "0000:4f:00.0/virtio1";
        for folder in [nic, "eth0", "bond0", "br-ex/bridge", "veth0", "mybr/bridge"] {
            fs::create_dir_all(at(folder)).unwrap();
        }
        for (link, target) in [
            ("0000:4f:00.0/subsystem", "bus/pci"),
            ("eth0/device", nic),
            ("bond0/lower_eth0", "eth0"),
            ("br-ex/lower_bond0", "bond0"),
            ("mybr/lower_veth0", "veth0"),
        ] {
            symlink(at(target), at(link)).unwrap();
        }
        fs::write(at("eth0/speed"), "25000\n").unwrap();
        fs::write(at("bond0/speed"), "-1\n").unwrap();

        for (name, speed, pci, backing) in [
            ("eth0", Some(25_000), Some("0000:4f:00.0"), Backing::Hardware),
            ("bond0", None, None, Backing::Hardware),
            ("br-ex", None, None, Backing::Hardware),
            ("veth0", None, None, Backing::Software),
            ("mybr", None, None, Backing::LoneBridge),
            ("cxi0", None, None, Backing::Hardware),
        ] {
            let expected = Wiring { speed, pci: pci.map(String::from), backing };
            assert_eq!(Wiring::of(&at(name)), expected, "{name}");
        }
    }
}
