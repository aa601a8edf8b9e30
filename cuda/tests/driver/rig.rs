//! Gives each test a process of its own, since the driver's state belongs to the process.

use std::io::{self, Write};
use std::time::Duration;

use bytelane_cuda::{Buffer, Context, Kind};
use bytelane_cuda_stand_in::{self as stand_in, Counts};
use bytelane_tests::{Launch, Launcher, skip};

pub const KINDS: [Kind; 4] = [Kind::Host, Kind::Pinned, Kind::Managed, Kind::Device];

pub fn isolated(test: impl FnOnce()) {
    isolated_with(&[], test);
}

/// For a test that arranges failures or reads counts.
pub fn on_stand_in(variables: &[(&str, &str)], test: impl FnOnce()) {
    if stand_in::is_real() {
        return skip("it needs the stand-in driver");
    }
    isolated_with(variables, test);
}

fn isolated_with(variables: &[(&str, &str)], test: impl FnOnce()) {
    let launch = Launch::new(Launcher::Direct, 1).time_limit(Duration::from_secs(60));
    let launch = launch.envs(stand_in::environment()).envs(variables.iter().copied());
    if let Some(outcome) = launch.each_rank(|_| test()) {
        // It may say that the test was skipped.
        io::stderr().write_all(outcome.stderr.as_bytes()).unwrap();
    }
}

/// Asserts a count, where there is a stand-in to ask.
#[track_caller]
pub fn assert_count(count: impl FnOnce(Counts) -> u64, expected: u64) {
    if !stand_in::is_real() {
        assert_eq!(count(stand_in::counts().expect("the stand-in is loaded")), expected);
    }
}

pub fn gpu() -> Context {
    Context::open(0).unwrap()
}

pub fn pattern(seed: u8, len: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251u8).map(|index| index.wrapping_add(seed)).collect();
    let mut bytes = period.repeat(len.div_ceil(period.len()));
    bytes.truncate(len);
    bytes
}

pub fn patterned(context: Context, kind: Kind, seed: u8, len: usize) -> Buffer {
    let mut buffer = Buffer::new(context, kind, len).unwrap();
    buffer.write(0, &pattern(seed, len)).unwrap();
    buffer
}
