//! Messages under `MPI_THREAD_MULTIPLE`.

use bytelane_tests::{Cma, Job, c_program, skip_unless_bytelane};

fn streams() -> Job {
    Job::new(c_program("threaded_messages"))
}

#[test]
fn keep_their_order_with_cma() {
    streams().assert_passes();
}

#[test]
fn keep_their_order_without_cma() {
    streams().cma(Cma::SwitchedOff).assert_passes();
}

#[test]
fn keep_their_order_among_three_ranks() {
    streams().ranks(3).assert_passes();
}

#[test]
fn under_ob1_spread_over_devices_by_peer_whatever_each_rank_has() {
    if skip_unless_bytelane() {
        return;
    }
    let outcome = Job::new("sh")
        .args(["-c", "BYTELANE_DEVICES=$((PMIX_RANK + 1)) exec \"$0\""])
        .arg(c_program("threaded_messages"))
        .ranks(3)
        .pml("ob1")
        .env("BYTELANE_REPORT", "1")
        .run();
    let report = &outcome.assert_success().stderr;
    for route in
        ["rank 2 -> rank 0 (", "rank 2 device 1 -> rank 1 (", "rank 1 -> rank 2 device 1 ("]
    {
        assert!(report.contains(route), "{route} is missing from {report}");
    }
}
