//! A failure under `run` ends every rank, even one that makes no call.

use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use bytelane::Comm;
use bytelane_tests::{Launch, Launcher};

use crate::sizes;

/// How to fail, and the status that it gives.
type Failure = (fn(&Comm) -> Result<()>, i32);

const FAILURES: [Failure; 4] = [
    (|_| bail!("the cause"), 1),
    (|_| panic!("the cause"), 101),
    (|world| world.job().abort(42, "the cause"), 42),
    (|_| thread::spawn(|| panic!("the cause")).join().unwrap_or(Ok(())), 101),
];

pub fn one_ranks_failure_ends_the_job(launcher: Launcher) {
    let ranks = sizes(launcher)[0];
    for (fail, status) in FAILURES {
        let outcome = Launch::new(launcher, ranks).try_each_rank(|_| {
            let ran = bytelane::run(|world| {
                world.barrier()?;
                if world.rank() + 1 < world.size() {
                    thread::sleep(Duration::MAX);
                }
                fail(world)
            });
            panic!("`run` has returned {ran:?}");
        });
        let Some(outcome) = outcome else { continue };
        // Slurm's PMI-2 takes no status with an abort, and reports the SIGKILL that it sends.
        let status = if launcher == Launcher::SrunPmi2 { 137 } else { status };
        assert_eq!(outcome.status.and_then(|it| it.code()), Some(status), "{outcome}");
        let start = format!("bytelane: rank {} of {ranks}, on ", ranks - 1);
        let is_verdict = |line: &str| line.starts_with(&start) && line.contains("the cause");
        assert!(outcome.stderr.lines().any(is_verdict), "{outcome}");
    }
}
