//! How bytelane stands against each peer, and against the best.

use std::error::Error;

use bytelane_tests::Btl;

use super::distance::Distance;
use crate::comparison::Quartiles;
use crate::contender::Conditions;
use crate::figure::{Figure, Metric};
use crate::rounds::Rounds;
use crate::target::{self, Target};

/// A distance has a ratio only if both contenders had it in so many rounds.
const FEWEST_ROUNDS: usize = 3;

/// The rounds that a column counts: all, or those at one distance.
const COLUMNS: [Option<Distance>; 3] = [None, Some(Distance::Near), Some(Distance::Far)];

/// A contender, as the results show it.
pub struct Entry {
    /// Heads a column.
    pub name: String,
    /// Stands in a legend.
    pub title: String,
}

impl Entry {
    pub fn new(name: &str, title: &str) -> Self {
        Self { name: name.into(), title: title.into() }
    }

    /// The system's Open MPI.
    pub fn of(btl: Btl) -> Self {
        Self::new(btl.name(), &format!("Open MPI, {}", btl.name()))
    }
}

/// Entry 0 is bytelane. Every ratio is its time over a peer's.
pub struct Standings<'a> {
    pub entries: &'a [Entry],
    pub figures: &'a [Figure],
    /// What the rounds have values for: the figures, perhaps with crossings between them.
    pub measured: &'a [Figure],
    pub rounds: &'a Rounds,
}

impl Standings<'_> {
    pub fn print(&self, conditions: Conditions) {
        let peers = || 1..self.entries.len();
        println!(
            "bytelane's time over each peer's, and over the best's in all rounds and by distance."
        );
        print!("figure                 unit     bytelane");
        peers().for_each(|peer| print!(" {:>7}", self.entries[peer].name));
        println!("  best        all    near     far  target");
        for (index, &figure) in self.figures.iter().enumerate() {
            print!("{figure:22} {:6} {:10.3}", figure.metric.unit(), self.value(0, index).median);
            peers().for_each(|peer| print!(" {}", cell(self.ratio(peer, index, None))));
            let (best, _) = self.best(index, None).expect("a peer has run");
            let ratios = COLUMNS.map(|distance| Some(self.best(index, distance)?.1));
            let target = target::against_best_peer(figure, conditions);
            println!("  {:7} {}", self.entries[best].name, row(ratios, Some(target)));
        }
        if conditions.is_rsmpi {
            return;
        }
        self.summarise("sweeps", target::MEAN_OF_SWEEPS, |it| {
            !it.metric.is_pattern() && !it.metric.is_collective()
        });
        let is_swept = |it: &Figure| it.metric.is_collective() && it.metric != Metric::Barrier;
        self.summarise("collectives", target::mean_of_collectives(conditions), is_swept);
        let is_application = |figure: &Figure| target::APPLICATION_PATTERNS.contains(figure);
        self.summarise(
            "application patterns",
            target::MEAN_OF_APPLICATION_PATTERNS,
            is_application,
        );
    }

    fn summarise(&self, name: &str, target: Target, counts: impl Fn(&Figure) -> bool) {
        let counted =
            Vec::from_iter((0..self.figures.len()).filter(|&it| counts(&self.figures[it])));
        if counted.is_empty() {
            return;
        }
        let ratios = COLUMNS.map(|distance| {
            Vec::from_iter(counted.iter().filter_map(|&it| Some(self.best(it, distance)?.1)))
        });
        let mean = |ratios: &Vec<f64>| {
            let sum = ratios.iter().map(|ratio| ratio.ln()).reduce(|a, b| a + b)?;
            Some((sum / ratios.len() as f64).exp())
        };
        let worst = |ratios: &Vec<f64>| ratios.iter().copied().reduce(f64::max);
        let [all, near, far] = ratios.each_ref().map(Vec::len);
        println!("\n{name:21} {all:7} {near:7} {far:7}  figures");
        println!("  geometric mean      {}", row(ratios.each_ref().map(mean), Some(target)));
        println!("  worst               {}", row(ratios.each_ref().map(worst), None));
    }

    /// A row for each figure and contender.
    pub fn to_csv(&self) -> Result<String, Box<dyn Error>> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        let columns = "metric,bytes,unit,contender,lower,median,upper,ratio,ratio_near,ratio_far";
        csv.write_record(columns.split(','))?;
        let digits = |value: f64| format!("{value:.4e}");
        for (index, Figure { metric, size }) in self.figures.iter().enumerate() {
            for (contender, entry) in self.entries.iter().enumerate() {
                let Quartiles { lower, median, upper } = self.value(contender, index);
                let ratios = COLUMNS.map(|it| self.ratio(contender, index, it).map(digits));
                let subject = (metric.name(), size.0, metric.unit(), &entry.name);
                csv.serialize((subject, [lower, median, upper].map(digits), ratios))?;
            }
        }
        Ok(String::from_utf8(csv.into_inner()?)?)
    }

    pub fn value(&self, contender: usize, figure: usize) -> Quartiles {
        Quartiles::of(self.values(contender, figure, None).into_iter())
    }

    fn has_crossings(&self) -> bool {
        self.measured.len() > self.figures.len()
    }

    fn values(&self, contender: usize, figure: usize, distance: Option<Distance>) -> Vec<f64> {
        let place = if self.has_crossings() { 2 * figure + 1 } else { figure };
        let at = |place| self.rounds.values(contender, place);
        match distance {
            None => at(place).collect(),
            Some(_) if !self.has_crossings() => Vec::new(),
            Some(_) => (at(place - 1).zip(at(place + 1)).zip(at(place)))
                .filter(|&((before, after), _)| Distance::between(before, after) == distance)
                .map(|(_, value)| value)
                .collect(),
        }
    }

    /// Over all rounds it is the median within rounds, which share the machine's drift. At one distance
    /// it is that of the medians, since two runs of a round are often at different ones.
    fn ratio(&self, peer: usize, figure: usize, distance: Option<Distance>) -> Option<f64> {
        let [ours, theirs] = [0, peer].map(|contender| self.values(contender, figure, distance));
        let median = |values: Vec<f64>| Quartiles::of(values.into_iter()).median;
        let ratio = match distance {
            None => median(ours.iter().zip(theirs).map(|(ours, theirs)| ours / theirs).collect()),
            Some(_) if ours.len().min(theirs.len()) < FEWEST_ROUNDS => return None,
            Some(_) => median(ours) / median(theirs),
        };
        Some(if self.figures[figure].metric.is_speed() { 1.0 / ratio } else { ratio })
    }

    /// The peer with the least flattering ratio. Taking the best of each round instead would set
    /// bytelane against whichever peer had been luckiest. Nothing unless every peer has a ratio.
    fn best(&self, figure: usize, distance: Option<Distance>) -> Option<(usize, f64)> {
        let ratio = |peer| Some((peer, self.ratio(peer, figure, distance)?));
        let ratios: Vec<_> = (1..self.entries.len()).map(ratio).collect::<Option<_>>()?;
        ratios.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))
    }
}

