//! The parts of the solver that need no other rank. Each rank has a strip of a grid's rows.

pub const COLUMNS: usize = 32;

pub type Row = [f64; COLUMNS];

/// The five-point Laplacian of `strip`, which lies between two other ranks' rows. Beyond the grid is 0.
pub fn laplacian(before: &Row, strip: &[Row], after: &Row) -> Vec<Row> {
    let row = |index: usize| {
        let above = index.checked_sub(1).map_or(before, |index| &strip[index]);
        let (own, below) = (&strip[index], strip.get(index + 1).unwrap_or(after));
        let mut result: Row = std::array::from_fn(|at| 4.0 * own[at] - above[at] - below[at]);
        (1..COLUMNS).for_each(|at| result[at] -= own[at - 1]);
        (1..COLUMNS).for_each(|at| result[at - 1] -= own[at]);
        result
    };
    (0..strip.len()).map(row).collect()
}

pub fn dot(left: &[Row], right: &[Row]) -> f64 {
    let row = |(left, right): (&Row, &Row)| left.iter().zip(right).map(|(a, b)| a * b).sum::<f64>();
    left.iter().zip(right).map(row).sum()
}

/// Replaces `y` with `a x + b y`.
pub fn combine(a: f64, x: &[Row], b: f64, y: &mut [Row]) {
    y.as_flattened_mut().iter_mut().zip(x.as_flattened()).for_each(|(y, x)| *y = a * x + b * *y);
}

/// A strip that looks random, and is the same in every run.
pub fn generate(rank: u32, rows: usize) -> Vec<Row> {
    let mut random = fastrand::Rng::with_seed(rank.into());
    (0..rows).map(|_| std::array::from_fn(|_| random.f64())).collect()
}
