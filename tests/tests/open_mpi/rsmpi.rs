//! The examples that the `mpi` crate ships, unmodified.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use bytelane_tests::{Job, Outcome, cargo, is_open_mpi_5, run_with_time_limit, skip, work_dir};
use serde_json::Value;

const VERSION: &str = "0.8.2";
const EXAMPLE_COUNT: usize = 58;
const BUILD_TIME_LIMIT: Duration = Duration::from_secs(600);
const EXAMPLE_TIME_LIMIT: Duration = Duration::from_secs(30);
/// So many failures have one cause, and waiting for the rest could take half an hour.
const ENOUGH_FAILURES: usize = 4;

static EXAMPLES: LazyLock<Vec<PathBuf>> = LazyLock::new(|| build_examples(&downloaded_manifest()));

/// The workspace depends on the crate, so Cargo downloads it and knows where it lies.
fn downloaded_manifest() -> PathBuf {
    let mut command = cargo();
    command.args(["metadata", "--format-version=1"]);
    let outcome = run_with_time_limit(command, BUILD_TIME_LIMIT);
    let metadata: Value = serde_json::from_str(&outcome.assert_success().stdout).unwrap();
    let mut packages = metadata["packages"].as_array().unwrap().iter();
    let mpi = packages
        .find(|package| package["name"] == "mpi" && package["version"] == VERSION)
        .expect("Cargo.lock has another version of mpi; update VERSION and EXAMPLE_COUNT");
    mpi["manifest_path"].as_str().unwrap().into()
}

fn build_examples(manifest: &Path) -> Vec<PathBuf> {
    let mut command = cargo();
    command
        .args(["build", "--locked", "--examples", "--all-features"])
        .arg("--message-format=json-render-diagnostics")
        .arg("--manifest-path")
        .arg(manifest)
        .env("CARGO_TARGET_DIR", work_dir().join("rsmpi"))
        // The examples deny warnings, of which a newer compiler may have more.
        .env("RUSTFLAGS", "--cap-lints=allow");
    let outcome = run_with_time_limit(command, BUILD_TIME_LIMIT);
    let messages = outcome.assert_success().stdout.lines();
    messages
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter_map(|message| message["executable"].as_str().map(PathBuf::from))
        .collect()
}

/// Runs every example, as `shape` changes its job, and checks that all succeed.
pub fn run_examples(shape: impl Fn(Job) -> Job) -> Vec<Outcome> {
    assert_eq!(EXAMPLES.len(), EXAMPLE_COUNT);
    let mut jobs = Vec::new();
    for example in EXAMPLES.iter() {
        if (example.ends_with("spawn") || example.ends_with("spawn_multiple")) && is_open_mpi_5() {
            skip("this example can crash Debian 13's mpirun, whatever the BTL");
        } else {
            jobs.push(shape(Job::new(example).time_limit(EXAMPLE_TIME_LIMIT)));
        }
    }
    let failed = AtomicUsize::new(0);
    let run = |jobs: &[Job]| {
        let wanted = jobs.iter().take_while(|_| failed.load(Relaxed) < ENOUGH_FAILURES);
        let count = |it: &Outcome| _ = failed.fetch_add(usize::from(!it.succeeded()), Relaxed);
        Vec::from_iter(wanted.map(Job::run).inspect(count))
    };
    // Most of an example's time goes in waiting for its start, so three run at once if they can.
    let outcomes = thread::scope(|threads| {
        let thirds = jobs.chunks(jobs.len().div_ceil(3));
        let runs = Vec::from_iter(thirds.map(|jobs| threads.spawn(|| run(jobs))));
        Vec::from_iter(runs.into_iter().flat_map(|run| run.join().unwrap()))
    });
    let failures = outcomes.iter().filter(|it| !it.succeeded());
    let failures = Vec::from_iter(failures.map(Outcome::to_string));
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    outcomes
}

#[test]
fn examples_pass_on_two_ranks() {
    run_examples(|job| job.ranks(2));
}

#[test]
fn examples_pass_on_three_ranks() {
    run_examples(|job| job.ranks(3));
}
