//! Communicators, as a program sees them.

#[macro_use]
extern crate bytelane_tests;

#[path = "../common/ranks.rs"]
mod ranks;
#[allow(dead_code, reason = "the other suites use the rest")]
#[path = "../api/support.rs"]
mod support;

mod collectives;
mod failures;
mod futures;
mod groups;
mod messages;
mod requests;
#[cfg(feature = "serde")]
mod values;
mod windows;

use std::fmt::Debug;

use bytelane::{Comm, Result};
use bytelane_tests::limited;

use crate::ranks::{Changes, builder};
use crate::support::COPY_MODES;

/// Runs `program` as each of `size` ranks, which are threads, and gives the first failure.
fn try_world<T: Send + 'static>(
    size: u32,
    changes: Changes<'_>,
    program: impl Fn(&Comm) -> Result<T> + Send + Sync + 'static,
) -> Result<Vec<T>> {
    let builder = builder(changes).devices(3);
    limited(move || builder.run_in_process(size, program))
}

fn world(size: u32, program: impl Fn(&Comm) -> Result<()> + Send + Sync + 'static) {
    try_world(size, &[], program).unwrap();
}

fn by_each_route(size: u32, program: impl Fn(&Comm) -> Result<()> + Copy + Send + Sync + 'static) {
    for changes in COPY_MODES {
        try_world(size, changes, program).unwrap_or_else(|error| panic!("{changes:?}: {error}"));
    }
}

/// Numbers that differ from seed to seed.
fn numbers(seed: u32, len: usize) -> Vec<u64> {
    (0..len as u64).map(|index| (u64::from(seed) << 32) + index).collect()
}

#[track_caller]
fn assert_says<T: Debug>(result: Result<T>, parts: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}
