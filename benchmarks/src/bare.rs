//! `bare.c`, which finds the machine's limits.

use std::path::PathBuf;

use bytelane_tests::{Btl, Job, compile_c, workspace_root};

use crate::contender::{Contender, read_values};
use crate::figure::Figure;
use crate::figure::Metric::{Bandwidth, Latency, Rate};
use crate::rounds::Rounds;
use crate::size::MIB;

/// Each limit's argument, figure and description. As a contender, the first for a figure counts.
const LIMITS: [(&str, Figure, &str); 5] = [
    ("ring-latency", Figure::new(Latency, 8), "a ring of cache lines"),
    ("ring-rate", Figure::new(Rate, 8), "a ring of cache lines"),
    ("memcpy", Figure::new(Bandwidth, MIB), "memcpy between mapped buffers, by one end"),
    ("memcpy-both", Figure::new(Bandwidth, MIB), "the same, half by each end"),
    ("process_vm_readv", Figure::new(Bandwidth, MIB), "process_vm_readv"),
];

pub struct Bare {
    program: PathBuf,
}

impl Bare {
    pub fn new() -> Self {
        Self { program: compile_c(&workspace_root().join("benchmarks/bare.c")) }
    }

    pub fn measure_every_limit(&self) -> Result<Vec<f64>, String> {
        self.run(&LIMITS.map(|(argument, ..)| argument))
    }

    fn run(&self, limits: &[&str]) -> Result<Vec<f64>, String> {
        let outcome = Job::on(Btl::Vader, &self.program).bind_to_cores().args(limits).run();
        read_values(self.name(), &outcome, limits.len())
    }
}

impl Contender for Bare {
    fn name(&self) -> &str {
        "bare"
    }

    fn measure(&self, figures: &[Figure]) -> Result<Vec<f64>, String> {
        let argument = |figure: &Figure| {
            let limit = LIMITS.iter().find(|limit| limit.1 == *figure);
            limit.map(|limit| limit.0).ok_or_else(|| format!("no bare limit gives {figure}"))
        };
        self.run(&figures.iter().map(argument).collect::<Result<Vec<_>, _>>()?)
    }
}

/// Prints what `contender` gave from [`Bare::measure_every_limit`].
pub fn print_limits(rounds: &Rounds, contender: usize) {
    println!("\nbare limit          unit       median  quartiles");
    for (index, (_, figure, description)) in LIMITS.iter().enumerate() {
        let value = rounds.quartiles(contender, index);
        let spread = format!("{:.3}-{:.3}", value.lower, value.upper);
        let unit = figure.metric.unit();
        println!("{figure:19} {unit:6} {:10.3}  {spread:16} {description}", value.median);
    }
}
