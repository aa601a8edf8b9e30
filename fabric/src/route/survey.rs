//! Describes every NIC that could serve, for callers that divide them among several engines.

use std::fs;
use std::path::Path;

use super::selection::{self, Candidate};
use super::{Choice, Wishes};
use crate::{Limits, Offer, Result, provider};

/// A NIC of the provider that a [`Choice`] would take.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Nic {
    /// With its layers, such as `verbs;ofi_rxm`.
    pub provider: String,
    /// Whether the provider runs over the kernel's sockets.
    pub is_software: bool,
    /// The interface or device, such as `eth0` or `mlx5_0`.
    pub name: String,
    /// The item of a [`Filter`](super::Filter) that picks it.
    pub selector: String,
    /// Such as `0000:4f:00.0`.
    pub pci: Option<String>,
    /// In Mbit/s; 0 if unknown.
    pub speed: u64,
    /// That of its RDMA device, if it has one.
    pub guid: Option<u64>,
    /// Which of its card's ports it is, from 1.
    pub port: u32,
    /// What its endpoints can do.
    pub limits: Limits,
}

impl Nic {
    /// All that [`Choice::make`] would choose if it had room, best first; at least one.
    pub fn survey(wishes: &Wishes) -> Result<Vec<Self>> {
        let choice = Choice::make_by(selection::rank, wishes)?;
        Ok(choice.offers.iter().zip(&choice.nics).map(Self::describe).collect())
    }

    fn describe((offer, seen): (&Offer, &Candidate)) -> Self {
        let name = seen.device();
        let read = |class: &str, device, file| {
            fs::read_to_string(Path::new("/sys/class").join(class).join(device).join(file)).ok()
        };
        let port = read("net", &*seen.interface, "dev_port").and_then(|it| it.trim().parse().ok());
        Self {
            provider: seen.provider.clone(),
            is_software: provider::is_software(&seen.provider),
            name: name.into(),
            selector: offer.ip().map_or_else(|| seen.domain.clone(), |ip| ip.to_string()),
            pci: seen.pci.clone(),
            speed: seen.speed,
            guid: read("infiniband", name, "node_guid").and_then(|text| parse_guid(&text)),
            port: 1 + port.unwrap_or(0),
            limits: *offer.limits(),
        }
    }
}

/// Early EFA devices all report zero.
fn parse_guid(text: &str) -> Option<u64> {
    u64::from_str_radix(&text.trim().replace(':', ""), 16).ok().filter(|&guid| guid != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guid_is_read_as_sysfs_shows_it() {
        assert_eq!(parse_guid("b859:9f03:00d4:1a01\n"), Some(0xb859_9f03_00d4_1a01));
        assert_eq!(parse_guid("0000:0000:0000:0000\n"), None);
    }
}
