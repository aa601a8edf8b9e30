//! Jobs on a real RDMA stack, in an emulated machine. `scripts/test --all` runs them.

use std::time::Duration;

use bytelane_tests::{Job, c_program, skip_unless_bytelane};

use crate::windows;

fn in_guest(job: Job) -> Job {
    job.in_soft_roce_guest()
        .env("BYTELANE_SHARED_MEMORY", "off")
        .env("BYTELANE_REPORT", "1")
        .time_limit(Duration::from_secs(300))
}

#[track_caller]
fn assert_passes_on_verbs(job: Job) {
    if skip_unless_bytelane() {
        return;
    }
    let outcome = in_guest(job).run();
    let mut routes = outcome.assert_success().routes();
    routes.retain(|route| route.rank != route.peer);
    assert_eq!(routes.len(), 2, "{outcome}");
    assert!(routes.iter().all(|route| route.details.starts_with("verbs;ofi_rxm")), "{outcome}");
}

#[test]
#[ignore = "boots a guest"]
fn sizes_near_each_threshold_arrive() {
    assert_passes_on_verbs(Job::new(c_program("sizes")).arg("7"));
}

#[test]
#[ignore = "boots a guest"]
fn window_transfers_are_exact() {
    assert_passes_on_verbs(windows::job("window_transfers", "dynamic", "world"));
}

#[test]
#[ignore = "boots a guest"]
fn window_operations_finish_while_the_target_computes() {
    assert_passes_on_verbs(windows::job("window_busy_target", "create", "world").arg("intrinsic"));
}

#[test]
#[ignore = "boots a guest"]
fn too_little_locked_memory_is_named() {
    if skip_unless_bytelane() {
        return;
    }
    // The limit does not bind a process that has root's right to lock memory.
    let limited = "ulimit -l 64 && exec setpriv --bounding-set -ipc_lock \"$0\"";
    let outcome = in_guest(Job::new("sh").args(["-c", limited]).arg(c_program("pair"))).run();
    let explains = |line: &str| line.contains("bytelane: ") && line.contains("ulimit -l");
    assert!(!outcome.succeeded() && outcome.stderr.lines().any(explains), "{outcome}");
}
