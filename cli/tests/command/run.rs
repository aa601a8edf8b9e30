//! Starts the command, and reads what it printed.

use std::fs;
use std::process::Command;
use std::time::Duration;

use bytelane_tests::{Outcome, Turn, run_with_time_limit, skip};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::machine::{Device, Machine};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_bytelane");

/// `arguments` are split at spaces.
pub fn bytelane(arguments: &str) -> Command {
    let mut command = Command::new(PROGRAM);
    command.args(arguments.split_whitespace());
    command
}

/// A file for `--topology`.
pub fn describe(machine: &Machine) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, machine.xml()).unwrap();
    file
}

/// Two packages, of CPU 0 and of CPU 1, each with a switch of `devices`. A process can really be
/// bound on it; if not, the test is skipped.
pub fn describe_two_cpus(devices: &[Device]) -> Option<NamedTempFile> {
    if !bytelane_hwloc::binding().unwrap().includes(&"0-1".parse().unwrap()) {
        skip("it needs CPUs 0 and 1");
        return None;
    }
    Some(describe(&Machine { threads: 1, ..Machine::regular(2, 1, &[devices]) }))
}

/// The lines that the ranks of a successful job printed, sorted.
#[track_caller]
pub fn sorted_lines(outcome: &Outcome) -> Vec<&str> {
    let mut lines = Vec::from_iter(outcome.assert_success().stdout.lines());
    lines.sort();
    lines
}

pub fn run(mut command: Command) -> Outcome {
    // Launchers that start at once would race to make the folder that they share.
    let scratch = tempfile::tempdir().unwrap();
    command.env("TMPDIR", scratch.path());
    let _turn = Turn::shared();
    run_with_time_limit(command, Duration::from_secs(60))
}

#[track_caller]
pub fn json(command: Command) -> Value {
    let outcome = run(command);
    serde_json::from_str(&outcome.assert_success().stdout)
        .unwrap_or_else(|error| panic!("{error}: {outcome}"))
}

#[track_caller]
pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[track_caller]
pub fn assert_results(document: &Value, sizes: &[u64], unit: &str) {
    let results = document["results"].as_array().expect("a list of results");
    let found: Vec<_> = results.iter().map(|row| row["size"].as_u64().unwrap()).collect();
    assert_eq!(found, sizes, "{document}");
    for row in results {
        assert_eq!(row["unit"], unit);
        let [median, p99, mean] = ["value", "p99", "mean"].map(|name| row[name].as_f64().unwrap());
        assert!(median > 0.0 && p99 > 0.0 && mean > 0.0, "{row}");
        assert!(if unit == "us" { p99 >= median } else { p99 <= median }, "{row}");
    }
}

#[track_caller]
pub fn assert_refused(command: Command, explanation: &str) {
    let outcome = run(command);
    assert!(outcome.status.is_some_and(|status| !status.success()), "{outcome}");
    assert!(outcome.stderr.contains(explanation), "no {explanation:?} in {outcome}");
    assert!(!outcome.stderr.contains("panicked"), "{outcome}");
}
