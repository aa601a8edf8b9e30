//! Programs that are correct stay clean under valgrind.

use std::time::Duration;

use bytelane_tests::{Job, MEMCHECK, c_program, find_or_skip};

#[test]
fn bytes_that_a_peer_wrote_are_initialised() {
    let Some(valgrind) = find_or_skip("valgrind", "valgrind") else { return };
    let suppressions =
        concat!("--suppressions=", env!("CARGO_MANIFEST_DIR"), "/tests/open_mpi/pmix.supp");
    let job = Job::new(valgrind).args(MEMCHECK).arg(suppressions).arg(c_program("fresh_memory"));
    job.mca("osc", "rdma").time_limit(Duration::from_secs(180)).assert_passes();
}
