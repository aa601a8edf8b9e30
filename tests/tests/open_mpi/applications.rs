//! Other people's programs, as the distribution ships them, judged by their own checks.

use std::fs;
use std::time::Duration;

use bytelane_tests::{Job, Outcome, find_or_skip};

const TIME_LIMIT: Duration = Duration::from_secs(180);

/// Runs four ranks, as `place` changes their job, and checks the results. `None` is a skip.
pub fn run_hpcc(place: impl FnOnce(Job) -> Job) -> Option<Outcome> {
    let hpcc = find_or_skip("hpcc", "hpcc")?;
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("hpccinf.txt"), include_str!("hpccinf.txt")).unwrap();
    let job = Job::new(hpcc).ranks(4).working_dir(folder.path()).time_limit(TIME_LIMIT);
    let outcome = place(job).run();
    outcome.assert_success();

    let results = fs::read_to_string(folder.path().join("hpccoutf.txt")).unwrap();
    // Given an input that it cannot read, hpcc silently runs another problem.
    for expected in ["Success=1", "CommWorldProcs=4", "HPL_N=600"] {
        assert!(results.lines().any(|line| line == expected), "no {expected} in {results}");
    }
    assert!(!results.contains("FAILED"), "{results}");
    Some(outcome)
}

#[test]
fn hpcc_succeeds_on_four_ranks() {
    run_hpcc(|job| job);
}

#[test]
fn netpipe_finds_no_corruption() {
    let Some(netpipe) = find_or_skip("NPopenmpi", "netpipe-openmpi") else {
        return;
    };
    let folder = tempfile::tempdir().unwrap();
    let outcome =
        Job::new(netpipe).arg("-i").working_dir(folder.path()).time_limit(TIME_LIMIT).run();
    outcome.assert_success();

    let trials: Vec<_> = outcome.stderr.lines().filter(|line| line.contains("-->")).collect();
    let passed = |trial: &&str| trial.ends_with("Integrity check passed");
    assert!(trials.len() >= 40 && trials.iter().all(passed), "{outcome}");
}
