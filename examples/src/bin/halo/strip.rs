//! The arithmetic: heat on a plate whose opposite edges are joined.

use std::array;
use std::ops::Range;

const COLUMNS: usize = 64;

pub type Row = [f64; COLUMNS];

/// Neighbouring rows of the plate.
pub struct Strip(Vec<Row>);

impl Strip {
    /// These rows at the start, uneven enough that a stale or misplaced row shows in the result.
    pub fn new(rows: Range<usize>) -> Self {
        Self(rows.map(|y| array::from_fn(|x| ((x * x + 31 * y * y) % 1009) as f64)).collect())
    }

    pub fn rows(&self) -> &[Row] {
        &self.0
    }

    pub fn top(&self) -> Row {
        self.0[0]
    }

    pub fn bottom(&self) -> Row {
        self.0[self.0.len() - 1]
    }

    /// Takes one step in time, given the halo: the rows just outside the strip.
    pub fn step(&mut self, mut above: Row, below_strip: Row) {
        for y in 0..self.0.len() {
            let (row, below) = (self.0[y], self.0.get(y + 1).unwrap_or(&below_strip));
            self.0[y] = array::from_fn(|x| {
                let (left, right) = (row[(x + COLUMNS - 1) % COLUMNS], row[(x + 1) % COLUMNS]);
                (row[x] + left + right + above[x] + below[x]) / 5.0
            });
            above = row;
        }
    }
}
