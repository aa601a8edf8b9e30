//! Alternates two contenders, and reduces their runs to ratios.
//!
//! A machine's speed drifts by more than the contenders differ. Neighbouring runs share the drift,
//! so the ratio is taken within each pair, and only then the median.

use crate::contender::Contender;
use crate::figure::Figure;
use crate::rounds::Rounds;

/// How the subject did against the baseline on one figure.
pub struct Comparison {
    pub figure: Figure,
    pub subject: Quartiles,
    pub baseline: Quartiles,
    pub ratio: Quartiles,
}

impl Comparison {
    pub fn of_pairs(figure: Figure, pairs: &[(f64, f64)]) -> Self {
        Self {
            figure,
            subject: Quartiles::of(pairs.iter().map(|&(subject, _)| subject)),
            baseline: Quartiles::of(pairs.iter().map(|&(_, baseline)| baseline)),
            ratio: Quartiles::of_ratios(pairs),
        }
    }
}

pub fn compare(
    subject: &dyn Contender,
    baseline: &dyn Contender,
    figures: &[Figure],
    pairs: u32,
) -> Result<Vec<Comparison>, String> {
    let contenders = [subject, baseline];
    let rounds = Rounds::run(contenders.len(), pairs, |index| contenders[index].measure(figures))?;
    let comparison = |(index, &figure)| Comparison::of_pairs(figure, &rounds.pairs(1, index));
    Ok(figures.iter().enumerate().map(comparison).collect())
}

#[derive(Debug, PartialEq)]
pub struct Quartiles {
    pub lower: f64,
    pub median: f64,
    pub upper: f64,
}

impl Quartiles {
    pub fn of_ratios(pairs: &[(f64, f64)]) -> Self {
        Self::of(pairs.iter().map(|(subject, baseline)| subject / baseline))
    }

    pub fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut sorted: Vec<_> = values.collect();
        sorted.sort_by(f64::total_cmp);
        let quantile = |fraction: f64| {
            let position = fraction * (sorted.len() - 1) as f64;
            let below = sorted[position.floor() as usize];
            let above = sorted[position.ceil() as usize];
            below + (above - below) * position.fract()
        };
        Self { lower: quantile(0.25), median: quantile(0.5), upper: quantile(0.75) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::figure::Metric;

    #[test]
    fn quartiles_interpolate() {
        let found = Quartiles::of([4.0, 1.0, 3.0, 2.0].into_iter());
        assert_eq!([found.lower, found.median, found.upper], [1.75, 2.5, 3.25]);
    }

    #[test]
    fn the_ratio_is_taken_within_pairs() {
        let pairs = [(1.0, 2.0), (4.0, 8.0), (4.0, 2.0)];
        let comparison = Comparison::of_pairs(Figure::new(Metric::Latency, 8), &pairs);
        assert_eq!(comparison.subject.median / comparison.baseline.median, 2.0);
        assert_eq!(comparison.ratio.median, 0.5);
    }
}
