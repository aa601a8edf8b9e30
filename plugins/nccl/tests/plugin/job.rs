//! Runs the calling test again as each rank of a job. There is no launcher: ranks meet in a folder.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::time::Duration;
use std::{env, fs, thread};

use bytelane_tests::{Outcome, TwoHosts, run_with_time_limit, workspace_root};

use crate::abi::until;

const TIME_LIMIT: Duration = Duration::from_secs(120);

/// A test may run several jobs, which differ in this.
const CASE: &str = "TEST_CASE";

/// The first rank to fail ends the job.
const LAUNCH: &str = r#"
for rank in $(seq 0 $((TEST_RANKS - 1))); do
    place=(sh -c)
    [[ -z ${TWO_HOSTS_INSIDE-} || $rank == 0 ]] || place=(on hostb)
    TEST_RANK=$rank "${place[@]}" 'exec "$TEST_PROGRAM" --exact "$TEST_NAME" --nocapture' ||
        kill $$ &
done
wait
"#;

#[must_use = "a job does nothing until it is run"]
pub struct Job {
    ranks: usize,
    variables: Vec<(String, String)>,
}

impl Job {
    pub fn of(ranks: usize) -> Self {
        Self { ranks, variables: Vec::new() }
    }

    pub fn env(mut self, name: &str, value: impl AsRef<Path>) -> Self {
        self.variables.push((name.into(), value.as_ref().to_str().unwrap().into()));
        self
    }

    /// The ranks have only loopback. In a rank, this runs `body` and exits if the job is its own,
    /// and otherwise does nothing.
    #[track_caller]
    pub fn run(self, body: impl FnOnce(&Rank)) -> Option<Outcome> {
        let mut bash = Command::new("bash");
        bash.env("BYTELANE_INTERFACES", "lo");
        self.launch(bash, body)
    }

    /// Rank 0 is on one host and the rest on another, with two links between.
    #[track_caller]
    pub fn run_on_two_hosts(self, body: impl FnOnce(&Rank)) -> Option<Outcome> {
        if env::var_os(CASE).is_none() {
            TwoHosts::or_skip()?;
        }
        let mut hosts = Command::new(workspace_root().join("scripts/with-two-hosts"));
        hosts.args(["--count", "--links", "2", "bash"]).env_remove("BYTELANE_INTERFACES");
        self.launch(hosts, body)
    }

    #[track_caller]
    fn launch(self, mut bash: Command, body: impl FnOnce(&Rank)) -> Option<Outcome> {
        thread_local!(static CASES: Cell<u32> = const { Cell::new(0) });
        let case = CASES.replace(CASES.get() + 1).to_string();
        if let Ok(own) = env::var(CASE) {
            if own == case {
                body(&Rank::from_env(self.ranks));
                process::exit(0);
            }
            return None;
        }
        let folder = tempfile::tempdir().unwrap();
        for (name, _) in env::vars().filter(|(name, _)| name.starts_with("NCCL_")) {
            bash.env_remove(name);
        }
        bash.args(["-c", LAUNCH])
            .env(CASE, case)
            .env("TEST_RANKS", self.ranks.to_string())
            .env("TEST_FOLDER", folder.path())
            .env("TEST_PROGRAM", env::current_exe().unwrap())
            .env("TEST_NAME", thread::current().name().unwrap())
            .envs(self.variables);
        let outcome = run_with_time_limit(bash, TIME_LIMIT);
        outcome.assert_success();
        Some(outcome)
    }
}

pub struct Rank {
    pub index: usize,
    pub count: usize,
    folder: PathBuf,
}

impl Rank {
    fn from_env(count: usize) -> Self {
        let index = env::var("TEST_RANK").unwrap().parse().unwrap();
        Self { index, count, folder: env::var("TEST_FOLDER").unwrap().into() }
    }

    pub fn publish(&self, name: &str, bytes: &[u8]) {
        let draft = self.folder.join(format!("{name}.{}.draft", self.index));
        fs::write(&draft, bytes).unwrap();
        fs::rename(&draft, draft.with_extension("")).unwrap();
    }

    /// Waits for what `rank` has published, without calling the plugin.
    pub fn fetch(&self, name: &str, rank: usize) -> Vec<u8> {
        let path = self.folder.join(format!("{name}.{rank}"));
        until(|| fs::read(&path).inspect_err(|_| thread::sleep(Duration::from_millis(1))).ok())
    }

    pub fn barrier(&self, name: &str) {
        self.publish(name, &[]);
        (0..self.count).for_each(|rank| _ = self.fetch(name, rank));
    }
}
