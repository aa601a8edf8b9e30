//! What can be measured, and in which unit.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Benchmark {
    /// Half the round trip of a ping-pong, in us
    Latency,
    /// A one-way stream of messages, in GB/s
    Bandwidth,
    /// A stream in each direction, summed, in GB/s
    TwoWay,
    /// A one-way stream of messages, in Mmsg/s
    Rate,
    /// Puts from buffers into the partner's window, in GB/s
    Put,
    /// Gets from the partner's window into buffers, in GB/s
    Get,
    /// Fetch-and-adds on the partner's window, one at a time, in Mmsg/s
    Atomic,
    /// A barrier of all ranks. This and those below give the time of one call, in us
    Barrier,
    /// A broadcast, from each rank in turn
    Broadcast,
    /// A sum of doubles, for each rank in turn
    Reduce,
    /// A sum of doubles, for all ranks
    AllReduce,
    /// A sum of the doubles of the ranks up to each
    Scan,
    /// A gather, at each rank in turn
    Gather,
    /// A scatter, from each rank in turn
    Scatter,
    /// A gather at all ranks
    AllGather,
    /// A part from every rank to every rank
    AllToAll,
}

impl Benchmark {
    pub fn unit(self) -> Unit {
        match self {
            Self::Rate | Self::Atomic => Unit::MillionsPerSecond,
            Self::Bandwidth | Self::TwoWay | Self::Put | Self::Get => Unit::GigabytesPerSecond,
            _ => Unit::Microseconds,
        }
    }

    pub fn is_collective(self) -> bool {
        self.unit() == Unit::Microseconds && self != Self::Latency
    }

    pub fn default_sizes(self) -> &'static str {
        match self {
            Self::Atomic => "4,8",
            Self::Rate => "1..4k",
            Self::Barrier => "0",
            _ if self.is_collective() => "8..1m",
            _ => "1..4m",
        }
    }

    /// The messages or operations in one round.
    pub fn transfers_per_round(self) -> u32 {
        match self {
            Self::Latency | Self::TwoWay => 2,
            _ => 1,
        }
    }

    /// Whether a transfer starts before the one before it has finished.
    pub fn is_pipelined(self) -> bool {
        self.unit() != Unit::Microseconds && self != Self::Atomic
    }

    /// About a hundred times what a sample costs in itself: a clock read, and for a pipeline the
    /// round trip that drains it.
    pub fn shortest_sample(self) -> Duration {
        Duration::from_micros(if self.is_pipelined() { 100 } else { 4 })
    }
}

impl fmt::Display for Benchmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().expect("no benchmark is hidden").get_name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Unit {
    #[serde(rename = "us")]
    Microseconds,
    #[serde(rename = "GB/s")]
    GigabytesPerSecond,
    #[serde(rename = "Mmsg/s")]
    MillionsPerSecond,
}

impl Unit {
    /// The figure for lanes that each took the given seconds per transfer of `size` bytes.
    /// Latencies are averaged and throughputs summed.
    pub fn figure(self, size: usize, seconds: impl ExactSizeIterator<Item = f64>) -> f64 {
        let lanes = seconds.len() as f64;
        let share = |seconds: f64| match self {
            Self::Microseconds => seconds * 1e6 / lanes,
            Self::GigabytesPerSecond => size as f64 / seconds / 1e9,
            Self::MillionsPerSecond => 1.0 / seconds / 1e6,
        };
        seconds.map(share).sum()
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn latencies_are_averaged_and_throughputs_summed() {
        let figure = |unit: Unit| unit.figure(1_000_000_000, [0.25, 0.5].into_iter());
        assert_eq!(figure(Unit::Microseconds), 375_000.0);
        assert_eq!(figure(Unit::GigabytesPerSecond), 6.0);
        assert!((figure(Unit::MillionsPerSecond) - 6e-6).abs() < 1e-15);
    }
}
