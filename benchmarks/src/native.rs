//! `bytelane bench`, which measures the Rust API with no MPI above it.

use std::path::Path;
use std::process::Command;

use bytelane_tests::{TwoHosts, run_with_time_limit};
use serde_json::Value;

use crate::contender::{Contender, TIME_LIMIT_PER_FIGURE, on_both};
use crate::figure::Figure;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Traffic {
    BetweenProcesses,
    BetweenThreads,
    BetweenHosts(TwoHosts),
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
        let outcome = match self.traffic {
            Traffic::BetweenHosts(hosts) => {
                on_both(hosts, self.program).args(command.get_args()).run()
            }
            _ => run_with_time_limit(command, TIME_LIMIT_PER_FIGURE),
        };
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
            Traffic::BetweenHosts(_) => "native",
            Traffic::Puts => "put",
        }
    }

    fn measure(&self, figures: &[Figure]) -> Result<Vec<f64>, String> {
        figures.iter().map(|&figure| self.mean(figure)).collect()
    }
}
