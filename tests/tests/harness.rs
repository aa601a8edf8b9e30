//! The harness must be able to fail, or no other test means anything.

use std::fs;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use bytelane_tests::run_with_time_limit;

fn shell(script: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-c", script]);
    command
}

/// A zombie has no command line.
fn is_running(pid: &str) -> bool {
    fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty())
}

#[test]
#[should_panic(expected = "stderr:\nthe cause")]
fn a_failure_shows_its_output() {
    let failing = shell("echo the cause >&2; exit 3");
    run_with_time_limit(failing, Duration::from_secs(30)).assert_success();
}

#[test]
fn the_time_limit_kills_children_in_other_process_groups() {
    let hanging = shell("set -m; sleep 600 & echo $!; wait");
    let outcome = run_with_time_limit(hanging, Duration::from_secs(2));
    let child = outcome.stdout.trim();
    assert!(outcome.status.is_none() && !child.is_empty(), "{outcome}");

    let deadline = Instant::now() + Duration::from_secs(30);
    while is_running(child) {
        assert!(Instant::now() < deadline, "process {child} survived");
        thread::sleep(Duration::from_millis(10));
    }
}
