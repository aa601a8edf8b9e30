//! What this host offers NCCL, which is decided once for the life of the process.

mod device;
mod environment;
mod layout;

use bytelane::Settings;
use bytelane::raw::usable_nics;
use bytelane::settings::Source;
use bytelane_fabric::platform::{Findings, process_environment};
use bytelane_hwloc::Topology;

pub(crate) use self::device::{Device, Properties};
use self::layout::Layout;
use crate::error::{Error, Result};
use crate::link::Port;

/// Finds the devices, tries the first, and sets the variables that NCCL needs for them.
pub(crate) fn start(nccl_version: Option<u32>) -> Result<Vec<Device>> {
    Settings::misspelt_variables().iter().for_each(|warning| tracing::warn!("{warning}"));
    let mut settings = Settings::from_env()?;
    // NCCL has its own shared memory, and comes here only for the NICs.
    settings.set("shared_memory", "off", Source::Program)?;
    // It also does its own placement, for which each of a host's ranks must list every NIC.
    settings.set("nics", "any", Source::Program)?;

    let topology = Topology::current().map_err(|error| Error::System(error.to_string()))?;
    let rules = settings.platform_rules(topology.platform());
    let user = process_environment();
    environment::apply(&rules.fork_safety(bytelane_fabric::version()?, &user));

    let mut nics = usable_nics(&settings)?;
    nics.iter_mut().for_each(|nic| layout::locate(nic, topology));
    let (provider, has_gdr) = (&nics[0].provider, nics[0].limits.reaches_gpu_memory);
    // Engines that open later must do as NCCL is told now.
    settings.set("gpu_direct", if has_gdr { "on" } else { "off" }, Source::Program)?;
    let copies = rules.copies(has_gdr).map_err(|error| Error::Usage(error.to_string()))?;
    let demands = rules.demands(provider, has_gdr, &user)?;
    let layout = Layout::new(&nics, topology);

    let mut found = Findings::default();
    found.nccl_version = nccl_version;
    found.has_write_order =
        Port::open(layout.groups[0].settings(&settings)?, demands)?.orders_writes();
    found.topology_file = layout.topology_file().map(environment::publish).transpose()?;
    let demands = demands.after(found.has_write_order);

    let mut devices = Vec::new();
    for group in &layout.groups {
        tracing::info!("{provider} on {}", group.name());
        for copy in 0..copies {
            let properties = Properties::new(group, (copy, copies), rules.latency);
            devices.push(Device::new(properties, group.settings(&settings)?, demands));
        }
    }
    environment::apply(&rules.nccl_variables(&found, &user));
    Ok(devices)
}
