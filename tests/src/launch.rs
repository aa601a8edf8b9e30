//! Starts a program, or the calling test again, as the ranks of a job under any launcher.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::time::Duration;
use std::{env, fs, thread};

use antidote::Mutex;

use crate::hosts::TwoHosts;
use crate::process::{Outcome, run_with_time_limit};
use crate::rerun::{test_name, this_test_again};
use crate::skip::find_or_skip;
use crate::tools::mpirun;
use crate::turn::Turn;

const TIME_LIMIT: Duration = Duration::from_secs(40);
/// Set only in a rank. It tells which of its test's jobs the rank belongs to, counted from 1.
const JOB_NUMBER: &str = "TEST_JOB_NUMBER";
const STARTS: &str = "rank starts";
const ANSWER: &str = "rank answers: ";

/// Takes `-n RANKS COMMAND...`. The first rank to fail ends the job.
const SHELL_LAUNCHER: &str = r#"
for ((rank = 0; rank < $2; rank++)); do
    place=(sh -c) command=("${@:3}")
    [[ -z ${TWO_HOSTS_INSIDE-} || $rank == 0 ]] || place=(on hostb)
    TEST_RANK=$rank "${place[@]}" "exec ${command[*]@Q}" || kill $$ &
done
wait
"#;

/// Keeps Open MPI, as a launcher and as a library, to this machine and to its own transports.
/// The two hosts replace the interfaces with their own.
const OPEN_MPI_SETTINGS: [(&str, &str); 9] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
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
    /// A loop in a shell, which gives the ranks no way to meet but [`Rank`]'s.
    Shell,
    /// The same across [`TwoHosts`] with two links. Only rank 0 is on the first host.
    ShellOnTwoHosts,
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
    /// Any launcher that takes `-n`, with its options, separated by spaces.
    Other(&'static str),
}

impl Launcher {
    fn wait_for_turn(self) -> Option<Turn> {
        match self {
            // The tests for a real GPU use the first two, far from the folder that has the lock.
            Self::Direct | Self::Shell | Self::ShellOnTwoHosts | Self::Other(_) => None,
            // Slurm would queue a second job, on that job's time.
            Self::SrunPmix | Self::SrunPmi2 => Some(Turn::alone()),
            _ => Some(Turn::shared()),
        }
    }

    /// A command that runs its further arguments, or `None` after skipping the test.
    fn command(self, ranks: usize) -> Option<Command> {
        let open_mpi = |binding| {
            let mut command = mpirun();
            command.args(["--oversubscribe", "--bind-to", binding]);
            command
        };
        let optional = |program, package, options: &[&str]| {
            let mut command = Command::new(find_or_skip(program, package)?);
            command.args(options);
            Some(command)
        };
        let srun = |protocol| optional("srun", "slurm-wlm", &[protocol, "--kill-on-bad-exit"]);
        let mut shell = Command::new("bash");
        shell.args(["-c", SHELL_LAUNCHER, "bash"]);
        let mut command = match self {
            Self::Direct => {
                assert_eq!(ranks, 1, "several ranks need a launcher");
                return Some(Command::new("env"));
            }
            Self::Shell => shell,
            Self::ShellOnTwoHosts => TwoHosts::or_skip()?.with_second_link().around(&shell),
            Self::Mpirun => open_mpi("none"),
            Self::MpirunBound => open_mpi("core:overload-allowed"),
            Self::MpirunOnTwoHosts => TwoHosts::or_skip()?.around(&open_mpi("none")),
            Self::Hydra => {
                optional("mpiexec.hydra", "mpich", &["-iface", "lo", "-hosts", "localhost"])?
            }
            Self::SrunPmix => srun("--mpi=pmix")?,
            Self::SrunPmi2 => srun("--mpi=pmi2")?,
            Self::Other(line) => {
                let words = Vec::from_iter(line.split_whitespace());
                optional(words[0], "its launcher", &words[1..])?
            }
        };
        command.args(["-n", &ranks.to_string()]);
        Some(command)
    }
}

/// A job whose ranks join it by themselves. For MPI programs, see [`Job`](crate::Job).
#[derive(Clone, Debug)]
#[must_use = "a job does nothing until it is run"]
pub struct Launch {
    launcher: Launcher,
    ranks: usize,
    /// Shell commands that each rank runs before it becomes the program.
    prologue: String,
    /// Shell commands that start the launcher.
    script: String,
    time_limit: Duration,
}

impl Launch {
    /// A job of `ranks` ranks, which may exceed the number of cores, with 40 seconds to finish.
    pub fn new(launcher: Launcher, ranks: usize) -> Self {
        let script = r#"exec "$@""#.into();
        Self { launcher, ranks, prologue: String::new(), script, time_limit: TIME_LIMIT }
    }

    /// Sets the time after which the job is killed. Waiting for other jobs does not count.
    pub fn time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// Has a shell script start the launcher, whose command line is `"$@"`.
    pub fn within(self, script: &str) -> Self {
        Self { script: script.into(), ..self }
    }

    /// Sets an environment variable for every rank.
    pub fn env(mut self, name: &str, value: impl AsRef<Path>) -> Self {
        let value = value.as_ref().to_str().expect("it should be UTF-8").replace('\'', r"'\''");
        self.prologue += &format!("export {name}='{value}'; ");
        self
    }

