//! How bytelane stands against each peer, and against the best.

use std::error::Error;

use crate::comparison::{Comparison, Quartiles};
use crate::figure::{Figure, Metric};
use crate::rounds::Rounds;
use crate::{table, target};

/// A contender, as the results show it.
pub struct Entry {
    /// Heads a column.
    pub name: String,
    /// Stands in a legend.
    pub title: String,
    pub under_ob1: bool,
}

/// Entry 0 is bytelane, and entry 1 a peer under ob1.
pub struct Standings<'a> {
    pub entries: &'a [Entry],
    pub figures: &'a [Figure],
    pub rounds: &'a Rounds,
}

impl Standings<'_> {
    pub fn print(&self) {
        let peers = 1..self.entries.len();
        println!(
            "bytelane's ratio to each peer. For latency below 1 is better, otherwise above 1."
        );
        print!("figure              unit     bytelane");
        peers.clone().for_each(|peer| print!(" {:>7}", self.entries[peer].name));
        println!("  best      ratio  quartiles  target");

        let mut met = 0;
        for (index, &figure) in self.figures.iter().enumerate() {
            let (best, target) = (self.best_peer(index), target::against_best_peer(figure));
            let comparison = self.against(best, index);
            let Comparison { subject, ratio, .. } = &comparison;
            print!("{figure:19} {:6} {:10.3}", figure.metric.unit(), subject.median);
            peers
                .clone()
                .for_each(|peer| print!(" {:7.2}", self.against(peer, index).ratio.median));
            println!(
                "  {:7} {:7.3}  {:.2}-{:.2}  {}",
                self.entries[best].name,
                ratio.median,
                ratio.lower,
                ratio.upper,
                table::verdict(&comparison, &[(figure, target)]),
            );
            met += usize::from(target.is_met_by(ratio.median));
        }
        let all = self.figures.len();
        println!("Never more than 5% behind the best peer: met in {met} of {all} figures.");
        if self.figures.iter().copied().any(target::is_capped_by_ob1) {
            println!("For streams of messages under 1 KiB, the best peer is the best under ob1.");
        }
    }

    /// A row for each figure and contender. The ratios are bytelane's to that contender.
    pub fn to_csv(&self) -> Result<String, Box<dyn Error>> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        let columns = "metric,bytes,unit,contender,lower,median,upper,\
                       ratio_lower,ratio_median,ratio_upper,best_peer";
        csv.write_record(columns.split(','))?;
        let digits = |of: Quartiles| [of.lower, of.median, of.upper].map(|x| format!("{x:.4e}"));
        for (index, Figure { metric, size }) in self.figures.iter().enumerate() {
            for (contender, entry) in self.entries.iter().enumerate() {
                let Comparison { baseline, ratio, .. } = self.against(contender, index);
                let subject = (metric.name(), size.0, metric.unit(), &entry.name);
                let is_best = contender == self.best_peer(index);
                csv.serialize((subject, digits(baseline), digits(ratio), is_best))?;
            }
        }
        Ok(String::from_utf8(csv.into_inner()?)?)
    }

    fn against(&self, contender: usize, figure: usize) -> Comparison {
        Comparison::of_pairs(self.figures[figure], &self.rounds.pairs(contender, figure))
    }

    /// The one with the least flattering median ratio. Taking the best of each round instead would
    /// set bytelane against whichever peer had been luckiest.
    fn best_peer(&self, index: usize) -> usize {
        let figure = self.figures[index];
        let counts =
            |&peer: &usize| self.entries[peer].under_ob1 || !target::is_capped_by_ob1(figure);
        let lead = |&peer: &usize| {
            let ratio = self.against(peer, index).ratio.median;
            if figure.metric == Metric::Latency { 1.0 / ratio } else { ratio }
        };
        let peers = (1..self.entries.len()).filter(counts);
        peers.min_by(|a, b| lead(a).total_cmp(&lead(b))).expect("one peer is under ob1")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_short_streams_leave_out_the_peers_beyond_ob1() {
        let entries = [true, true, true, false].map(|under_ob1| Entry {
            name: String::new(),
            title: String::new(),
            under_ob1,
        });
        let figures = [(Metric::Latency, 8), (Metric::TwoWay, 512), (Metric::Bandwidth, 1024)]
            .map(|(metric, bytes)| Figure::new(metric, bytes));
        let values = [[1.0, 9.0, 9.0], [3.0, 1.0, 1.0], [4.0, 2.0, 2.0], [2.0, 3.0, 3.0]];
        let rounds = Rounds::run(4, 1, |contender| Ok(values[contender].into())).unwrap();
        let standings = Standings { entries: &entries, figures: &figures, rounds: &rounds };
        assert_eq!([0, 1, 2].map(|figure| standings.best_peer(figure)), [3, 2, 3]);
    }
}
