//! `bytelane bench`.
//!
//! A *lane* is two devices that talk to each other, each driven by a thread. Its *leader* keeps the
//! time and tells the *follower* how much to do.

mod benchmark;
mod collectives;
mod cores;
mod lane;
mod memory;
mod mpirun;
mod options;
mod output;
mod payload;
mod row;
mod sampling;
mod sizes;
mod sweep;
mod workload;

use std::io::{self, Write};

use anyhow::{Result, bail, ensure};
use bytelane::{Job, Settings, modex};

pub use options::Options;
use options::Plan;
use output::Output;
use row::Row;
use sweep::Layout;

pub fn run(options: Options) -> Result<()> {
    let plan = Plan::new(options, &Settings::from_env()?)?;
    plan.options.memory.start()?;
    match (modex::detected_kind()? != crate::NO_LAUNCHER, plan.options.one_process) {
        (true, true) => bail!("--one-process needs no launcher; start bytelane directly"),
        (true, false) if plan.options.benchmark.is_collective() => run_collective(&plan),
        (true, false) => run_as_rank(plan),
        (false, true) => run_in_one_process(plan),
        (false, false) => launch_ranks(&plan),
    }
}

fn run_in_one_process(plan: Plan) -> Result<()> {
    let devices = 2 * plan.options.threads;
    cores::warn_if_fewer_than(devices.into())?;
    let job = Job::builder().devices(devices).join()?;
    let mut output = Output::start(&plan, 2)?;
    sweep::run(job, &plan, Layout::OneProcess, |row| output.add(row))?;
    output.finish()
}

fn launch_ranks(plan: &Plan) -> Result<()> {
    ensure!(
        !plan.options.relay,
        "the launcher started this process outside any job; set MPIRUN to Open MPI's mpirun"
    );
    let Options { ranks, pairs, threads, .. } = plan.options;
    let ranks = ranks.map_or(2 * u32::from(pairs.unwrap_or(1)), u32::from);
    let command = mpirun::command(ranks, threads)?;
    let mut output = Output::start(plan, ranks)?;
    mpirun::relay_rows(command, |row| output.add(row))?;
    output.finish()
}

fn run_as_rank(plan: Plan) -> Result<()> {
    let job = Job::builder().devices(plan.options.threads).join()?;
    let (ranks, pairs) = (job.size(), job.size() / 2);
    ensure!(ranks.is_multiple_of(2), "ranks work in pairs; start an even number, not {ranks}");
    if let Some(wanted) = plan.options.pairs.map(u32::from) {
        ensure!(
            wanted == pairs,
            "--pairs {wanted} needs {} ranks, but the job has {ranks}; leave --pairs out",
            2 * wanted
        );
    }
    with_output(&plan, (job.rank(), ranks), |on_row| sweep::run(job, &plan, Layout::Ranks, on_row))
}

fn run_collective(plan: &Plan) -> Result<()> {
    bytelane::run(|world| {
        let (rank, ranks) = (world.rank(), world.size());
        ensure!(
            plan.options.ranks.is_none_or(|wanted| u32::from(wanted) == ranks),
            "the job has {ranks} ranks; leave --ranks out"
        );
        with_output(plan, (rank, ranks), |on_row| collectives::run(world, plan, on_row))
    })
}

/// Only rank 0 gets any rows.
fn with_output(
    plan: &Plan,
    (rank, ranks): (u32, u32),
    measure: impl FnOnce(&mut dyn FnMut(Row) -> Result<()>) -> Result<()>,
) -> Result<()> {
    if rank != 0 || plan.options.relay {
        return measure(&mut |row| Ok(writeln!(io::stdout(), "{}", serde_json::to_string(&row)?)?));
    }
    let mut output = Output::start(plan, ranks)?;
    measure(&mut |row| output.add(row))?;
    output.finish()
}
