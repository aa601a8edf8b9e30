//! A rank that is busy outside MPI does not hold up a message.

use std::time::Duration;

use bytelane_tests::{Cma, Job, Ranks, c_program};

use crate::point_to_point::on_our_pml;

fn receive_from_a_busy_sender(cma: Cma) {
    let flags = tempfile::tempdir().unwrap();
    Job::new(c_program("busy_sender"))
        .working_dir(flags.path())
        .cma(cma)
        .time_limit(Duration::from_secs(30))
        .assert_passes();
}

#[test]
fn with_cma() {
    receive_from_a_busy_sender(Cma::Allowed);
}

#[test]
fn with_cma_switched_off() {
    receive_from_a_busy_sender(Cma::SwitchedOff);
}

#[test]
fn with_cma_denied_to_the_receiver() {
    receive_from_a_busy_sender(Cma::Denied(Ranks::Only(1)));
}

#[test]
fn with_cma_denied_to_all_midway() {
    receive_from_a_busy_sender(Cma::DeniedMidway(Ranks::All));
}

#[test]
fn a_message_arrives_while_both_ends_compute() {
    for cma in [Cma::Allowed, Cma::SwitchedOff] {
        let flags = tempfile::tempdir().unwrap();
        on_our_pml("both_busy").working_dir(flags.path()).cma(cma).assert_passes();
    }
}
