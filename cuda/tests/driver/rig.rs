//! Gives each test a process of its own, since the driver's state belongs to the process.

use std::io::{self, Write};
use std::process::Command;
use std::{env, thread};

use bytelane_cuda::{Buffer, Context, Kind};
use bytelane_cuda_stand_in::{self as stand_in, Counts};

pub const KINDS: [Kind; 4] = [Kind::Host, Kind::Pinned, Kind::Managed, Kind::Device];
const ROLE: &str = "CUDA_TEST_ROLE";
const TIME_LIMIT_SECONDS: u32 = 60;

fn test_name() -> String {
    thread::current().name().expect("the harness names a test's thread").to_owned()
}

pub fn has_role(role: &str) -> bool {
    env::var(ROLE).is_ok_and(|ours| ours == role)
}

/// Runs the calling test again, in a process that [has](has_role) `role`.
pub fn rerun(role: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", &test_name(), "--nocapture", "--test-threads=2"]);
    command.env(ROLE, role).envs(stand_in::environment());
    command
}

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

pub fn skip(reason: &str) {
    // `eprintln!` would be captured, and hidden since the test passes.
    let _ = writeln!(io::stderr(), "SKIPPED {}: {reason}", test_name());
}

fn isolated_with(variables: &[(&str, &str)], test: impl FnOnce()) {
    if env::var_os(ROLE).is_some() {
        // SAFETY: the signal only ends this process.
        unsafe { libc::alarm(TIME_LIMIT_SECONDS) };
        return test();
    }
    let output = rerun("test").envs(variables.iter().copied()).output().unwrap();
    io::stderr().write_all(&output.stderr).unwrap();
    let passed = String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed");
    assert!(passed && output.status.success(), "the test's process ended with {}", output.status);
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
