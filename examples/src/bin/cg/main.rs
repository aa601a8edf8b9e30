//! Solves Poisson's equation on a grid whose rows are spread over the ranks.
//!
//! `mpirun -n 4 target/debug/cg`

mod grid;
mod solver;

use anyhow::{Result, ensure};
use bytelane::comm::Max;

const ROWS_PER_RANK: usize = 32;

fn main() -> Result<()> {
    bytelane::run(|world| {
        let strip = |rank: u32| grid::generate(rank, ROWS_PER_RANK);
        let (rank, nothing) = (world.rank(), [0.0; grid::COLUMNS]);
        // The right side is made from a known solution, with no message.
        let before = rank.checked_sub(1).map_or(nothing, |rank| strip(rank)[ROWS_PER_RANK - 1]);
        let after = if rank + 1 < world.size() { strip(rank + 1)[0] } else { nothing };
        let mut errors = solver::solve(world, &grid::laplacian(&before, &strip(rank), &after))?;

        grid::combine(-1.0, &strip(rank), 1.0, &mut errors);
        let worst = errors.as_flattened().iter().map(|error| error.abs()).fold(0.0, f64::max);
        let worst = world.all_reduce(worst, Max)?;
        ensure!(worst < 1e-8, "the solution is off by {worst}");
        println!("rank {rank} has the solution, to within {worst:.0e}");
        Ok(())
    })
}