    /// Sets several environment variables for every rank.
    pub fn envs<'a>(self, all: impl IntoIterator<Item = (&'a str, impl AsRef<Path>)>) -> Self {
        all.into_iter().fold(self, |launch, (name, value)| launch.env(name, value))
    }

    /// Keeps an environment variable from every rank.
    pub fn without_env(mut self, name: &str) -> Self {
        self.prologue += &format!("unset {name}; ");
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
        self.prologue += &format!("[ \"$TEST_RANK\" = {rank} ] && {command}; ");
        self
    }

    /// Runs `program` under the time limit. `None` means that the test was skipped.
    pub fn run(&self, program: impl AsRef<Path>) -> Option<Outcome> {
        self.run_command(&Command::new(program.as_ref()))
    }

    /// Runs the calling test again as each rank, where this call runs `body` and exits. Returns how
    /// the job ended, or `None` if the test was skipped.
    ///
    /// A test may run several jobs. In a rank of a later one, this call returns `None` and does
    /// nothing, and the test must then go on to its next job.
    pub fn try_each_rank(self, body: impl FnOnce(&Rank)) -> Option<Outcome> {
        static JOBS: Mutex<BTreeMap<String, u32>> = Mutex::new(BTreeMap::new());
        let number = *JOBS.lock().entry(test_name()).and_modify(|jobs| *jobs += 1).or_insert(1);
        let Ok(own) = env::var(JOB_NUMBER) else {
            return self.env(JOB_NUMBER, number.to_string()).run_command(&this_test_again());
        };
        let own: u32 = own.parse().unwrap();
        assert!(number <= own, "a rank cannot launch a job");
        if number < own {
            return None;
        }
        print_line(STARTS);
        let index = env::var("TEST_RANK").unwrap().parse().unwrap();
        body(&Rank { index, count: self.ranks, folder: env::var("TEST_FOLDER").unwrap().into() });
        process::exit(0)
    }

    /// Like [`try_each_rank`](Self::try_each_rank), and every rank must reach `body` and succeed.
    #[track_caller]
    pub fn each_rank(self, body: impl FnOnce(&Rank)) -> Option<Outcome> {
        let ranks = self.ranks;
        let outcome = self.try_each_rank(body)?;
        let started = outcome.assert_success().stdout.matches(STARTS).count();
        assert_eq!(started, ranks, "some ranks never reached their job's call: {outcome}");
        Some(outcome)
    }

    /// Like [`each_rank`](Self::each_rank), and returns the ranks' answers, sorted.
    #[track_caller]
    pub fn answers(self, body: impl FnOnce() -> String) -> Option<Vec<String>> {
        let ranks = self.ranks;
        let outcome = self.each_rank(|_| print_line(&format!("{ANSWER}{}", body())))?;
        let lines = outcome.stdout.lines().filter_map(|line| line.split_once(ANSWER));
        let mut answers = Vec::from_iter(lines.map(|(_, answer)| answer.to_owned()));
        assert_eq!(answers.len(), ranks, "some ranks never answered: {outcome}");
        answers.sort();
        Some(answers)
    }

    fn run_command(&self, program: &Command) -> Option<Outcome> {
        const FIND_RANK: &str =
            "export TEST_RANK=${PMIX_RANK:-${PMI_RANK:-${PMI_ID:-${TEST_RANK:-0}}}}";
        // Launchers would race to make a shared folder, and a killed one leaves its files.
        let scratch = tempfile::tempdir().expect("the temporary folder should be writable");
        let launcher = self.launcher.command(self.ranks)?;
        let mut command = Command::new("sh");
        command
            .envs(["TMPDIR", "TEST_FOLDER"].map(|name| (name, scratch.path())))
            .envs(OPEN_MPI_SETTINGS)
            .args(["-c", &self.script, "sh"])
            .arg(launcher.get_program())
            .args(launcher.get_args())
            .args(["sh", "-c", &format!("{FIND_RANK}; {}exec \"$@\"", self.prologue), "sh"])
            .arg(program.get_program())
            .args(program.get_args());

        let _turn = self.launcher.wait_for_turn();
        Some(run_with_time_limit(command, self.time_limit))
    }
}

/// In one write, so that ranks' lines do not mix.
fn print_line(line: &str) {
    let line = format!("\n{line}\n");
    io::stdout().write_all(line.as_bytes()).expect("the launcher should take output");
}

/// What a rank knows of its job without the code under test.
pub struct Rank {
    /// Its number.
    pub index: usize,
    /// The number of ranks.
    pub count: usize,
    /// A folder that the ranks share. A script knows it as `$TEST_FOLDER`.
    pub folder: PathBuf,
}

impl Rank {
    /// Leaves `bytes` in the folder, for any rank to [`fetch`](Self::fetch).
    pub fn publish(&self, name: &str, bytes: &[u8]) {
        let draft = self.folder.join(format!("{name}.{}.draft", self.index));
        fs::write(&draft, bytes).unwrap();
        fs::rename(&draft, draft.with_extension("")).unwrap();
    }

    /// Waits for what `rank` has published.
    pub fn fetch(&self, name: &str, rank: usize) -> Vec<u8> {
        loop {
            match fs::read(self.folder.join(format!("{name}.{rank}"))) {
                Ok(bytes) => return bytes,
                Err(_) => thread::sleep(Duration::from_millis(1)),
            }
        }
    }

    /// Waits until every rank has called this with `name`.
    pub fn barrier(&self, name: &str) {
        self.publish(name, &[]);
        (0..self.count).for_each(|rank| _ = self.fetch(name, rank));
    }
}
