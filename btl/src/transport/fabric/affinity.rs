//! The NICs that placement picks for this process. Only a process that uses the network asks, so a
//! job on one node never pays for the discovery of devices.

use std::ffi::CStr;
use std::sync::OnceLock;

use bytelane_hwloc::{Locality, PciAddress, Topology};
use bytelane_modex::{Launcher, LocalRank};

use crate::Settings;
use crate::settings::Values;

static PICKED: OnceLock<Vec<PciAddress>> = OnceLock::new();

/// Picks the NICs of the `rank`th of this node's `ranks` ranks, before an engine joins the network.
/// `job_value` and `localities` are as [`Launcher`]'s. Without this call, the engine goes by the
/// launcher's variables and discovers the topology itself.
pub fn pick_nics(
    settings: &Settings,
    (rank, ranks): (u32, u32),
    job_value: impl Fn(&'static CStr) -> Option<String>,
    localities: impl FnOnce() -> Option<Vec<String>>,
) {
    if settings.values.nics.is_none() && settings.values.fabric != Some(false) {
        let node = Topology::current_from_launcher(job_value);
        PICKED.get_or_init(|| pick(node, (rank, ranks), localities));
    }
}

pub(crate) fn pick_nics_under(launcher: &dyn Launcher, settings: &Settings) {
    let position = (launcher.local_rank().unwrap_or(0), launcher.local_size());
    pick_nics(settings, position, |key| launcher.job_value(key), || launcher.localities());
}

pub(super) fn nics(settings: &Values) -> Vec<String> {
    let unaided = || {
        let rank = LocalRank::from_env().ok().flatten();
        pick(Topology::current(), rank.map_or((0, 1), |rank| (rank.index, rank.count)), || None)
    };
    let picked = || PICKED.get_or_init(unaided).iter().map(PciAddress::to_string).collect();
    settings.nics.clone().unwrap_or_else(picked)
}

/// Any NIC works, so a failure costs only speed.
fn pick(
    node: bytelane_hwloc::Result<&Topology>,
    (rank, ranks): (u32, u32),
    localities: impl FnOnce() -> Option<Vec<String>>,
) -> Vec<PciAddress> {
    let localities = || localities()?.iter().map(|text| text.parse::<Locality>().ok()).collect();
    let picked = node.and_then(|node| {
        let nics = node.nics_for(rank, ranks, &bytelane_hwloc::binding()?, localities);
        let nics = Vec::from_iter(nics.iter().filter(|nic| nic.is_fabric()).map(|nic| nic.pci));
        node.notes().iter().for_each(|note| tracing::debug!("{note}"));
        let names = Vec::from_iter(nics.iter().map(PciAddress::to_string)).join(",");
        tracing::debug!("placement picks the NICs [{names}], from {}", node.source());
        Ok(nics)
    });
    picked.inspect_err(|error| tracing::warn!("using any NICs: {error}")).unwrap_or_default()
}
