//! How many devices a process has, and their ids.

use std::{fs, process};

use crate::{Error, Result, Settings};

/// The most devices that a process can have.
pub const MAX_DEVICES: u16 = crate::settings::MAX_DEVICES;

const USUAL_PID_MAX: u32 = 32768;

/// The `devices` setting. Unless that is given, 1 without `threads`, and with them this process's
/// share of the cores on a node with `local_ranks` ranks.
pub fn default_devices(settings: &Settings, threads: bool, local_ranks: u32) -> u16 {
    let share = || {
        let cores = bytelane_hwloc::core_share(local_ranks)
            .inspect_err(|error| tracing::warn!("using one device: {error}"))
            .map_or(1, |share| share.cores);
        cores.min(IdLayout::of_this_node().max_devices().into())
    };
    settings.values.devices.unwrap_or_else(|| if threads { share() } else { 1 }) as u16
}

/// A device's id has the pid in its low bits, and the device's index in the rest.
#[derive(Clone, Copy)]
pub(super) struct IdLayout {
    pid_max: u32,
}

impl IdLayout {
    pub(super) fn of_this_node() -> Self {
        Self::parse(&fs::read_to_string("/proc/sys/kernel/pid_max").unwrap_or_default())
    }

    fn parse(pid_max: &str) -> Self {
        Self { pid_max: pid_max.trim().parse().unwrap_or(USUAL_PID_MAX) }
    }

    /// Pids lie below `pid_max`.
    fn pid_bits(self) -> u32 {
        u32::BITS - self.pid_max.saturating_sub(1).leading_zeros()
    }

    fn max_devices(self) -> u16 {
        (1u64 << (u32::BITS - self.pid_bits())).min(MAX_DEVICES.into()) as u16
    }

    pub(super) fn check(self, devices: u16) -> Result<()> {
        let most = self.max_devices();
        if (1..=most).contains(&devices) {
            return Ok(());
        }
        let cause = if most < MAX_DEVICES { " with this kernel.pid_max" } else { "" };
        Err(Error::Invalid(format!("a process can have 1 to {most} devices{cause}, not {devices}")))
    }

    pub(super) fn id(self, index: u16) -> u32 {
        u32::from(index).unbounded_shl(self.pid_bits()) | process::id()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pid_max_caps_the_count() {
        let most = |pid_max| IdLayout::parse(pid_max).max_devices();
        assert_eq!(
            [most("4194304\n"), most("67108864"), most("67108865"), most("4294967295")],
            [128, 64, 32, 1]
        );
        let error = IdLayout::parse("67108864").check(65).unwrap_err().to_string();
        assert_eq!(error, "a process can have 1 to 64 devices with this kernel.pid_max, not 65");
    }

    #[test]
    fn an_unreadable_pid_max_counts_as_32768() {
        assert_eq!(IdLayout::parse("").pid_bits(), 15);
    }

    #[test]
    fn an_id_holds_the_pid_and_the_index() {
        let id = IdLayout::parse("4194304").id(127);
        assert_eq!((id >> 22, id % (1 << 22)), (127, process::id()));
    }
}
