//! What the kernel knows of this host's interfaces.

use std::net::{IpAddr, UdpSocket};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use if_addrs::{IfAddr, Interface};
use ipnet::IpNet;

use super::card::{StackId, digest};
use super::selection::Candidate;
use super::wiring::Wiring;
use crate::{Error, Offer, Result};

#[derive(Debug)]
pub(super) struct Host {
    pub stack: StackId,
    interfaces: Vec<Interface>,
}

impl Host {
    pub fn survey() -> Result<Self> {
        let interfaces = if_addrs::get_if_addrs().map_err(|cause| {
            Error::NoRoute(format!("this host's network interfaces cannot be listed: {cause}"))
        })?;
        // A namespace's number is unique only within one run of one kernel.
        let boot = fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let namespace = fs::metadata("/proc/thread-self/ns/net").map_or(0, |file| file.ino());
        Ok(Self { stack: digest(&[&boot, &namespace.to_le_bytes()]), interfaces })
    }

    /// The addresses of all interfaces, chosen or not.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.interfaces.iter().map(Interface::ip)
    }

    pub fn describe(&self, offer: &Offer) -> Candidate {
        let interface = self.interfaces.iter().find(|known| Some(known.ip()) == offer.ip());
        // The label `eth0:1` stands for a further address of `eth0`.
        let name = interface.and_then(|known| known.name.split(':').next());
        let name = name.unwrap_or(offer.domain());
        let wiring = Wiring::of(&Path::new("/sys/class/net").join(name));
        Candidate {
            provider: offer.provider().into(),
            domain: offer.domain().into(),
            interface: name.into(),
            address: interface.and_then(with_prefix).or(offer.ip().map(IpNet::from)),
            speed: offer.speed().or(wiring.speed).unwrap_or(0),
            pci: offer.pci().or(wiring.pci),
            backing: wiring.backing,
            port: wiring.port,
            index: interface.and_then(|known| known.index),
            is_up: interface.is_none_or(|known| known.is_oper_up() && is_assigned(known.ip())),
            is_rdma_device: Path::new("/sys/class/infiniband").join(offer.domain()).exists(),
            max_transfer: offer.limits().max_transfer,
        }
    }
}

/// An IPv6 address is listed even while it is being checked, or has been found to be a duplicate.
fn is_assigned(address: IpAddr) -> bool {
    let is_refused = |error: io::Error| error.kind() == io::ErrorKind::AddrNotAvailable;
    address.is_ipv4() || !UdpSocket::bind((address, 0)).is_err_and(is_refused)
}

fn with_prefix(interface: &Interface) -> Option<IpNet> {
    let length = match &interface.addr {
        IfAddr::V4(address) => address.prefixlen,
        IfAddr::V6(address) => address.prefixlen,
    };
    IpNet::new(interface.ip(), length).ok()
}
