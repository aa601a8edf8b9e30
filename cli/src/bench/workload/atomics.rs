//! Fetch-and-adds on one word of the follower's window.

use anyhow::{Result, ensure};
use bytelane::{AtomicOp, Job};

use super::Workload;
use super::target::Target;
use crate::bench::lane::Lane;
use crate::bench::payload::Handling;

/// Odd, and with every byte set, so that the whole word changes and soon wraps round.
const ADDEND: u64 = 0x0123_4567_89ab_cdef;

pub struct FetchAdds {
    target: Target,
    validate: bool,
    word_mask: u64,
    expected: u64,
}

impl FetchAdds {
    pub fn new(job: &Job, lane: &mut Lane, size: usize, handling: Handling) -> Result<Self> {
        Ok(Self {
            target: Target::new(job, lane, size)?,
            validate: handling == Handling::Validated,
            word_mask: u64::MAX >> (64 - 8 * size),
            expected: 0,
        })
    }
}

impl Workload for FetchAdds {
    fn lead(&mut self, lane: &mut Lane, rounds: usize) -> Result<()> {
        let add = AtomicOp::Add(ADDEND & self.word_mask);
        for _ in 0..rounds {
            let (found, expected) = (lane.device.atomic(self.target.partners, add)?, self.expected);
            ensure!(
                !self.validate || found == expected,
                "validation failed: an atomic returned {found:#x} instead of {expected:#x}"
            );
            self.expected = expected.wrapping_add(ADDEND) & self.word_mask;
        }
        Ok(())
    }

    fn follow(&mut self, _: &mut Lane, _: usize) -> Result<()> {
        Ok(())
    }
}
