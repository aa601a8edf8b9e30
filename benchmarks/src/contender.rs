//! Who is measured.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bytelane_tests::{Btl, Cma, Job, TwoHosts, compile_c, workspace_root};

use crate::figure::Figure;

pub const TIME_LIMIT_PER_FIGURE: Duration = Duration::from_secs(30);

/// Anything that can produce figures.
pub trait Contender {
    fn name(&self) -> &str;

    /// Makes one short run, and returns a value for each figure, in its metric's unit.
    fn measure(&self, figures: &[Figure]) -> Result<Vec<f64>, String>;
}

/// A rank of `program` on each host, with a core each. It brings its own transport.
pub fn on_both(hosts: TwoHosts, program: &Path) -> Job {
    Job::on(Btl::Tcp, program).across(hosts).bind_to_cores().time_limit(TIME_LIMIT_PER_FIGURE)
}

/// What both contenders run under.
#[derive(clap::Args, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Conditions {
    /// The sender writes each payload, and the receiver reads it
    #[arg(long)]
    touch: bool,
    /// Initialise MPI with MPI_THREAD_MULTIPLE
    #[arg(long)]
    threads: bool,
    /// Turn single copy (CMA) off for both contenders
    #[arg(long)]
    no_cma: bool,
}

/// `mpi_bench.c` on one BTL of Open MPI.
pub struct OpenMpi {
    btl: Btl,
    conditions: Conditions,
    hosts: Option<TwoHosts>,
    program: PathBuf,
}

impl OpenMpi {
    pub fn new(btl: Btl, conditions: Conditions) -> Self {
        let program = compile_c(&workspace_root().join("benchmarks/mpi_bench.c"));
        Self { btl, conditions, hosts: None, program }
    }

    /// Puts one rank on each host, if there are any.
    pub fn across(self, hosts: Option<TwoHosts>) -> Self {
        Self { hosts, ..self }
    }

    fn job(&self, figures: &[Figure]) -> Job {
        let argument = |figure: &Figure| format!("{}:{}", figure.metric.name(), figure.size.0);
        let job = Job::on(self.btl, &self.program)
            .bind_to_cores()
            .time_limit(TIME_LIMIT_PER_FIGURE * figures.len() as u32)
            .args(self.conditions.touch.then_some("--touch"))
            .args(self.conditions.threads.then_some("--threads"))
            .args(figures.iter().map(argument));
        let job = self.hosts.into_iter().fold(job, Job::across);
        if self.conditions.no_cma { job.cma(Cma::SwitchedOff) } else { job }
    }
}

impl Contender for OpenMpi {
    fn name(&self) -> &str {
        self.btl.name()
    }

    fn measure(&self, figures: &[Figure]) -> Result<Vec<f64>, String> {
        let outcome = self.job(figures).run();
        let values: Vec<f64> = outcome
            .stdout
            .lines()
            .filter_map(|line| line.split(' ').nth(2)?.parse().ok())
            .collect();
        if outcome.succeeded() && values.len() == figures.len() {
            Ok(values)
        } else {
            Err(format!("the run on {} failed:\n{outcome}", self.name()))
        }
    }
}
