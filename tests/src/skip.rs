//! Says so when a test cannot run here. In CI every test must.

use std::io::{self, Write};
use std::path::PathBuf;
use std::{env, thread};

use crate::btl::Btl;
use crate::tools::find_program;

/// Announces that the calling test is skipped, or fails it if `CI=true`.
#[track_caller]
pub fn skip(reason: &str) {
    let in_ci = env::var("CI").is_ok_and(|value| value == "true");
    assert!(!in_ci, "CI may not skip this test, but {reason}");

    let thread = thread::current();
    let test = thread.name().unwrap_or("a test");
    // `eprintln!` would be captured, and hidden since the test passes. One write keeps it whole.
    let _ = io::stderr().write_all(format!("SKIPPED {test}: {reason}\n").as_bytes());
}

/// Finds a program on the `PATH`, or skips the test and names the Debian package that has it.
#[track_caller]
pub fn find_or_skip(program: &str, package: &str) -> Option<PathBuf> {
    let path = find_program(program);
    if path.is_none() {
        skip(&format!("{program} is missing; install {package}"));
    }
    path
}

/// Skips a test of something that only bytelane does, if another BTL is under test.
/// Returns whether it did.
#[track_caller]
#[must_use = "a skipped test should return"]
pub fn skip_unless_bytelane() -> bool {
    let skipped = Btl::under_test() != Btl::Bytelane;
    if skipped {
        skip("it needs bytelane, and TEST_BTL names another BTL");
    }
    skipped
}
