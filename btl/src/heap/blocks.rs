//! Which parts of the heap are free.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

/// Freed blocks keep their memory up to these limits, since faulting it in again, here and at each
/// peer, costs more than a copy.
const KEPT_BYTES: usize = 64 << 20;
const KEPT_BLOCKS: usize = 256;

#[derive(Default)]
pub(super) struct Blocks {
    /// Free, and still holding memory. The latest is last.
    used: VecDeque<Range<usize>>,
    used_bytes: usize,
    /// Free, and all zeros: each run's end by its start. No two touch.
    empty: BTreeMap<usize, usize>,
    /// The same runs' lengths and starts.
    by_len: BTreeSet<(usize, usize)>,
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
        is_over.then(|| self.used.pop_front())?.inspect(|block| self.used_bytes -= block.len())
    }

    /// From the shortest run that is long enough.
    pub(super) fn take_empty(&mut self, len: usize) -> Option<usize> {
        let &(_, start) = self.by_len.range((len, 0)..).next()?;
        let end = self.remove_run(start)?;
        if start + len < end {
            self.add_empty(start + len..end);
        }
        Some(start)
    }

    pub(super) fn add_empty(&mut self, Range { mut start, end }: Range<usize>) {
        if let Some((&earlier, &its_end)) = self.empty.range(..start).next_back()
            && its_end == start
        {
            self.remove_run(earlier);
            start = earlier;
        }
        let end = self.remove_run(end).unwrap_or(end);
        self.empty.insert(start, end);
        self.by_len.insert((end - start, start));
    }

    fn remove_run(&mut self, start: usize) -> Option<usize> {
        self.empty.remove(&start).inspect(|end| _ = self.by_len.remove(&(end - start, start)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_runs_join_in_any_order() {
        for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [2, 1, 0]] {
            let mut blocks = Blocks::default();
            order.into_iter().for_each(|at| blocks.add_empty(at * 10..at * 10 + 10));
            assert_eq!(
                [31, 25, 5, 1].map(|len| blocks.take_empty(len)),
                [None, Some(0), Some(25), None]
            );
        }
    }

    #[test]
    fn a_huge_block_is_surplus_and_displaces_no_other() {
        let (mut blocks, huge) = (Blocks::default(), 10..11 + KEPT_BYTES);
        blocks.add_used(0..10);
        blocks.add_used(huge.clone());
        assert_eq!([blocks.take_surplus(), blocks.take_surplus()], [Some(huge), None]);
        assert_eq!([9, 10, 10].map(|len| blocks.take_used(len)), [None, Some(0), None]);
    }
}
