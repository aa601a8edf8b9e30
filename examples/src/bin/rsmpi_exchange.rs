//! An rsmpi program that moves its hot exchange onto bytelane, and leaves the rest to MPI.
//!
//! `mpirun -n 4 target/debug/rsmpi_exchange`

use anyhow::{Context, Result, ensure};
use bytelane::{Job, Tag};
use mpi::collective::SystemOperation;
use mpi::point_to_point::send_receive_into;
use mpi::topology::{Color, SimpleCommunicator};
use mpi::traits::{Communicator, CommunicatorCollectives};
use zerocopy::IntoBytes;

const BLOCK: Tag = Tag::new(1);
const BLOCK_LEN: u64 = 10_000;
const STEPS: usize = 20;

fn main() -> Result<()> {
    let universe = mpi::initialize().context("MPI is initialised already")?;
    let world = universe.world();
    compare_exchanges("the world", &world)?;

    // Any communicator can be a job. These two run side by side.
    let parity = world.rank() % 2;
    let half = world.split_by_color(Color::with_value(parity)).context("the split failed")?;
    compare_exchanges(if parity == 0 { "the even ranks" } else { "the odd ranks" }, &half)
}

fn compare_exchanges(name: &str, ranks: &SimpleCommunicator) -> Result<()> {
    let (rank, size) = (ranks.rank(), ranks.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);

    // Before: MPI passes each block to the next rank.
    let by_mpi = simulate(ranks, |outgoing, incoming| {
        let (to, from) = (ranks.process_at_rank(next), ranks.process_at_rank(previous));
        send_receive_into(outgoing, &to, incoming, &from);
        Ok(())
    })?;

    // After: bytelane does, and the ranks keep their numbers.
    let job = Job::join_mpi(ranks)?;
    let mut device = job.device(0)?;
    let by_bytelane = simulate(ranks, |outgoing, incoming| {
        // All may send first, since a waiting sender sets incoming messages aside.
        device.send(next as u32, BLOCK, outgoing.as_bytes())?;
        device.recv_into(incoming.as_mut_bytes())?;
        Ok(())
    })?;
    device.close()?;
    job.leave()?;

    ensure!(by_bytelane == by_mpi, "rank {rank} of {name} got another result than with MPI");
    println!("rank {rank} of {name} got the same result as with MPI");
    Ok(())
}

/// Stands for your program: an exchange with neighbours and an MPI collective in every step.
fn simulate(
    ranks: &SimpleCommunicator,
    mut exchange: impl FnMut(&[u64], &mut [u64]) -> Result<()>,
) -> Result<Vec<u64>> {
    let mut block: Vec<u64> = (0..BLOCK_LEN).map(|i| i + BLOCK_LEN * ranks.rank() as u64).collect();
    let mut incoming = vec![0; block.len()];
    for _ in 0..STEPS {
        exchange(&block, &mut incoming)?;
        let mut total = 0;
        ranks.all_reduce_into(&incoming[0], &mut total, SystemOperation::sum());
        for (own, theirs) in block.iter_mut().zip(&incoming) {
            *own = (*own + 3 * theirs + total) % 1_000_003;
        }
    }
    Ok(block)
}
