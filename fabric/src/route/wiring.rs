//! What sysfs says of one interface.

use std::fs;
use std::path::Path;

/// What carries an interface's packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Backing {
    /// A NIC, perhaps under a bond, VLAN or bridge. Also assumed where sysfs does not say.
    #[default]
    Hardware,
    /// A container's cable, whose speed is made up.
    Software,
    /// It rides on another interface.
    Tunnel,
    /// A bridge without a NIC among its ports.
    LoneBridge,
}

impl Backing {
    pub const ALL: [Self; 4] = [Self::Hardware, Self::Software, Self::Tunnel, Self::LoneBridge];
}

/// How the names of tunnels begin, for those that a container sees only as a cable.
const TUNNELS: [&str; 10] =
    ["tun", "tap", "wg", "tailscale", "zt", "ppp", "ipsec", "vxlan", "nebula", "gre"];

/// Of the kernel's link types, Ethernet, InfiniBand and loopback. The others wrap packets.
const PLAIN_TYPES: [&str; 3] = ["1", "32", "772"];

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Wiring {
    /// In Mbit/s.
    pub speed: Option<u64>,
    pub pci: Option<String>,
    pub backing: Backing,
    /// The interface at the bottom of its bonds, VLANs and bridges.
    pub port: String,
}

impl Wiring {
    /// `interface` is a folder such as `/sys/class/net/eth0`.
    pub fn of(interface: &Path) -> Self {
        let speed = fs::read_to_string(interface.join("speed")).ok();
        let port = hardware_under(interface);
        let backing = if port.is_none() && is_tunnel(interface) {
            Backing::Tunnel
        } else if port.is_some() || !interface.exists() {
            Backing::Hardware
        } else if interface.join("bridge").exists() {
            Backing::LoneBridge
        } else {
            Backing::Software
        };
        let speed = speed.and_then(|text| text.trim().parse().ok());
        Self {
            speed,
            pci: pci_address(interface),
            backing,
            port: port.unwrap_or(name_of(interface)),
        }
    }
}

fn name_of(interface: &Path) -> String {
    let name = interface.file_name().unwrap_or_default().to_string_lossy();
    name.trim_start_matches("lower_").into()
}

/// A tunnel lists the NIC that it rides on too.
fn hardware_under(interface: &Path) -> Option<String> {
    if interface.join("device").exists() {
        return Some(name_of(interface));
    }
    let entries = fs::read_dir(interface).into_iter().flatten().flatten();
    let lower = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("lower_"));
    lower.filter(|_| !is_tunnel(interface)).filter_map(|entry| hardware_under(&entry.path())).min()
}

fn is_tunnel(interface: &Path) -> bool {
    let read = |file| fs::read_to_string(interface.join(file)).ok();
    let wraps_frames = |facts: String| {
        ["vxlan", "geneve", "gretap"].iter().any(|kind| facts.contains(&format!("DEVTYPE={kind}")))
    };
    TUNNELS.iter().any(|start| name_of(interface).starts_with(start))
        || interface.join("tun_flags").exists()
        || read("type").is_some_and(|kind| !PLAIN_TYPES.contains(&kind.trim()))
        || read("uevent").is_some_and(wraps_frames)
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
        for folder in
            [nic, "eth0", "bond0", "br-ex/bridge", "veth0", "mybr/bridge", "vpn", "overlay"]
        {
            fs::create_dir_all(at(folder)).unwrap();
        }
        for (link, target) in [
            ("0000:4f:00.0/subsystem", "bus/pci"),
            ("eth0/device", nic),
            ("bond0/lower_eth0", "eth0"),
            ("br-ex/lower_bond0", "bond0"),
            ("mybr/lower_veth0", "veth0"),
            ("overlay/lower_eth0", "eth0"),
        ] {
            symlink(at(target), at(link)).unwrap();
        }
        fs::write(at("eth0/speed"), "25000\n").unwrap();
        fs::write(at("bond0/speed"), "-1\n").unwrap();
        fs::write(at("vpn/type"), "65534\n").unwrap();
        fs::write(at("overlay/uevent"), "DEVTYPE=vxlan\nINTERFACE=overlay\n").unwrap();

        for (name, speed, pci, backing, port) in [
            ("eth0", Some(25_000), Some("0000:4f:00.0"), Backing::Hardware, "eth0"),
            ("bond0", None, None, Backing::Hardware, "eth0"),
            ("br-ex", None, None, Backing::Hardware, "eth0"),
            ("veth0", None, None, Backing::Software, "veth0"),
            ("mybr", None, None, Backing::LoneBridge, "mybr"),
            ("cxi0", None, None, Backing::Hardware, "cxi0"),
            ("vpn", None, None, Backing::Tunnel, "vpn"),
            ("overlay", None, None, Backing::Tunnel, "overlay"),
            ("wg0", None, None, Backing::Tunnel, "wg0"),
        ] {
            let expected = Wiring { speed, pci: pci.map(String::from), backing, port: port.into() };
            assert_eq!(Wiring::of(&at(name)), expected, "{name}");
        }
    }
}