fn cell(ratio: Option<f64>) -> String {
    ratio.map_or(format!("{:>7}", "-"), |ratio| format!("{ratio:7.2}"))
}

/// A target must hold at each distance that has a ratio.
fn row([all, near, far]: [Option<f64>; 3], target: Option<Target>) -> String {
    let judged = near.into_iter().chain(far).reduce(f64::max).or(all);
    let verdict = target.zip(judged).map(|(target, ratio)| target.verdict(ratio));
    format!("{} {} {}  {}", cell(all), cell(near), cell(far), verdict.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::peers::distance::with_crossings;

    #[test]
    fn a_distance_counts_only_the_runs_that_stayed_at_it() {
        let entries = [(); 2].map(|()| Entry { name: String::new(), title: String::new() });
        let figures = [Figure::new(Metric::Bandwidth, 8)];
        let (near, far) = (50.0, 300.0);
        let ours = [[near, 8.0, near], [near, 100.0, far], [far, 1.0, far]];
        let theirs = [[far, 2.0, far], [near, 2.0, near], [far, 100.0, near]];
        let mut runs = [ours, theirs].map(|runs| runs.into_iter().cycle());
        let rounds = Rounds::run(2, 9, |contender| Ok(runs[contender].next().unwrap().into()));
        let (measured, rounds) = (&with_crossings(&figures), &rounds.unwrap());
        let standings = Standings { entries: &entries, figures: &figures, measured, rounds };
        assert_eq!(
            COLUMNS.map(|it| standings.ratio(1, 0, it)),
            [Some(0.25), Some(0.25), Some(2.0)]
        );
    }
}
