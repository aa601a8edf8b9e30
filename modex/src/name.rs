//! The name of a process.

use std::fmt;

/// Names a process among all that may meet, those of spawned jobs included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ProcessName {
    /// Equal on all ranks of a job, and different between jobs that run at the same time.
    pub job: u64,
    /// The process's place in its job, counted from zero.
    pub rank: u32,
}

impl fmt::Display for ProcessName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} of job {:x}", self.rank, self.job)
    }
}

/// Derives a job's id from what its launcher tells every rank.
///
/// The hash is the same on every machine and compiler, and does not reveal a secret in `identity`.
pub(crate) fn job_id(identity: &[u8]) -> u64 {
    siphasher::sip::SipHasher::new().hash(identity)
}
