//! The driver carries the halo example between real processes.

use bytelane_tests::{Launch, Launcher};

fn assert_carries_the_halo(threads_by_rank: &[&str]) {
    let ranks = threads_by_rank.len();
    let mut launch = Launch::new(Launcher::Mpirun, ranks).env("BYTELANE_REPORT", "1");
    for (rank, threads) in threads_by_rank.iter().enumerate() {
        launch = launch.env_of_rank(rank, "BYTELANE_DEVICES", threads);
    }
    let Some(outcome) = launch.run(env!("CARGO_BIN_EXE_unix_halo")) else { return };
    let verdicts = outcome.assert_success().stdout.matches("equals the serial result");
    assert_eq!(verdicts.count(), ranks, "{outcome}");

    let report = Vec::from_iter(outcome.stderr.lines().filter(|line| line.contains(" -> ")));
    assert!(report.iter().all(|line| line.contains("): unix")), "{outcome}");
    for rank in 0..ranks {
        let to_next_rank = |line: &&str| {
            line.starts_with(&format!("bytelane: rank {rank} "))
                && line.contains(&format!("-> rank {} ", (rank + 1) % ranks))
        };
        assert!(report.iter().any(to_next_rank), "{outcome}");
    }
}

#[test]
fn two_ranks_of_one_thread() {
    assert_carries_the_halo(&["1", "1"]);
}

#[test]
fn three_ranks_with_different_thread_counts() {
    assert_carries_the_halo(&["2", "1", "4"]);
}
