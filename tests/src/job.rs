//! Describes an MPI job and launches it.

use std::ffi::{OsStr, OsString};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{mem, thread};

use crate::btl::Btl;
use crate::build::component_path;
use crate::cma::Cma;
use crate::guest;
use crate::hosts::TwoHosts;
use crate::process::{Outcome, run_with_time_limit};
use crate::tools::{cores, mpirun};
use crate::turn::Turn;

/// Where a job's ranks run.
#[derive(Clone, Copy, Debug)]
enum Place {
    ThisMachine,
    TwoHosts(TwoHosts),
    SoftRoceGuest,
}

/// A job whose messages can travel by one BTL only.
#[derive(Clone, Debug)]
#[must_use = "a job does nothing until it is run"]
pub struct Job {
    pml: &'static str,
    btl: Btl,
    fallback: Option<Btl>,
    ranks: usize,
    bound: bool,
    yields: bool,
    alone: bool,
    place: Place,
    /// The prefix of an Open MPI other than the system's.
    open_mpi: Option<PathBuf>,
    launcher_args: Vec<OsString>,
    /// Shell commands that change the hosts before the launcher starts.
    prologue: String,
    /// What comes before the launcher's command line, and before each rank's.
    launcher_wrapper: Vec<String>,
    rank_wrapper: Vec<String>,
    program: PathBuf,
    args: Vec<OsString>,
    environment: Vec<(String, String)>,
    time_limit: Duration,
}

impl Job {
    /// Two unbound ranks of `program` on [`Btl::under_test`], with a minute to finish.
    pub fn new(program: impl AsRef<Path>) -> Self {
        Self::on(Btl::under_test(), program)
    }

    /// Like [`Job::new`], on the given BTL.
    pub fn on(btl: Btl, program: impl AsRef<Path>) -> Self {
        Self {
            pml: btl.pml(),
            btl,
            fallback: None,
            ranks: 2,
            bound: false,
            yields: false,
            alone: false,
            place: Place::ThisMachine,
            open_mpi: None,
            launcher_args: Vec::new(),
            prologue: String::new(),
            launcher_wrapper: Vec::new(),
            rank_wrapper: Vec::new(),
            program: program.as_ref().to_owned(),
            args: Vec::new(),
            environment: Vec::new(),
            time_limit: Duration::from_secs(60),
        }
    }

    /// Sets the number of ranks, which may exceed the number of cores.
    pub fn ranks(self, ranks: usize) -> Self {
        Self { ranks, ..self }
    }

    /// Gives each rank a core of its own.
    pub fn bind_to_cores(self) -> Self {
        Self { bound: true, ..self }
    }

    /// Has idle ranks yield their core, so that the job can run beside others.
    pub fn yielding(self) -> Self {
        Self { yields: true, ..self }.mca("mpi_yield_when_idle", "1")
    }

    /// Runs no other job meanwhile, even if the ranks yield.
    pub fn alone(self) -> Self {
        Self { alone: true, ..self }
    }

    /// Divides the ranks between two hosts. Vader leaves the traffic between them to the tcp BTL.
    pub fn across(self, hosts: TwoHosts) -> Self {
        let fallback = self.fallback.or((self.btl == Btl::Vader).then_some(Btl::Tcp));
        Self { place: Place::TwoHosts(hosts), fallback, ..self }
    }

    /// For a job [across](Self::across) hosts: runs shell commands first, as root on `hosta`.
    pub fn after(mut self, commands: &str) -> Self {
        self.prologue += &format!("{commands}\n");
        self
    }

    /// Boots a guest that has an RDMA device, and runs the job there. Booting counts towards the
    /// time limit.
    pub fn in_soft_roce_guest(self) -> Self {
        Self { place: Place::SoftRoceGuest, ..self }
    }

    /// Launches with the Open MPI in `prefix`, and loads its components.
    pub fn under_open_mpi(self, prefix: &Path) -> Self {
        Self { open_mpi: Some(prefix.to_owned()), ..self }
    }

    /// Lets Open MPI use a second BTL, which takes ob1.
    pub fn with_fallback(self, btl: Btl) -> Self {
        Self { fallback: Some(btl), pml: "ob1", ..self }
    }

    /// Sets the `pml` parameter.
    pub fn pml(self, pml: &'static str) -> Self {
        Self { pml, ..self }
    }

