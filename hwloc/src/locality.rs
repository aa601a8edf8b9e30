//! PMIx's locality strings, by which ranks learn what hardware they share.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crate::file::excerpt;
use crate::{Error, IndexSet, Level, Result, Topology};

/// In the order in which Open MPI's launcher writes them.
const PREFIXES: [(Level, &str); 7] = [
    (Level::Package, "SK"),
    (Level::L3, "L3"),
    (Level::L2, "L2"),
    (Level::L1, "L1"),
    (Level::Core, "CR"),
    (Level::Thread, "HT"),
    (Level::Numa, "NM"),
];

/// The logical indexes of the objects that a process is bound to, such as
/// `SK0:L30:L20-1:L10-1:CR0-1:HT0-3:NM0`. The default, the empty string, stands for an unbound one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Locality(BTreeMap<Level, IndexSet>);

impl Locality {
    /// The levels at which two processes of one node have an object in common, outermost first.
    pub fn shared_with(&self, other: &Self) -> Vec<Level> {
        let shared = self.0.iter().filter_map(|(level, ours)| {
            other.0.get(level).is_some_and(|theirs| ours.intersects(theirs)).then_some(*level)
        });
        [Level::Node].into_iter().chain(shared).collect()
    }
}

impl Topology {
    /// The locality of a process that is bound to `cpus`.
    pub fn locality(&self, cpus: &IndexSet) -> Locality {
        let levels = PREFIXES.iter().map(|&(level, _)| {
            let objects = (0..).zip(self.objects(level));
            let touched = objects.filter(|(_, object)| object.cpus.intersects(cpus));
            (level, IndexSet::from_iter(touched.map(|(index, _)| index)))
        });
        Locality(levels.filter(|(_, indexes)| !indexes.is_empty()).collect())
    }

    /// The CPUs of the innermost objects that a locality names, if this node has them all.
    pub(crate) fn cpus_of(&self, locality: &Locality) -> Option<IndexSet> {
        let (&level, indexes) = locality.0.last_key_value()?;
        let objects = indexes.iter().map(|index| self.objects(level).get(index as usize));
        Some(objects.collect::<Option<Vec<_>>>()?.iter().flat_map(|it| it.cpus.iter()).collect())
    }
}

impl FromStr for Locality {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let upper = text.trim().to_ascii_uppercase();
        let mut levels = BTreeMap::new();
        for token in upper.strip_prefix("HWLOC:").unwrap_or(&upper).split_terminator(':') {
            let parsed = PREFIXES.iter().find_map(|&(level, prefix)| {
                Some((level, token.trim().strip_prefix(prefix)?.parse().ok()?))
            });
            if parsed.is_none_or(|(level, indexes)| levels.insert(level, indexes).is_some()) {
                return Err(Error::Invalid(format!(
                    "the locality string {} is malformed at {}; it takes each of NM, SK, L3, L2, \
                     L1, CR and HT at most once, with a list of indexes, as in SK0:CR0-1:HT0-3",
                    excerpt(text),
                    excerpt(token),
                )));
            }
        }
        Ok(Self(levels))
    }
}

impl fmt::Display for Locality {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tokens = (PREFIXES.iter())
            .filter_map(|(level, prefix)| Some(format!("{prefix}{}", self.0.get(level)?)));
        f.pad(&Vec::from_iter(tokens).join(":"))
    }
}
