//! Heat spreads over a plate, of which every thread of every rank computes a strip.
//!
//! `BYTELANE_DEVICES=4 mpirun -n 2 target/debug/halo`
//!
//! Without the variable, a rank runs a thread for each core of its share.

mod solver;
mod strip;

use bytelane::Job;

fn main() -> anyhow::Result<()> {
    let job = Job::builder().threads().join()?;
    solver::solve_and_check(&job)?;
    Ok(job.leave()?)
}
