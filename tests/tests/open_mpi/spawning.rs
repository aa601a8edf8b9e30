//! Peers that join later, through `MPI_Comm_spawn`.

use bytelane_tests::{Cma, Job, c_program};

/// With epoll, Debian 12's mpirun at times never answers a child's `PMIx_Init`, whatever the BTL.
pub fn job() -> Job {
    Job::new(c_program("spawn")).env("EVENT_NOEPOLL", "1")
}

#[test]
fn parents_talk_to_successive_children_with_cma() {
    job().assert_passes();
}

#[test]
fn parents_talk_to_successive_children_without_cma() {
    job().cma(Cma::SwitchedOff).assert_passes();
}
