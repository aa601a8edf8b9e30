//! The limits that ranks inherit from this shell.

use std::num::NonZero;
use std::thread;

use bytelane::Job;
use bytelane_hwloc::{Nic, Topology};
use indicatif::HumanBytes;
use rustix::process::{Resource, getrlimit};

use super::check::Finding;
use crate::info::probe;

/// What mpirun has open before any rank joins, and what each local rank adds. A rank needs fewer.
const FILES_AT_START: u64 = 64;
const FILES_PER_RANK: u64 = 3;

/// Room for the first frames of one endpoint.
const LEAST_LOCKED: u64 = 2 << 20;

/// Open MPI keeps the state of windows there.
const LEAST_IN_DEV_SHM: u64 = 32 << 20;

pub fn open_files() -> Finding {
    let cpus = thread::available_parallelism().map_or(1, NonZero::get) as u64;
    let wanted = FILES_AT_START + FILES_PER_RANK * cpus;
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let details = format!("{limit}; a rank on each of {cpus} CPUs needs about {wanted}");
    match limit < wanted {
        true => Finding::warning(details, raise(&format!("-n {wanted}"), "nofile")),
        false => Finding::ok(details),
    }
}

pub fn locked_memory() -> Finding {
    let Some(limit) = getrlimit(Resource::Memlock).current else {
        return Finding::ok("unlimited");
    };
    let has_rdma = Topology::current().is_ok_and(|node| node.nics().iter().any(Nic::is_fabric));
    let consequence = match has_rdma {
        _ if limit < LEAST_LOCKED => "an RDMA provider could not start",
        true => "beyond that, memory is copied instead of being registered with the RDMA NIC",
        false => return Finding::ok(format!("{}; only RDMA NICs need any", HumanBytes(limit))),
    };
    let details = format!("{}; {consequence}", HumanBytes(limit));
    Finding::warning(details, raise("-l unlimited", "memlock"))
}

pub fn shared_memory() -> Finding {
    let job = Job::builder().set("fabric", "off").set("shared_memory", "on");
    let shm = probe::tried("shm", 1, job);
    if !shm.does_everything() {
        let remedy = "raise `ulimit -f`, `-v` and `-n`, and the job's memory limit";
        return Finding::failed(shm.details, remedy);
    }
    if let Some(limit) = getrlimit(Resource::Fsize).current {
        let details = format!("a rank can have only {} of buffers and regions", HumanBytes(limit));
        return Finding::warning(details, raise("-f unlimited", "fsize"));
    }
    match rustix::fs::statvfs("/dev/shm").map_or(0, |it| it.f_bavail * it.f_frsize) {
        free @ ..LEAST_IN_DEV_SHM => Finding::warning(
            format!("/dev/shm, which Open MPI uses for windows, has {} free", HumanBytes(free)),
            "clear it, or enlarge it (Docker: --shm-size)",
        ),
        free => Finding::ok(format!("it can be mapped; /dev/shm has {} free", HumanBytes(free))),
    }
}

fn raise(option: &str, item: &str) -> String {
    format!("run `ulimit {option}`; if refused, have {item} raised in /etc/security/limits.conf")
}
