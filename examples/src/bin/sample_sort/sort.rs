use bytelane::{Comm, Result};

use super::keys::{cut, sample};

/// Sorts all ranks' keys. Rank 0 ends with the least.
pub fn sort(comm: &Comm, mut keys: Vec<u64>) -> Result<Vec<u64>> {
    keys.sort_unstable();
    let mut samples = comm.all_gather(&sample(&keys, 64))?;
    samples.sort_unstable();
    let mut mine = comm.all_to_all(&cut(&keys, &samples, comm.size() as usize))?;
    mine.sort();
    Ok(mine.into_vec())
}
