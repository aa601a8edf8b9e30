//! `bytelane bench`, which measures the Rust API with no MPI above it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use bytelane_tests::{run_with_time_limit, work_dir, workspace_root};
use serde_json::Value;

use crate::contender::{Contender, TIME_LIMIT_PER_FIGURE};
use crate::figure::Figure;

const BUILD_TIME_LIMIT: Duration = Duration::from_secs(600);

/// Builds the command from the current source, and returns the executable.
pub fn install() -> Result<PathBuf, String> {
    let prefix = work_dir().join("prefix");
    let mut install = Command::new(workspace_root().join("scripts/install"));
    install.arg(&prefix);
    let outcome = run_with_time_limit(install, BUILD_TIME_LIMIT);
    if outcome.succeeded() { Ok(prefix.join("bin/bytelane")) } else { Err(outcome.to_string()) }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Traffic {
    BetweenProcesses,
    BetweenThreads,
    /// Between processes; a bandwidth.
    Puts,
}

pub struct Native<'a> {
    pub program: &'a Path,
    pub traffic: Traffic,
}

impl Native<'_> {
    /// The mean rather than the median, since that is what the peers report.
    fn mean(&self, figure: Figure) -> Result<f64, String> {
        let benchmark = if self.traffic == Traffic::Puts { "put" } else { figure.metric.name() };
        let mut command = Command::new(self.program);
        command
            .args(["bench", benchmark, "--json", "--time", "100ms"])
            .args(["--size", &figure.size.0.to_string()])
            .args((self.traffic == Traffic::BetweenThreads).then_some("--one-process"));
        let outcome = run_with_time_limit(command, TIME_LIMIT_PER_FIGURE);
        let document: Value = serde_json::from_str(&outcome.stdout).unwrap_or_default();
        let mean = document["results"][0]["mean"].as_f64().filter(|_| outcome.succeeded());
        mean.ok_or_else(|| format!("bytelane bench failed:\n{outcome}"))
    }
}

impl Contender for Native<'_> {
    fn name(&self) -> &str {
        match self.traffic {
            Traffic::BetweenProcesses => "processes",
            Traffic::BetweenThreads => "threads",
            Traffic::Puts => "put",
        }
    }

    fn measure(&self, figures: &[Figure]) -> Result<Vec<f64>, String> {
        figures.iter().map(|&figure| self.mean(figure)).collect()
    }
}
