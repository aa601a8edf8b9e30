//! Peers that join later, through `MPI_Comm_spawn`.

use bytelane_tests::{Cma, Job, c_program};

#[test]
fn parents_talk_to_successive_children_with_cma() {
    Job::new(c_program("spawn")).assert_passes();
}

#[test]
fn parents_talk_to_successive_children_without_cma() {
    Job::new(c_program("spawn")).cma(Cma::SwitchedOff).assert_passes();
}