    /// Sets the time after which the job is killed. Waiting for other jobs does not count.
    pub fn time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// Adds an argument for the program.
    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.args.push(arg.as_ref().to_owned());
        self
    }

    /// Adds arguments for the program.
    pub fn args(self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    /// Sets an environment variable for every rank.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Sets an MCA parameter on mpirun's command line, in place of any earlier value.
    pub fn mca(mut self, name: &str, value: &str) -> Self {
        if let Some(at) = self.launcher_args.windows(2).position(|it| it == ["--mca", name]) {
            self.launcher_args.drain(at..at + 3);
        }
        self.launcher_args.extend(["--mca", name, value].map(OsString::from));
        self
    }

    /// Sets the unit by which mpirun deals out the ranks.
    pub fn map_by(mut self, unit: &str) -> Self {
        self.launcher_args.extend(["--map-by", unit].map(OsString::from));
        self
    }

    /// Starts the ranks in `folder`.
    pub fn working_dir(mut self, folder: &Path) -> Self {
        self.launcher_args.extend(["--wdir".into(), folder.into()]);
        self
    }

    /// Has a shell script start each rank, whose command line is `"$@"`.
    pub fn through_script(mut self, script: &str) -> Self {
        self.rank_wrapper.extend(["sh", "-c", script, "sh"].map(String::from));
        self
    }

    /// Gives the job a view of the files that is its own, which the shell commands `mounts` change.
    pub fn with_private_mounts(mut self, mounts: &str) -> Self {
        let script = format!("{mounts} && exec \"$@\"");
        let words = ["unshare", "--map-root-user", "--mount", "sh", "-c", &script, "sh"];
        self.launcher_wrapper.extend(words.map(String::from));
        self
    }

    /// Keeps the job from using CMA in the given way.
    pub fn cma(self, cma: Cma) -> Self {
        let (moment, ranks) = match cma {
            Cma::Allowed => return self,
            Cma::SwitchedOff => {
                let Some((name, value)) = self.btl.setting_without_cma() else { return self };
                return self.env(name, value);
            }
            Cma::Denied(ranks) => ("start", ranks),
            Cma::DeniedMidway(ranks) => ("midway", ranks),
        };
        self.env("TEST_DENY_CMA_AT", moment).env("TEST_DENY_CMA_TO", &ranks.to_setting())
    }

    /// Runs the job, and panics with its output unless it succeeds.
    #[track_caller]
    pub fn assert_passes(&self) {
        self.run().assert_success();
    }

    /// Runs the job once it has a [`Turn`].
    pub fn run(&self) -> Outcome {
        let [outcome] = Self::run_together([self], || ());
        outcome
    }

    /// Runs `jobs` at once, and `meanwhile` beside them. If that panics, their output is shown.
    pub fn run_together<const N: usize>(
        jobs: [&Self; N],
        meanwhile: impl FnOnce(),
    ) -> [Outcome; N] {
        // Takes with it the files that a killed launcher leaves.
        let scratch = tempfile::tempdir().expect("the temporary folder should be writable");
        let commands = jobs.map(|job| job.command(scratch.path()));
        let can_share = jobs.iter().all(|job| job.can_share_cores());
        let _turn = if can_share { Turn::shared() } else { Turn::alone() };
        thread::scope(|threads| {
            let runs = commands
                .map(|(command, limit)| threads.spawn(move || run_with_time_limit(command, limit)));
            let watched = panic::catch_unwind(AssertUnwindSafe(meanwhile));
            let outcomes = runs.map(|run| run.join().expect("the launcher should start"));
            if let Err(failure) = watched {
                outcomes.iter().for_each(|outcome| eprintln!("{outcome}"));
                panic::resume_unwind(failure);
            }
            outcomes
        })
    }

    fn can_share_cores(&self) -> bool {
        let yields = match self.place {
            // Open MPI has the ranks yield when they outnumber the cores.
            Place::ThisMachine => self.yields || self.ranks > cores(),
            // So does the script.
            Place::TwoHosts(_) => true,
            Place::SoftRoceGuest => false,
        };
        yields && !self.bound && !self.alone
    }

    /// The whole command, and the time that it may take.
    fn command(&self, scratch: &Path) -> (Command, Duration) {
        let btls: Vec<_> =
            ["self", self.btl.name()].into_iter().chain(self.fallback.map(Btl::name)).collect();
        // Launchers that start at once would race to make the folder that they share.
        let scratch = tempfile::tempdir_in(scratch).expect("it was just made").keep();
        let (mut command, time_limit) = self.launcher();
        if let [wrapper, words @ ..] = &self.launcher_wrapper[..] {
            let launcher = mem::replace(&mut command, Command::new(wrapper));
            command.args(words).arg(launcher.get_program()).args(launcher.get_args());
        }
        if self.btl == Btl::Bytelane {
            command.env(component_path().0, self.component_path());
        }
        command
            .env("TMPDIR", scratch)
            .envs(self.environment.iter().cloned())
            .args(["--allow-run-as-root", "--oversubscribe"])
            .args(["--mca", "pml", self.pml, "--mca", "btl", &btls.join(",")])
            .args([
                "--bind-to",
                if self.bound { "core" } else { "none" },
                "-n",
                &self.ranks.to_string(),
            ])
            .args(&self.launcher_args)
            .args(&self.rank_wrapper)
            .arg(&self.program)
            .args(&self.args);
        (command, time_limit)
    }

    fn component_path(&self) -> String {
        let Some(prefix) = &self.open_mpi else { return component_path().1.into() };
        let (ours, _) = component_path().1.split_once(':').expect("the path has two folders");
        format!("{ours}:{}/lib/openmpi", prefix.display())
    }

    /// `mpirun` in the job's place, and the time that the whole command may take.
    fn launcher(&self) -> (Command, Duration) {
        let in_prefix = |prefix: &PathBuf| Command::new(prefix.join("bin/mpirun"));
        let mpirun = || self.open_mpi.as_ref().map_or_else(mpirun, in_prefix);
        let mut on_loopback = mpirun();
        on_loopback.env("PMIX_MCA_ptl_base_if_include", "lo").args([
            "--mca",
            "oob_tcp_if_include",
            "lo",
            "--mca",
            "btl_tcp_if_include",
            "lo",
        ]);
        let limit = self.time_limit;
        match self.place {
            Place::ThisMachine => (on_loopback, limit),
            Place::TwoHosts(hosts) => {
                let mut shell = Command::new("sh");
                shell.args(["-ec", &format!("{}exec \"$@\"", self.prologue), "sh"]);
                (hosts.pinned(self.bound).around(shell.arg(mpirun().get_program())), limit)
            }
            Place::SoftRoceGuest => {
                (guest::around(&on_loopback, limit), limit + guest::PREPARATION)
            }
        }
    }
}
