//! Finds the provider's NICs in the host's topology, and groups them.

use bytelane::Settings;
use bytelane::settings::Source;
use bytelane_fabric::platform::{self, Attachment, PciFunction, Place};
use bytelane_fabric::{MAX_NICS, Nic};
use bytelane_hwloc::{Gpu, Location, Topology};

use crate::error::Result;

/// What NCCL itself takes a NIC to have that does not say, in Mbit/s.
const UNKNOWN_SPEED: u64 = 10_000;

pub(super) struct Layout<'a> {
    pub(super) groups: Vec<Group<'a>>,
    topology: &'a Topology,
}

/// The NICs that one engine stripes over.
pub(super) struct Group<'a> {
    pub(super) nics: Vec<&'a Nic>,
    /// Among its host's.
    pub(super) index: usize,
}

impl<'a> Layout<'a> {
    pub(super) fn new(nics: &'a [Nic], topology: &'a Topology) -> Self {
        let shares = if nics[0].is_software {
            // Only an engine that has them all can pair each peer's by subnet.
            vec![Vec::from_iter(0..nics.len().min(MAX_NICS))]
        } else {
            let attachments = Vec::from_iter(nics.iter().map(|nic| attachment(nic, topology)));
            let gpus = Vec::from_iter(all_gpus(topology).map(|gpu| place(&gpu.location)));
            platform::group(&attachments, &gpus)
        };
        let groups = shares.into_iter().enumerate().map(|(index, share)| Group {
            nics: share.into_iter().map(|at| &nics[at]).collect(),
            index,
        });
        Self { groups: groups.collect(), topology }
    }

    /// None where what NCCL finds by itself will do.
    pub(super) fn topology_file(&self) -> Option<String> {
        let is_striped = |group: &Group<'_>| group.nics.len() > 1 && !group.nics[0].is_software;
        if !(self.topology.platform()?.supplies_grouping() || self.groups.iter().any(is_striped)) {
            return None;
        }
        let gpus = all_gpus(self.topology).map(|gpu| PciFunction {
            address: gpu.pci.to_string(),
            place: place(&gpu.location),
            group_speed: None,
        });
        let nics = self.groups.iter().filter_map(|group| {
            Some(PciFunction {
                address: group.nics[0].pci.clone()?,
                place: attachment(group.nics[0], self.topology).place,
                group_speed: is_striped(group).then(|| group.speed()),
            })
        });
        Some(platform::topology_file(&Vec::from_iter(gpus.chain(nics))))
    }
}

impl Group<'_> {
    pub(super) fn name(&self) -> String {
        Vec::from_iter(self.nics.iter().map(|nic| nic.name.as_str())).join("+")
    }

    /// In Mbit/s. The engine does not stripe over a NIC of under half the speed.
    pub(super) fn speed(&self) -> u64 {
        let speeds = self.nics.iter().map(|nic| nic.speed);
        let sum = speeds.filter(|&speed| speed > self.nics[0].speed / 2).sum();
        if sum == 0 { UNKNOWN_SPEED } else { sum }
    }

    /// Those of an engine on these NICs.
    pub(super) fn settings(&self, common: &Settings) -> Result<Settings> {
        let selectors = Vec::from_iter(self.nics.iter().map(|nic| nic.selector.as_str()));
        let mut settings = common.clone();
        settings.set("interfaces", &selectors.join(","), Source::Program)?;
        Ok(settings)
    }
}

/// Finds by its name the PCI address of a NIC whose provider does not give that.
pub(super) fn locate(nic: &mut Nic, topology: &Topology) {
    let known = topology.nics().iter().find(|known| known.names.contains(&nic.name));
    nic.pci = nic.pci.take().or(known.map(|known| known.pci.to_string()));
}

/// With those that this process may not use, since NCCL needs a host's ranks to list the same devices.
fn all_gpus(topology: &Topology) -> impl Iterator<Item = &Gpu> {
    topology.gpus().iter().chain(topology.hidden_gpus())
}

fn attachment(nic: &Nic, topology: &Topology) -> Attachment {
    let known = topology.nics().iter().find(|known| nic.pci == Some(known.pci.to_string()));
    Attachment {
        place: known.map(|known| place(&known.location)).unwrap_or_default(),
        speed: nic.speed,
        // The low byte of an EFA's GUID.
        index_on_card: nic.guid.filter(|_| nic.provider == "efa").map_or(0, |guid| guid as u8),
    }
}

fn place(location: &Location) -> Place {
    Place {
        numa: location.numa.first().filter(|_| location.numa.len() == 1),
        // The first bus is the host bridge's.
        switch: location.buses.get(1).map(ToString::to_string),
    }
}
