//! A job whose ranks are threads of one process.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use antidote::{Condvar, Mutex, MutexGuard};

use crate::{Error, Launcher, Modex, ProcessName, Result};

/// One rank of a job that lives inside this process.
///
/// What a rank puts is visible at once, and stays so after the rank has left.
pub struct InProcess {
    name: ProcessName,
    size: u32,
    job: Arc<Job>,
    fences_passed: u64,
    finalized: bool,
}

struct Job {
    ranks: Mutex<Vec<Rank>>,
    arrival: Condvar,
}

#[derive(Clone, Default)]
struct Rank {
    value: Option<Vec<u8>>,
    fences_reached: u64,
}

impl InProcess {
    pub(crate) const KIND: &str = "in-process";

    /// Makes a job with a random id and returns its `size` ranks, in order.
    pub fn job(size: u32) -> Vec<Self> {
        // Each `RandomState` has its own random keys, and making one cannot fail.
        let id = RandomState::new().hash_one(std::process::id());
        let job = Arc::new(Job {
            ranks: Mutex::new(vec![Rank::default(); size as usize]),
            arrival: Condvar::new(),
        });
        (0..size)
            .map(|rank| Self {
                name: ProcessName { job: id, rank },
                size,
                job: Arc::clone(&job),
                fences_passed: 0,
                finalized: false,
            })
            .collect()
    }

    fn ranks(&self) -> Result<MutexGuard<'_, Vec<Rank>>> {
        if self.finalized {
            return Err(Error::Finalized);
        }
        Ok(self.job.ranks.lock())
    }

    fn reach_and_wait(&self, fence: u64, limit: Duration) -> Result<()> {
        let is_late = |rank: &Rank| rank.fences_reached < fence;
        let mut ranks = self.ranks()?;
        ranks[self.name.rank as usize].fences_reached = fence;
        self.job.arrival.notify_all();
        let start = Instant::now();
        while ranks.iter().any(is_late)
            && let Some(left) = limit.checked_sub(start.elapsed())
        {
            (ranks, _) = self.job.arrival.wait_timeout(ranks, left);
        }

        let missing: Vec<u32> =
            (0..self.size).filter(|&rank| is_late(&ranks[rank as usize])).collect();
        if !missing.is_empty() {
            return Err(Error::Timeout { limit, missing });
        }
        Ok(())
    }
}

impl Modex for InProcess {
    fn name(&self) -> ProcessName {
        self.name
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        let value = &mut self.ranks()?[self.name.rank as usize].value;
        if value.is_some() {
            return Err(Error::AlreadyPublished);
        }
        *value = Some(bytes.to_vec());
        Ok(())
    }

    fn get(&mut self, name: ProcessName) -> Result<Vec<u8>> {
        self.ranks()?
            .get(name.rank as usize)
            .filter(|_| name.job == self.name.job)
            .and_then(|rank| rank.value.clone())
            .ok_or(Error::NotPublished(name))
    }
}

impl Launcher for InProcess {
    fn kind(&self) -> &'static str {
        Self::KIND
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn local_size(&self) -> u32 {
        self.size
    }

    fn fence(&mut self, timeout: Duration) -> Result<()> {
        self.reach_and_wait(self.fences_passed + 1, timeout)?;
        self.fences_passed += 1;
        Ok(())
    }

    fn finalize(&mut self) -> Result<()> {
        self.finalized = true;
        Ok(())
    }
}
