//! Who is measured.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bytelane_tests::{
    Btl, Cma, Job, Outcome, TwoHosts, cargo, compile_c, work_dir, workspace_root,
};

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

/// One of this package's, optimised.
pub fn build_example(name: &str) -> Result<PathBuf, String> {
    let status = cargo()
        .args(["build", "--quiet", "--release", "--package", "bytelane-benchmarks"])
        .args(["--example", name])
        .status()
        .map_err(|error| format!("cannot start cargo: {error}"))?;
    let program = work_dir().with_file_name("release/examples").join(name);
    status.success().then_some(program).ok_or_else(|| format!("{name} did not build"))
}

/// What both contenders run under.
#[derive(clap::Args, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Conditions {
    /// The sender writes each payload, and the receiver reads it
    #[arg(long)]
    pub touch: bool,
    /// Initialise MPI with MPI_THREAD_MULTIPLE
    #[arg(long)]
    pub threads: bool,
    /// Turn single copy (CMA) off for both contenders
    #[arg(long)]
    pub no_cma: bool,
    /// Crowd so many ranks onto two cores, for collectives [default: 2, with a core each]
    #[arg(long, value_parser = clap::value_parser!(u16).range(2..=512))]
    pub ranks: Option<u16>,
    /// How long to measure each figure; warming up nearly doubles it [default: 40ms, or 15ms with
    /// --peers]
    #[arg(long, value_parser = parse_time)]
    pub time: Option<Duration>,
    /// The peers run under rsmpi.
    #[arg(skip)]
    pub is_rsmpi: bool,
}

fn parse_time(text: &str) -> Result<Duration, String> {
    let accepted = Duration::from_millis(1)..=Duration::from_secs(5);
    let time = humantime::parse_duration(&text.to_lowercase()).ok();
    time.filter(|time| accepted.contains(time)).ok_or_else(|| "give a time from 1ms to 5s".into())
}

impl Conditions {
    pub fn ranks(self) -> usize {
        self.ranks.unwrap_or(2).into()
    }

    pub fn is_crowded(self) -> bool {
        self.ranks() > 2
    }

    /// What asks `mpi_bench.c` for `figures`.
    pub fn arguments(self, figures: &[Figure]) -> Vec<String> {
        let switches = [self.touch.then_some("--touch"), self.threads.then_some("--threads")];
        let time = self.time.map(|time| ["--time".into(), time.as_secs_f64().to_string()]);
        let figure = |figure: &Figure| format!("{}:{}", figure.metric.name(), figure.size.0);
        let options = switches.into_iter().flatten().map(String::from);
        options.chain(time.into_iter().flatten()).chain(figures.iter().map(figure)).collect()
    }
}

/// Reads `count` lines of `METRIC BYTES VALUE UNIT`.
pub fn read_values(name: &str, outcome: &Outcome, count: usize) -> Result<Vec<f64>, String> {
    let lines = outcome.stdout.lines();
    let values: Vec<f64> = lines.filter_map(|line| line.split(' ').nth(2)?.parse().ok()).collect();
    if outcome.succeeded() && values.len() == count {
        Ok(values)
    } else {
        Err(format!("the run on {name} failed:\n{outcome}"))
    }
}

/// `mpi_bench.c` on one BTL of Open MPI.
#[derive(Clone)]
pub struct OpenMpi {
    btl: Btl,
    conditions: Conditions,
    hosts: Option<TwoHosts>,
    program: PathBuf,
    api: Option<&'static str>,
    is_profiled: bool,
}

impl OpenMpi {
    pub fn new(btl: Btl, conditions: Conditions) -> Self {
        let program = compile_c(&workspace_root().join("benchmarks/mpi_bench.c"));
        Self { btl, conditions, hosts: None, program, api: None, is_profiled: false }
    }

    /// Puts one rank on each host, if there are any.
    pub fn across(self, hosts: Option<TwoHosts>) -> Self {
        Self { hosts, ..self }
    }

    /// Replaces `mpi_bench.c` with a program that has the same arguments and output.
    pub fn running(self, program: PathBuf) -> Self {
        Self { program, ..self }
    }

    /// Has a program that can do without MPI use this of bytelane's APIs.
    pub fn on_api(self, api: &'static str) -> Self {
        Self { api: Some(api), ..self }
    }

    pub fn profiled(self) -> Self {
        Self { is_profiled: true, ..self }
    }

    /// Any MPI program.
    pub fn job(&self, program: &Path) -> Job {
        let job = Job::on(self.btl, program).ranks(self.conditions.ranks());
        let folder = work_dir().join("profiles").display().to_string();
        let job = if self.is_profiled { job.env("BYTELANE_PROFILE", &folder) } else { job };
        let job =
            if self.conditions.is_crowded() { job.yielding().alone() } else { job.bind_to_cores() };
        let job = self.hosts.into_iter().fold(job, Job::across);
        if self.conditions.no_cma { job.cma(Cma::SwitchedOff) } else { job }
    }
}

impl Contender for OpenMpi {
    fn name(&self) -> &str {
        if self.is_profiled { "profiled" } else { self.api.unwrap_or(self.btl.name()) }
    }

    fn measure(&self, figures: &[Figure]) -> Result<Vec<f64>, String> {
        let job = self.job(&self.program).args(self.conditions.arguments(figures));
        let job = job.args(self.api.map(|api| format!("--api={api}")));
        let outcome = job.time_limit(TIME_LIMIT_PER_FIGURE * figures.len() as u32).run();
        read_values(self.name(), &outcome, figures.len())
    }
}
