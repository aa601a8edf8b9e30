//! What every layer speaks of: errors, names, addresses and settings.

pub(crate) mod address;
pub(crate) mod envelope;
pub(crate) mod error;
pub(crate) mod peer;
pub mod settings;
pub(crate) mod stalls;

use std::io::{self, Write};

/// In one write, so that ranks' lines do not mix.
pub(crate) fn print_line(line: &str) {
    _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}
