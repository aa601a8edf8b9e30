//! Jobs that span the two throwaway hosts of `scripts/with-two-hosts`.

use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use crate::build::workspace_root;
use crate::process::{Outcome, run_with_time_limit};
use crate::skip::skip;

/// Whether this machine can make the hosts.
static TRIAL: LazyLock<Outcome> = LazyLock::new(|| {
    let hosts = TwoHosts { count: 2, links: 1, pinned: false };
    run_with_time_limit(hosts.around(&Command::new("true")), Duration::from_secs(30))
});

/// `hosta` and `hostb`, made afresh for each job. The first half of the ranks, rounded up, run on
/// `hosta`. The link `eth1` joins them, and each has the decoys `docker0` and `eno1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TwoHosts {
    count: usize,
    links: usize,
    pinned: bool,
}

impl TwoHosts {
    /// The hosts' names.
    pub const NAMES: [&str; 2] = ["hosta", "hostb"];

    /// The hosts, or why this machine cannot make them.
    pub fn new() -> Result<Self, String> {
        if TRIAL.succeeded() {
            Ok(Self { count: 2, links: 1, pinned: false })
        } else {
            Err(TRIAL.stderr.trim().to_owned())
        }
    }

    /// The hosts, or `None` after skipping the test.
    #[track_caller]
    pub fn or_skip() -> Option<Self> {
        Self::new().map_err(|reason| skip(&reason)).ok()
    }

    /// Adds the link `eth2`.
    pub fn with_second_link(self) -> Self {
        Self { links: 2, ..self }
    }

    /// Adds hosts until there are `count`, all on one bridge. The ranks are divided evenly.
    pub fn extended_to(self, count: usize) -> Self {
        Self { count, ..self }
    }

    /// Gives each of two ranks a core of its own.
    pub(crate) fn pinned(self, pinned: bool) -> Self {
        Self { pinned, ..self }
    }

    /// A command that runs the program and arguments of `launcher` on `hosta`.
    pub fn around(self, launcher: &Command) -> Command {
        let mut command = Command::new(workspace_root().join("scripts/with-two-hosts"));
        command
            .args(["--count", "--links", &self.links.to_string()])
            .args(["--hosts", &self.count.to_string()])
            .args(self.pinned.then_some("--pin"))
            .arg(launcher.get_program())
            .args(launcher.get_args());
        command
    }
}

impl Outcome {
    /// How much a job on [`TwoHosts`] made `host` send on `interface`, with every header.
    #[track_caller]
    pub fn bytes_sent(&self, host: &str, interface: &str) -> u64 {
        let (start, end) = (format!("{host} sent "), format!(" bytes on {interface}"));
        let mut lines = self.stderr.lines();
        let count = lines.find_map(|line| line.strip_prefix(&start)?.strip_suffix(&end));
        count
            .and_then(|count| count.parse().ok())
            .unwrap_or_else(|| panic!("no line like `{start}N{end}` in {self}"))
    }
}
