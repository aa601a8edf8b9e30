//! Messages under `MPI_THREAD_MULTIPLE`.

use bytelane_tests::{Cma, Job, c_program};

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
