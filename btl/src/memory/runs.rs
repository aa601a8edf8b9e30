//! A set of offsets, kept as runs.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;
use std::ops::Range;

#[derive(Default)]
pub(crate) struct Runs {
    /// Each run's end by its start. No two touch.
    ends: BTreeMap<usize, usize>,
    /// The same runs' lengths and starts.
    by_len: BTreeSet<(usize, usize)>,
}

impl Runs {
    pub(crate) fn insert(&mut self, range: Range<usize>) {
        self.remove(range.clone());
        let Range { mut start, end } = range;
        if let Some((&earlier, &its_end)) = self.ends.range(..start).next_back()
            && its_end == start
        {
            self.remove_run(earlier);
            start = earlier;
        }
        let end = self.remove_run(end).unwrap_or(end);
        self.insert_run(start..end);
    }

    pub(crate) fn remove(&mut self, range: Range<usize>) {
        while let Some((&start, &end)) = self.ends.range(..range.end).next_back()
            && end > range.start
        {
            self.remove_run(start);
            self.insert_run(start..range.start);
            self.insert_run(range.end..end);
        }
    }

    /// Removes `len` offsets from the shortest run that is long enough.
    pub(crate) fn take(&mut self, len: usize) -> Option<usize> {
        let &(_, start) = self.by_len.range((len, 0)..).next()?;
        self.remove(start..start + len);
        Some(start)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Range<usize>> {
        self.within(0..usize::MAX)
    }

    /// The parts of `range` that are in the set.
    pub(crate) fn within(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let earlier = self.ends.range(..range.start).next_back();
        (earlier.into_iter().chain(self.ends.range(range.clone())))
            .map(move |(&start, &end)| start.max(range.start)..end.min(range.end))
            .filter(|part| !part.is_empty())
    }

    /// The parts of `range` that are not.
    pub(crate) fn gaps(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let runs = self.within(range.clone()).chain(iter::once(range.end..range.end));
        runs.scan(range.start, |start, run| Some(std::mem::replace(start, run.end)..run.start))
            .filter(|gap| !gap.is_empty())
    }

    pub(crate) fn covers(&self, range: Range<usize>) -> bool {
        self.gaps(range).next().is_none()
    }

    fn insert_run(&mut self, run: Range<usize>) {
        if !run.is_empty() {
            self.ends.insert(run.start, run.end);
            self.by_len.insert((run.len(), run.start));
        }
    }

    fn remove_run(&mut self, start: usize) -> Option<usize> {
        self.ends.remove(&start).inspect(|end| _ = self.by_len.remove(&(end - start, start)))
    }
}

impl FromIterator<Range<usize>> for Runs {
    fn from_iter<I: IntoIterator<Item = Range<usize>>>(ranges: I) -> Self {
        let mut runs = Self::default();
        ranges.into_iter().for_each(|range| runs.insert(range));
        runs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_join_in_any_order() {
        for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [2, 1, 0]] {
            let mut runs = Runs::from_iter(order.map(|at| at * 10..at * 10 + 10));
            assert_eq!([31, 25, 5, 1].map(|len| runs.take(len)), [None, Some(0), Some(25), None]);
        }
    }

    #[test]
    fn runs_agree_with_a_set_of_numbers() {
        let (mut runs, mut set) = (Runs::default(), BTreeSet::new());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let [changed, asked] =
                [(); 2].map(|()| random.usize(..60)).map(|at| at..at + random.usize(1..12));
            if random.bool() {
                set.extend(changed.clone());
                runs.insert(changed);
            } else {
                set.retain(|offset| !changed.contains(offset));
                runs.remove(changed);
            }
            assert!(runs.within(asked.clone()).flatten().eq(set.range(asked.clone()).copied()));
            assert!(runs.gaps(asked.clone()).flatten().eq(asked.filter(|at| !set.contains(at))));
        }
    }
}
