//! Topologies and plans, on machines that the tests make up.

mod bad_input;
mod devices;
mod kfd;
mod locality;
mod machine;
mod plans;
mod properties;
mod running;
mod sources;

use std::fmt::Display;

/// The items, between spaces.
fn words(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(" ")
}

#[track_caller]
fn assert_refused<T>(result: bytelane_hwloc::Result<T>, explanation: &str) {
    let error = result.err().unwrap_or_else(|| panic!("no error about {explanation:?}"));
    assert!(error.to_string().contains(explanation), "no {explanation:?} in: {error}");
}
