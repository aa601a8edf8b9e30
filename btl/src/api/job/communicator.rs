//! Joining through an MPI communicator, which is not used again afterwards.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, thread};

use antidote::Mutex;
use bytelane_modex::{self as modex, Launcher, Modex, ProcessName};
use mpi::Count;
use mpi::datatype::PartitionMut;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Root};

use super::Job;
use super::mpi_progress::MpiProgress;
use crate::sys::random;
use crate::{Error, Result};

/// Runs `start` on every rank, and then gives each the records of all. If it fails on one rank,
/// joining fails on every rank.
pub(super) fn join(
    communicator: &impl Communicator,
    limit: Duration,
    start: impl FnOnce(Box<dyn Launcher>) -> Result<Job>,
) -> Result<Job> {
    if communicator.test_inter() {
        return Err(Error::Invalid("cannot join an inter-communicator; merge it first".into()));
    }
    wait_for_every_rank(communicator, limit)?;
    let mut id = random()?;
    communicator.process_at_rank(0).broadcast_into(&mut id[..]);
    let records = Records::default();
    let job = start(Box::new(Gathered {
        name: ProcessName { job: u64::from_le_bytes(id), rank: communicator.rank() as u32 },
        size: communicator.size() as u32,
        local_size: communicator.split_shared(0).size() as u32,
        records: Arc::clone(&records),
    }));
    let job = exchange(communicator, &records, job)?;
    if let Some(progress) = MpiProgress::for_this_thread() {
        job.roster.foreign_progress.get_or_init(|| Box::new(progress));
    }
    match job.roster.join_network_if_split() {
        Ok(false) => Ok(job),
        joined => exchange(communicator, &records, joined.map(|_| job)),
    }
}

type Records = Arc<Mutex<Vec<Vec<u8>>>>;

fn exchange(communicator: &impl Communicator, records: &Records, job: Result<Job>) -> Result<Job> {
    let own = job.as_ref().ok().and_then(|job| job.roster.engine.record().encode().ok());
    let mut records = records.lock();
    *records = gather(communicator, &own.unwrap_or_default());
    let job = job?;
    match records.iter().position(Vec::is_empty) {
        Some(rank) => {
            Err(modex::Error::Launcher(format!("rank {rank} could not join; see its error")).into())
        }
        None => Ok(job),
    }
}

fn wait_for_every_rank(communicator: &impl Communicator, limit: Duration) -> Result<()> {
    let (start, mut barrier) = (Instant::now(), communicator.immediate_barrier());
    while let Err(unfinished) = barrier.test() {
        if start.elapsed() > limit {
            // MPI cannot cancel a collective, and this one holds no memory.
            mem::forget(unfinished);
            return Err(modex::Error::Timeout { limit, missing: Vec::new() }.into());
        }
        barrier = unfinished;
        thread::yield_now();
    }
    Ok(())
}

fn gather(communicator: &impl Communicator, own: &[u8]) -> Vec<Vec<u8>> {
    let mut lens: Vec<Count> = vec![0; communicator.size() as usize];
    communicator.all_gather_into(&(own.len() as Count), &mut lens[..]);
    let starts: Vec<Count> =
        lens.iter().scan(0, |end, len| Some(mem::replace(end, *end + len))).collect();
    let mut all = vec![0; lens.iter().sum::<Count>() as usize];
    communicator.all_gather_varcount_into(
        own,
        &mut PartitionMut::new(&mut all[..], &lens[..], &starts[..]),
    );
    starts
        .iter()
        .zip(&lens)
        .map(|(&start, &len)| all[start as usize..][..len as usize].to_vec())
        .collect()
}

/// A launcher whose exchange [`join`] does for it.
struct Gathered {
    name: ProcessName,
    size: u32,
    local_size: u32,
    records: Records,
}

impl Modex for Gathered {
    fn name(&self) -> ProcessName {
        self.name
    }

    fn put(&mut self, _: &[u8]) -> modex::Result<()> {
        Ok(())
    }

    fn get(&mut self, name: ProcessName) -> modex::Result<Vec<u8>> {
        let records = self.records.lock();
        records.get(name.rank as usize).cloned().ok_or(modex::Error::NotPublished(name))
    }
}

impl Launcher for Gathered {
    fn kind(&self) -> &'static str {
        "mpi"
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn local_size(&self) -> u32 {
        self.local_size
    }

    fn fence(&mut self, _: Duration) -> modex::Result<()> {
        Ok(())
    }

    fn abort(&mut self, status: u8) {
        if !mpi::environment::is_finalized() {
            SimpleCommunicator::world().abort(status.into());
        }
    }

    fn finalize(&mut self) -> modex::Result<()> {
        Ok(())
    }
}
