//! The halo example, with its rows carried by Unix sockets. Only the joining differs.
//!
//! `BYTELANE_REPORT=1 mpirun -n 2 target/debug/unix_halo`

#[path = "../../../src/bin/halo/solver.rs"]
mod solver;
#[path = "../../../src/bin/halo/strip.rs"]
mod strip;

use std::sync::Arc;

use bytelane::Job;
use bytelane_unix_driver::UnixSockets;

fn main() -> anyhow::Result<()> {
    let job = Job::builder().threads().driver(Arc::new(UnixSockets::new()?)).join()?;
    solver::solve_and_check(&job)?;
    Ok(job.leave()?)
}
