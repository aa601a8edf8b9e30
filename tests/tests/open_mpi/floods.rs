//! Full queues lose nothing, reorder nothing and strand nothing.

use bytelane_tests::{Cma, Job, c_program};

pub fn mutual(messages: &str, bytes: &str) -> Job {
    Job::new(c_program("flood")).args(["mutual", messages, bytes])
}

pub fn three_on_one() -> Job {
    Job::new(c_program("flood")).ranks(4).args(["incast", "1000", "80000"])
}

#[test]
fn mutual_with_tiny_messages() {
    mutual("100000", "8").assert_passes();
}

#[test]
fn mutual_with_medium_messages() {
    mutual("100000", "600").assert_passes();
}

#[test]
fn mutual_through_the_shared_inbox_alone() {
    mutual("100000", "8").env("BYTELANE_PRIVATE_RINGS", "0").assert_passes();
}

#[test]
fn mutual_with_four_descriptors() {
    mutual("10000", "600").env("BYTELANE_DESCRIPTORS", "4").assert_passes();
}

#[test]
fn three_on_one_with_cma() {
    three_on_one().assert_passes();
}

#[test]
fn three_on_one_without_cma() {
    three_on_one().cma(Cma::SwitchedOff).assert_passes();
}

#[test]
fn three_on_one_with_four_descriptors() {
    three_on_one().env("BYTELANE_DESCRIPTORS", "4").assert_passes();
}

#[test]
fn a_long_backlog_keeps_its_order_and_holds_up_no_other_peer() {
    Job::new(c_program("backlog")).ranks(3).assert_passes();
}
