//! Every byte arrives, at every size around every protocol threshold.

use bytelane_tests::{Cma, Job, Ranks, c_program};

fn sizes() -> Job {
    Job::new(c_program("sizes"))
}

#[test]
fn with_cma() {
    sizes().assert_passes();
}

#[test]
fn with_cma_switched_off() {
    sizes().cma(Cma::SwitchedOff).assert_passes();
}

#[test]
fn with_cma_denied_to_all() {
    sizes().cma(Cma::Denied(Ranks::All)).assert_passes();
}

#[test]
fn with_cma_denied_to_one() {
    sizes().cma(Cma::Denied(Ranks::Only(1))).assert_passes();
}

#[test]
fn with_cma_denied_to_all_midway() {
    sizes().cma(Cma::DeniedMidway(Ranks::All)).assert_passes();
}

#[test]
fn with_cma_denied_to_the_sender_midway() {
    sizes().cma(Cma::DeniedMidway(Ranks::Only(0))).assert_passes();
}

#[test]
fn with_cma_denied_to_the_receiver_midway() {
    sizes().cma(Cma::DeniedMidway(Ranks::Only(1))).assert_passes();
}

#[test]
fn through_the_shared_inbox_alone() {
    for cma in [Cma::Allowed, Cma::SwitchedOff] {
        sizes().cma(cma).env("BYTELANE_PRIVATE_RINGS", "0").assert_passes();
    }
}

#[test]
fn with_four_descriptors() {
    for cma in [Cma::Allowed, Cma::SwitchedOff] {
        sizes().cma(cma).env("BYTELANE_DESCRIPTORS", "4").assert_passes();
    }
}
