//! Sets of CPUs, NUMA nodes or other numbered things.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use crate::file::excerpt;
use crate::{Error, Result};

/// Indexes lie below this, which is the most CPUs that Linux can have.
pub(crate) const INDEX_LIMIT: u32 = 8192;

/// A set of indexes, written as a list such as `0-7,64-71`.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IndexSet(BTreeSet<u32>);

impl IndexSet {
    /// Reads a hexadecimal mask such as `0xff00`, as Slurm and `taskset` write them.
    pub fn from_mask(text: &str) -> Result<Self> {
        let digits = text.trim().trim_start_matches("0x").trim_start_matches("0X");
        let values: Option<Vec<_>> = digits.chars().rev().map(|digit| digit.to_digit(16)).collect();
        let values = values
            .filter(|values| (1..=INDEX_LIMIT as usize / 4).contains(&values.len()))
            .ok_or_else(|| Error::Invalid(format!("{} is no mask such as 0xff", excerpt(text))))?;
        let bits = 0..4 * values.len() as u32;
        Ok(bits.filter(|bit| values[*bit as usize / 4] >> (bit % 4) & 1 == 1).collect())
    }

    /// The set as [`from_mask`](Self::from_mask) reads it.
    pub fn to_mask(&self) -> String {
        let mut digits = vec![0; self.0.last().map_or(0, |last| *last as usize / 4) + 1];
        self.iter().for_each(|index| digits[index as usize / 4] |= 1 << (index % 4));
        digits.iter().rev().fold("0x".into(), |mask, digit: &u8| mask + &format!("{digit:x}"))
    }

    /// The indexes, ascending.
    pub fn iter(&self) -> impl Iterator<Item = u32> + Clone + '_ {
        self.0.iter().copied()
    }

    /// The lowest index.
    pub fn first(&self) -> Option<u32> {
        self.0.first().copied()
    }

    /// How many indexes it holds.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it holds `index`.
    pub fn contains(&self, index: u32) -> bool {
        self.0.contains(&index)
    }

    /// Whether it holds all of `other`.
    pub fn includes(&self, other: &Self) -> bool {
        self.0.is_superset(&other.0)
    }

    /// Whether it holds any of `other`.
    pub fn intersects(&self, other: &Self) -> bool {
        !self.0.is_disjoint(&other.0)
    }

    /// What both hold.
    pub fn intersection(&self, other: &Self) -> Self {
        Self(&self.0 & &other.0)
    }
}

impl FromIterator<u32> for IndexSet {
    fn from_iter<I: IntoIterator<Item = u32>>(indexes: I) -> Self {
        Self(indexes.into_iter().collect())
    }
}

impl FromStr for IndexSet {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let index =
            |text: &str| text.trim().parse::<u32>().ok().filter(|&index| index < INDEX_LIMIT);
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            Some(index(first)?..=index(last)?).filter(|range| !range.is_empty())
        };
        let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
        let ranges = ranges.ok_or_else(|| {
            Error::Invalid(format!(
                "{} is no list of indexes below {INDEX_LIMIT}, such as 0-7,64-71",
                excerpt(text)
            ))
        })?;
        let mut set = BTreeSet::new();
        ranges.into_iter().for_each(|range| set.extend(range));
        Ok(Self(set))
    }
}

impl fmt::Display for IndexSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let indexes = Vec::from_iter(self.iter());
        let runs = indexes.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.pad(&Vec::from_iter(runs).join(","))
    }
}

impl fmt::Debug for IndexSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{self}}}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_and_masks_are_read_and_written() {
        let set: IndexSet = " 64-65, 3,0 - 2 ,7\r\n".parse().unwrap();
        assert_eq!(set.to_string(), "0-3,7,64-65");
        assert_eq!(set.to_mask(), "0x3000000000000008f");
        assert_eq!(IndexSet::from_mask("0x03000000000000008F"), Ok(set));
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", "1,", "a", "3-1", "-1", "1-", "0-4294967295", "8192", "1-2-3"] {
            assert!(text.parse::<IndexSet>().is_err(), "{text}");
        }
        for text in ["", "0x", "0xg", &"f".repeat(2049)] {
            assert!(IndexSet::from_mask(text).is_err(), "{text}");
        }
    }
}
