//! Which shared parts of the heap are free.

use std::collections::VecDeque;
use std::ops::Range;

use crate::memory::runs::Runs;

/// Freed blocks keep their memory up to these limits, since faulting it in again, here and at each
/// peer, costs more than a copy.
const KEPT_BYTES: usize = 64 << 20;
const KEPT_BLOCKS: usize = 256;

#[derive(Default)]
pub(super) struct Blocks {
    /// Free, and still holding memory. The latest is last.
    used: VecDeque<Range<usize>>,
    used_bytes: usize,
    /// Free, and all zeros.
    pub(super) empty: Runs,
}

impl Blocks {
    pub(super) fn take_used(&mut self, len: usize) -> Option<usize> {
        let block = self.used.remove(self.used.iter().rposition(|block| block.len() == len)?)?;
        self.used_bytes -= len;
        Some(block.start)
    }

    pub(super) fn add_used(&mut self, block: Range<usize>) {
        self.used_bytes += block.len();
        match block.len() > KEPT_BYTES {
            true => self.used.push_front(block),
            false => self.used.push_back(block),
        }
    }

    /// A used block that should give its memory back.
    pub(super) fn take_surplus(&mut self) -> Option<Range<usize>> {
        let is_over = self.used_bytes > KEPT_BYTES || self.used.len() > KEPT_BLOCKS;
        is_over.then(|| self.take_oldest())?
    }

    pub(super) fn take_oldest(&mut self) -> Option<Range<usize>> {
        self.used.pop_front().inspect(|block| self.used_bytes -= block.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_block_is_surplus_and_displaces_no_other() {
        let (mut blocks, huge) = (Blocks::default(), 10..11 + KEPT_BYTES);
        blocks.add_used(0..10);
        blocks.add_used(huge.clone());
        assert_eq!([blocks.take_surplus(), blocks.take_surplus()], [Some(huge), None]);
        assert_eq!([9, 10, 10].map(|len| blocks.take_used(len)), [None, Some(0), None]);
    }
}
