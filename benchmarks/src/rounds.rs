//! Lets contenders take turns, and keeps what they measured.

use std::io::{self, IsTerminal};

use crate::comparison::Quartiles;

/// Values by contender, round and figure. Contender 0 is the subject.
pub struct Rounds(Vec<Vec<Vec<f64>>>);

impl Rounds {
    /// `measure` makes one run of the contender with the given index.
    pub fn run(
        contenders: usize,
        rounds: u32,
        mut measure: impl FnMut(usize) -> Result<Vec<f64>, String>,
    ) -> Result<Self, String> {
        let mut values = vec![Vec::new(); contenders];
        for round in 0..rounds {
            show_progress(&format!("round {} of {rounds}", round + 1));
            // Each has its turn at going first, in case that is an advantage.
            for contender in (0..contenders).cycle().skip(round as usize).take(contenders) {
                values[contender].push(measure(contender)?);
            }
        }
        show_progress("");
        Ok(Self(values))
    }

    pub fn quartiles(&self, contender: usize, figure: usize) -> Quartiles {
        Quartiles::of(self.values(contender, figure))
    }

    /// The subject's value and the baseline's, for each round.
    pub fn pairs(&self, baseline: usize, figure: usize) -> Vec<(f64, f64)> {
        self.values(0, figure).zip(self.values(baseline, figure)).collect()
    }

    pub fn values(&self, contender: usize, figure: usize) -> impl Iterator<Item = f64> {
        self.0[contender].iter().map(move |round| round[figure])
    }
}

fn show_progress(text: &str) {
    if io::stderr().is_terminal() {
        eprint!("{text:24}\r");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_rotates_and_pairs_come_from_one_round() {
        let mut order = Vec::new();
        let rounds = Rounds::run(3, 3, |contender| {
            order.push(contender);
            Ok(vec![order.len() as f64])
        });
        assert_eq!(order, [0, 1, 2, 1, 2, 0, 2, 0, 1]);
        assert_eq!(rounds.unwrap().pairs(2, 0), [(1.0, 3.0), (6.0, 5.0), (8.0, 7.0)]);
    }
}
