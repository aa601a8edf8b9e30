//! Starts a program that joins its job by itself, under any of the common launchers.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, thread};

use crate::hosts::TwoHosts;
use crate::process::{Outcome, run_with_time_limit};
use crate::skip::find_or_skip;
use crate::tools::{mpirun, take_turn};

const TIME_LIMIT: Duration = Duration::from_secs(40);
const IS_RANK: &str = "TEST_IS_RANK";
const ANSWER: &str = "rank answers: ";

/// Keeps Open MPI, as a launcher and as a library, to this machine and to its own transports.
/// The two hosts replace the interfaces with their own.
const OPEN_MPI_SETTINGS: [(&str, &str); 7] = [
    ("PMIX_MCA_ptl_base_if_include", "lo"),
    ("OMPI_MCA_btl_tcp_if_include", "lo"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_btl", "self,vader,tcp"),
    ("OMPI_MCA_ess_singleton_isolated", "1"),
    ("OMPI_MCA_mpi_yield_when_idle", "1"),
];

/// What starts the ranks. Only `MpirunBound` binds them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    /// Nothing: the program is the only rank.
    Direct,
    /// Open MPI's `mpirun`.
    Mpirun,
    /// Open MPI's `mpirun`, with each rank bound to one core.
    MpirunBound,
    /// Open MPI's `mpirun`, across [`TwoHosts`].
    MpirunOnTwoHosts,
    /// MPICH's `mpiexec`.
    Hydra,
    /// `srun --mpi=pmix`, inside `scripts/with-slurm`.
    SrunPmix,
    /// `srun --mpi=pmi2`, inside `scripts/with-slurm`.
    SrunPmi2,
}

impl Launcher {
    /// A command that runs its further arguments, or `None` after skipping the test.
    fn command(self, ranks: usize) -> Option<Command> {
        let open_mpi = |binding| {
            let mut command = mpirun();
            command.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", binding]);
            command
        };
        let optional = |program, package, options: &[&str]| {
            let mut command = Command::new(find_or_skip(program, package)?);
            command.args(options);
            Some(command)
        };
        let srun = |protocol| optional("srun", "slurm-wlm", &[protocol, "--kill-on-bad-exit"]);
        let mut command = match self {
            Self::Direct => {
                assert_eq!(ranks, 1, "several ranks need a launcher");
                return Some(Command::new("env"));
            }
            Self::Mpirun => open_mpi("none"),
            Self::MpirunBound => open_mpi("core:overload-allowed"),
            Self::MpirunOnTwoHosts => TwoHosts::or_skip()?.around(&open_mpi("none")),
            Self::Hydra => {
                optional("mpiexec.hydra", "mpich", &["-iface", "lo", "-hosts", "localhost"])?
            }
            Self::SrunPmix => srun("--mpi=pmix")?,
            Self::SrunPmi2 => srun("--mpi=pmi2")?,
        };
        command.args(["-n", &ranks.to_string()]);
        Some(command)
    }
}

/// A job of a program that calls bytelane's own API. For MPI programs, see [`Job`](crate::Job).
#[derive(Clone, Debug)]
#[must_use = "a job does nothing until it is run"]
pub struct Launch {
    launcher: Launcher,
    ranks: usize,
    /// Shell commands that each rank runs before it becomes the program.
    prologue: String,
}

impl Launch {
    /// A job of `ranks` ranks, which may exceed the number of cores.
    pub fn new(launcher: Launcher, ranks: usize) -> Self {
        Self { launcher, ranks, prologue: String::new() }
    }

    /// Sets an environment variable for every rank.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.prologue += &format!("export {name}='{value}'; ");
        self
    }

    /// Sets an environment variable for one rank.
    pub fn env_of_rank(self, rank: usize, name: &str, value: &str) -> Self {
        self.on_rank(rank, &format!("export {name}='{value}'"))
    }

    /// Makes one rank sleep instead of running the program.
    pub fn without_rank(self, rank: usize) -> Self {
        self.on_rank(rank, &format!("exec sleep {}", 2 * TIME_LIMIT.as_secs()))
    }

    fn on_rank(mut self, rank: usize, command: &str) -> Self {
        self.prologue +=
            &format!("[ \"${{PMIX_RANK:-${{PMI_RANK:-0}}}}\" = {rank} ] && {command}; ");
        self
    }

    /// Runs `program` under a time limit. `None` means that the test was skipped.
    pub fn run(&self, program: impl AsRef<Path>) -> Option<Outcome> {
        self.run_command_line(&[program.as_ref().into()])
    }

    /// Runs the calling test again in each rank, where its first call of this runs `rank` and
    /// exits. Returns the ranks' answers, sorted, or `None` if the test was skipped.
    #[track_caller]
    pub fn answers(self, rank: impl FnOnce() -> String) -> Option<Vec<String>> {
        if env::var_os(IS_RANK).is_some() {
            // In one write, so that ranks' lines do not mix.
            let line = format!("\n{ANSWER}{}\n", rank());
            io::stdout().write_all(line.as_bytes()).expect("the launcher should take output");
            process::exit(0);
        }
        let test = thread::current().name().expect("a test's thread has its name").to_owned();
        let mut command_line = vec![env::current_exe().expect("/proc should be mounted").into()];
        command_line.extend([&test, "--exact", "--include-ignored", "--nocapture"].map(Into::into));
        let outcome = self.env(IS_RANK, "1").run_command_line(&command_line)?;

        let lines = outcome.assert_success().stdout.lines();
        let mut answers: Vec<_> =
            lines.filter_map(|line| Some(line.split_once(ANSWER)?.1.to_owned())).collect();
        answers.sort();
        Some(answers)
    }

    fn run_command_line(&self, command_line: &[OsString]) -> Option<Outcome> {
        // Takes with it the files that a killed launcher leaves.
        let scratch = tempfile::tempdir().expect("the temporary folder should be writable");
        let mut command = self.launcher.command(self.ranks)?;
        command
            .env("TMPDIR", scratch.path())
            .envs(OPEN_MPI_SETTINGS)
            .args(["sh", "-c", &format!("{}exec \"$@\"", self.prologue), "sh"])
            .args(command_line);

        let _turn = take_turn("job");
        Some(run_with_time_limit(command, TIME_LIMIT))
    }
}
