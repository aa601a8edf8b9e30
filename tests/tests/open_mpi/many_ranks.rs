//! Collectives among more ranks than there are cores, or private rings.

use std::time::Duration;

use bytelane_tests::{Cma, Job, c_program};

fn collectives(ranks: usize) -> Job {
    Job::new(c_program("collectives")).ranks(ranks).time_limit(Duration::from_secs(120))
}

#[test]
fn eight_with_cma() {
    collectives(8).assert_passes();
}

#[test]
fn eight_without_cma() {
    collectives(8).cma(Cma::SwitchedOff).assert_passes();
}

#[test]
fn eight_through_the_shared_inbox_alone() {
    collectives(8).env("BYTELANE_PRIVATE_RINGS", "0").assert_passes();
}

#[test]
fn thirty_two() {
    collectives(32).alone().assert_passes();
}
