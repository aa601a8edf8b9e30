//! Non-contiguous data, on either side or both.

use bytelane_tests::{Cma, Job, c_program};

fn datatypes() -> Job {
    Job::new(c_program("datatypes"))
}

#[test]
fn with_cma() {
    datatypes().assert_passes();
}

#[test]
fn without_cma() {
    datatypes().cma(Cma::SwitchedOff).assert_passes();
}

#[test]
fn with_four_descriptors() {
    datatypes().env("BYTELANE_DESCRIPTORS", "4").assert_passes();
}
