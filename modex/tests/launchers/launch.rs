//! Runs the calling test again as the ranks of a real job.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, io, thread};

/// Set only in a rank, to a folder that lasts as long as the job.
const SCRATCH: &str = "MODEX_TEST_SCRATCH";
const REPORT: &str = "rank reports: ";
const LIMIT_SECONDS: &str = "90";

pub fn scratch_of_rank() -> Option<PathBuf> {
    env::var_os(SCRATCH).map(PathBuf::from)
}

/// A way to start a job.
pub struct Launch {
    /// The launcher and its options, separated by spaces.
    pub command: &'static str,
    /// What `Launcher::kind` should be.
    pub kind: &'static str,
}

impl Launch {
    /// Runs `rank` in each of `size` processes and returns their reports, sorted.
    ///
    /// Returns `None` inside those processes, and if the launcher is not installed.
    pub fn reports(&self, size: usize, rank: impl FnOnce() -> String) -> Option<Vec<String>> {
        if scratch_of_rank().is_some() {
            // One write, so that the launcher cannot interleave it with another rank's.
            let line = format!("\n{REPORT}{}\n", rank());
            io::stdout().write_all(line.as_bytes()).unwrap();
            return None;
        }
        let output = self.start(size, tempfile::tempdir().unwrap().path())?;
        let stdout = String::from_utf8_lossy(&output.stdout);
        let lines = stdout.lines().filter_map(|line| line.split_once(REPORT));
        let mut reports: Vec<String> = lines.map(|(_, report)| report.into()).collect();
        assert!(
            output.status.success() && reports.len() == size,
            "`{}` ended with {}\n{stdout}\n{}",
            self.command,
            output.status,
            String::from_utf8_lossy(&output.stderr)
        );
        reports.sort();
        Some(reports)
    }

    /// Checks that `rank` returns in each of `size` processes, and that the job ends in order.
    pub fn run(&self, size: usize, rank: impl FnOnce()) {
        self.reports(size, || {
            rank();
            "done".into()
        });
    }

    /// Runs the job until the launcher has ended, in whatever way.
    pub fn start(&self, size: usize, scratch: &Path) -> Option<Output> {
        const COMMAND_NOT_FOUND: i32 = 127;
        let test = thread::current().name().unwrap().to_owned();
        let output = Command::new("timeout")
            .args(["--kill-after=5", LIMIT_SECONDS])
            .args(self.command.split_whitespace())
            .args(["-n", &size.to_string()])
            .arg(env::current_exe().unwrap())
            .args([&test, "--exact", "--include-ignored", "--nocapture", "-q"])
            .env(SCRATCH, scratch)
            // Launches of `mpirun` that share a session directory race to make and remove it.
            .env("TMPDIR", scratch)
            .env("OMPI_ALLOW_RUN_AS_ROOT", "1")
            .env("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
            .output()
            .unwrap();
        if output.status.code() != Some(COMMAND_NOT_FOUND) {
            return Some(output);
        }
        let reason = String::from_utf8_lossy(&output.stderr);
        assert!(env::var("CI").as_deref() != Ok("true"), "{reason}");
        // Unlike `eprintln!`, this is shown for a test that passes.
        let notice = format!("skipped {test}: {reason}");
        io::stderr().write_all(notice.as_bytes()).unwrap();
        None
    }
}
