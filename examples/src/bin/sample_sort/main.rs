//! Sorts keys that are spread over the ranks.
//!
//! `mpirun -n 4 target/debug/sample_sort`

mod keys;
mod sort;

use anyhow::{Result, ensure};
use bytelane::Comm;
use bytelane::comm::{Max, Sum, Xor};

const KEYS_PER_RANK: usize = 100_000;

fn main() -> Result<()> {
    bytelane::run(|world| {
        let keys = keys::generate(world.rank(), KEYS_PER_RANK);
        let before = digest(world, &keys)?;
        let sorted = sort::sort(world, keys)?;

        let greatest_before = world.exclusive_scan(sorted.last().map_or(0, |&key| key), Max)?;
        ensure!(greatest_before.iter().chain(&sorted).is_sorted(), "the keys are out of order");
        ensure!(digest(world, &sorted)? == before, "the keys have changed");
        println!("rank {} has {} of {} keys, in order", world.rank(), sorted.len(), before.0);
        Ok(())
    })
}

/// The number of all ranks' keys, and a value that does not depend on their order.
fn digest(comm: &Comm, keys: &[u64]) -> Result<(usize, u64)> {
    let bits = keys.iter().fold(0, |bits, key| bits ^ key);
    Ok((comm.all_reduce(keys.len(), Sum)?, comm.all_reduce(bits, Xor)?))
}
