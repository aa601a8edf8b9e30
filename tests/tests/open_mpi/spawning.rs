//! Peers that join later, through `MPI_Comm_spawn`.

use bytelane_tests::{Cma, Job, c_program, is_open_mpi_5};

/// With epoll, Debian 12's mpirun at times never answers a child's `PMIx_Init`, whatever the BTL.
/// Open MPI 5 does not start without it.
pub fn job() -> Job {
    let job = Job::new(c_program("spawn"));
    if is_open_mpi_5() { job } else { job.env("EVENT_NOEPOLL", "1") }
}

#[test]
fn parents_talk_to_successive_children_with_cma() {
    job().assert_passes();
}

#[test]
fn parents_talk_to_successive_children_without_cma() {
    job().cma(Cma::SwitchedOff).assert_passes();
}
