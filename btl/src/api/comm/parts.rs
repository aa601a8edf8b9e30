//! The result of a collective to which each rank gives as much as it likes.

use std::fmt;
use std::ops::{Deref, DerefMut, Range};

use zerocopy::IntoBytes;

use super::element::{Plain, zeros};
use crate::Result;
use crate::raw::Blocks;

/// A part from each rank, back to back in the order of the ranks. It dereferences to all the elements.
#[derive(Clone, PartialEq, Eq)]
pub struct Parts<T> {
    elements: Vec<T>,
    /// In bytes.
    ranges: Vec<Range<usize>>,
}

impl<T: Plain> Parts<T> {
    /// Zeros, in parts of these lengths.
    pub(super) fn of_lens(lens: &[usize]) -> Result<Self> {
        let elements = zeros(lens.iter().fold(0, |sum: usize, &len| sum.saturating_add(len)))?;
        let mut end = 0;
        let next = |&len| {
            let start = end;
            end += len * size_of::<T>();
            start..end
        };
        Ok(Self { elements, ranges: lens.iter().map(next).collect() })
    }

    pub(super) fn blocks(&mut self) -> Blocks<'_> {
        Blocks::at(&raw mut *self.elements.as_mut_bytes(), &self.ranges)
    }
}

impl<T> Parts<T> {
    /// What `rank` gave.
    ///
    /// # Panics
    /// If there is no such rank.
    pub fn part(&self, rank: u32) -> &[T] {
        let Range { start, end } = self.ranges[rank as usize];
        &self.elements[start / size_of::<T>()..end / size_of::<T>()]
    }

    /// What each rank gave.
    pub fn parts(&self) -> impl ExactSizeIterator<Item = &[T]> {
        (0..self.ranges.len() as u32).map(|rank| self.part(rank))
    }

    /// All the elements, with no copy.
    pub fn into_vec(self) -> Vec<T> {
        self.elements
    }
}

impl<T> Deref for Parts<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.elements
    }
}

impl<T> DerefMut for Parts<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.elements
    }
}

impl<T> IntoIterator for Parts<T> {
    type Item = T;
    type IntoIter = std::vec::IntoIter<T>;

    fn into_iter(self) -> Self::IntoIter {
        self.elements.into_iter()
    }
}

impl<T: fmt::Debug> fmt::Debug for Parts<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.parts()).finish()
    }
}
