//! Loads the plugin as NCCL does, in processes of their own.

#[path = "../../../../btl/tests/strict_provider/library.rs"]
mod strict_library;

mod abi;
mod closing;
mod devices;
mod efa;
mod gpu_memory;
mod instance;
mod loading;
mod real_nccl;
mod ring;
mod shared_buffers;
mod transfers;
mod two_hosts;

use std::env;
use std::time::Duration;

use bytelane_tests::{Launch, Launcher};

/// Ranks that have only loopback.
fn job(ranks: usize) -> Launch {
    job_under(Launcher::Shell, ranks).env("BYTELANE_INTERFACES", "lo")
}

/// Ranks that have none of the user's settings for NCCL.
fn job_under(launcher: Launcher, ranks: usize) -> Launch {
    let launch = Launch::new(launcher, ranks).time_limit(Duration::from_secs(120));
    let settings = env::vars().filter(|(name, _)| name.starts_with("NCCL_"));
    settings.fold(launch, |launch, (name, _)| launch.without_env(&name))
}
