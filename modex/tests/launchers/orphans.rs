//! Ranks whose launcher is killed.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::process::parent_id;
use std::time::Duration;
use std::{process, thread};

use bytelane_modex::Launcher;

use crate::Starter;
use crate::scenarios::join;

/// Longer than a rank that is to end outlives its launcher.
const AFTERLIFE: Duration = Duration::from_secs(5);
const RANKS: u32 = 3;

/// Each rank calls `start`. The last then kills its parent, which is the launcher or its daemon on
/// that node, and calls `orphan`. Returns that rank's standard error, once nobody has it open.
pub fn last_words(
    launch: &Starter,
    start: impl FnOnce() -> Box<dyn Launcher>,
    orphan: impl FnOnce(),
) -> Option<String> {
    // The script outlasts the launcher, so that the harness does not yet clear the job away.
    let script = r#""$@" >&2; { flock 0 && cat; } <"$TEST_FOLDER/stderr""#;
    let outcome = launch.job(RANKS as usize).within(script).try_each_rank(|rank| {
        let launcher = start();
        if launcher.name().rank == RANKS - 1 {
            let file = File::create(rank.folder.join("stderr")).unwrap();
            // SAFETY: these calls touch no memory, and the test has started the parent.
            unsafe {
                assert_eq!(libc::flock(file.as_raw_fd(), libc::LOCK_EX), 0);
                assert_eq!(libc::dup2(file.as_raw_fd(), libc::STDERR_FILENO), libc::STDERR_FILENO);
                assert_eq!(libc::kill(parent_id() as libc::pid_t, libc::SIGKILL), 0);
            }
            orphan();
        } else {
            thread::sleep(AFTERLIFE);
        }
        // With the launcher's handle undropped.
        process::exit(0)
    })?;
    Some(outcome.assert_success().stdout.clone())
}

pub fn live_on(who: &str) {
    thread::sleep(AFTERLIFE);
    eprintln!("the {who} lives on");
}

pub fn join_and_leave() -> Box<dyn Launcher> {
    let mut launcher = join();
    launcher.finalize().unwrap();
    launcher
}

pub fn a_rank_ends_with_its_launcher_and_its_child_does_not(launch: &Starter) {
    // SAFETY: the child only sleeps, prints and exits.
    let fork = || live_on(if unsafe { libc::fork() } == 0 { "child" } else { "rank" });
    let Some(words) = last_words(launch, join, fork) else { return };
    assert!(words.contains("the launcher has gone"), "{words}");
    assert!(words.contains("child lives on") && !words.contains("rank lives on"), "{words}");
}

pub fn a_rank_that_has_left_outlives_its_launcher(launch: &Starter) {
    let words = last_words(launch, join_and_leave, || live_on("rank"));
    assert!(words.as_ref().is_none_or(|words| words == "the rank lives on\n"), "{words:?}");
}
