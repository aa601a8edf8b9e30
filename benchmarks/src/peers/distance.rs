//! Whether a figure was measured between near cores or far ones.
//!
//! A virtual machine's cores move, so a cache line's crossing is timed before and after each figure.

use crate::figure::{Figure, Metric};

/// A line crosses in 20 to 90 ns between cores that share a cache, and otherwise in 150 ns or more.
const FAR_NANOSECONDS: f64 = 125.0;

const CROSSING: Figure = Figure::new(Metric::Crossing, 64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distance {
    Near,
    Far,
}

impl Distance {
    /// Nothing if the cores have moved between the two crossings.
    pub fn between(before: f64, after: f64) -> Option<Self> {
        let [before, after] =
            [before, after].map(|it| if it < FAR_NANOSECONDS { Self::Near } else { Self::Far });
        (before == after).then_some(before)
    }
}

pub fn with_crossings(figures: &[Figure]) -> Vec<Figure> {
    figures.iter().flat_map(|&figure| [CROSSING, figure]).chain([CROSSING]).collect()
}
