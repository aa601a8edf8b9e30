//! Sets of ranks.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// So many runs are shown, and the rest counted.
const MOST_SHOWN: usize = 6;

/// A set of a job's ranks, as the first and last of each run. A clone allocates nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ranks(Arc<[(u32, u32)]>);

impl Ranks {
    /// In rising order.
    pub fn iter(&self) -> impl Iterator<Item = u32> + Clone {
        self.0.iter().flat_map(|&(first, last)| first..=last)
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.0.iter().map(|&(first, last)| (first..=last).count()).sum()
    }

    /// Whether `rank` is one of them.
    pub fn contains(&self, rank: u32) -> bool {
        self.0.get(self.0.partition_point(|run| run.1 < rank)).is_some_and(|run| run.0 <= rank)
    }

    /// Such as `rank 3`, or `ranks 0-2, 7`.
    pub fn named(&self) -> String {
        format!("{} {self}", if self.count() == 1 { "rank" } else { "ranks" })
    }
}

impl FromIterator<u32> for Ranks {
    fn from_iter<I: IntoIterator<Item = u32>>(ranks: I) -> Self {
        let sorted = Vec::from_iter(BTreeSet::from_iter(ranks));
        Self(sorted.chunk_by(|a, b| a + 1 == *b).map(|run| (run[0], run[run.len() - 1])).collect())
    }
}

impl fmt::Display for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shown, rest) = self.0.split_at(self.0.len().min(MOST_SHOWN));
        let run = |&(first, last): &(u32, u32)| {
            if first == last { first.to_string() } else { format!("{first}-{last}") }
        };
        let more = (!rest.is_empty()).then(|| format!(" and {} more", Self(rest.into()).count()));
        f.pad(&(Vec::from_iter(shown.iter().map(run)).join(", ") + &more.unwrap_or_default()))
    }
}
