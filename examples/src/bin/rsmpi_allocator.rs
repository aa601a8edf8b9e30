//! An ordinary rsmpi program but for one line, which lets the Open MPI component move its `Vec`s by
//! `memcpy`.

use anyhow::{Context, Result, ensure};
use mpi::point_to_point::send_receive_into;
use mpi::traits::*;

#[global_allocator]
static ALLOCATOR: bytelane::Allocator = bytelane::Allocator;

const LEN: usize = 1 << 20;

fn main() -> Result<()> {
    let universe = mpi::initialize().context("MPI has been initialised already")?;
    let world = universe.world();
    let (rank, size) = (world.rank(), world.size());
    let [next, previous] = [1, size - 1].map(|step| world.process_at_rank((rank + step) % size));

    let (outgoing, mut incoming) = (vec![rank; LEN], vec![-1; LEN]);
    send_receive_into(&outgoing[..], &next, &mut incoming[..], &previous);
    ensure!(incoming == vec![previous.rank(); LEN], "the numbers arrived changed");
    println!("rank {rank} got {LEN} numbers from rank {}", previous.rank());
    Ok(())
}
