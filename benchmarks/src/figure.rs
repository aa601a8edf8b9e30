//! What is measured.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::size::Size;

/// A sweep covers the powers of two from 8 B to 4 MiB.
const SWEEP_EXPONENTS: RangeInclusive<u32> = 3..=22;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    Latency,
    Bandwidth,
    TwoWay,
    Rate,
    Halo,
    Strided,
    Transpose,
    Dot,
    Updates,
    Deep,
    Busy,
    Blocking,
    Barrier,
    AllReduce,
    Broadcast,
    AllGather,
    AllToAll,
    Reduce,
    ReduceScatter,
    Scan,
    Sort,
    Bfs,
    Cg,
    Crossing,
    StartUp,
    IdlePoll,
    Init,
    Exchange,
    Descriptors,
    Memory,
    Addresses,
    Launch,
}

impl Metric {
    /// Those between two ranks, which can be asked for by name.
    const OF_PAIRS: [Self; 12] = {
        use Metric::*;
        [
            Latency, Bandwidth, TwoWay, Rate, Halo, Strided, Transpose, Dot, Updates, Deep, Busy,
            Blocking,
        ]
    };

    /// Those among any number, likewise.
    const COLLECTIVES: [Self; 8] = {
        use Metric::*;
        [Barrier, AllReduce, Broadcast, AllGather, AllToAll, Reduce, ReduceScatter, Scan]
    };

    pub fn name(self) -> &'static str {
        match self {
            Self::Latency => "latency",
            Self::Bandwidth => "bandwidth",
            Self::TwoWay => "two-way",
            Self::Rate => "rate",
            Self::Halo => "halo",
            Self::Strided => "strided",
            Self::Transpose => "transpose",
            Self::Dot => "dot",
            Self::Updates => "updates",
            Self::Deep => "deep",
            Self::Busy => "busy",
            Self::Blocking => "blocking",
            Self::Crossing => "crossing",
            Self::Barrier => "barrier",
            Self::AllReduce => "all-reduce",
            Self::Broadcast => "broadcast",
            Self::AllGather => "all-gather",
            Self::AllToAll => "all-to-all",
            Self::Reduce => "reduce",
            Self::ReduceScatter => "reduce-scatter",
            Self::Scan => "scan",
            Self::Sort => "sort",
            Self::Bfs => "bfs",
            Self::Cg => "cg",
            Self::StartUp => "start-up",
            Self::IdlePoll => "idle-poll",
            Self::Init => "init",
            Self::Exchange => "exchange",
            Self::Descriptors => "descriptors",
            Self::Memory => "memory",
            Self::Addresses => "addresses",
            Self::Launch => "launch",
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Bandwidth | Self::TwoWay => "GB/s",
            Self::Rate => "Mmsg/s",
            Self::StartUp | Self::Init => "s",
            Self::Exchange | Self::Launch => "ms",
            Self::Descriptors => "files",
            Self::Memory | Self::Addresses => "MB",
            Self::IdlePoll | Self::Crossing => "ns",
            _ => "us",
        }
    }

    /// Whether more is better.
    pub fn is_speed(self) -> bool {
        matches!(self, Self::Bandwidth | Self::TwoWay | Self::Rate)
    }

    pub fn is_collective(self) -> bool {
        Self::COLLECTIVES.contains(&self)
    }

    /// Whether it is one of `mpi_patterns.h`.
    pub fn is_pattern(self) -> bool {
        Self::OF_PAIRS.contains(&self) && self != Self::Latency && !self.is_speed()
    }
}

impl FromStr for Metric {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let metrics = || Self::OF_PAIRS.into_iter().chain(Self::COLLECTIVES);
        metrics().find(|metric| metric.name() == name).ok_or_else(|| {
            let names = Vec::from_iter(metrics().map(Self::name)).join(", ");
            format!("`{name}` is not a metric; choose from {names}")
        })
    }
}

/// A metric at one message size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Figure {
    pub metric: Metric,
    pub size: Size,
}

impl Figure {
    pub const fn new(metric: Metric, bytes: u64) -> Self {
        let size = Size(bytes);
        Self { metric, size }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{} {}", self.metric.name(), self.size))
    }
}

/// The figures that one argument names: `latency:8,4k`, or `latency` alone for a sweep.
#[derive(Clone, Debug)]
pub struct Series(pub Vec<Figure>);

impl FromStr for Series {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, sizes): (_, Result<Vec<_>, _>) = match text.split_once(':') {
            Some((name, list)) => (name, list.split(',').map(str::parse).collect()),
            None => (text, Ok(sweep())),
        };
        let metric = name.parse()?;
        let figures = sizes?.into_iter().map(|size| Figure { metric, size });
        Ok(Self(figures.collect()))
    }
}

pub fn sweep() -> Vec<Size> {
    SWEEP_EXPONENTS.map(|exponent| Size(1 << exponent)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::size::MIB;

    #[test]
    fn a_series_lists_its_sizes() {
        let Series(figures) = "two-way:8,1m".parse().unwrap();
        let expected = [8, MIB].map(|bytes| Figure::new(Metric::TwoWay, bytes));
        assert_eq!(figures, expected);
    }

    #[test]
    fn a_bare_metric_is_a_sweep() {
        let Series(figures) = "rate".parse().unwrap();
        assert_eq!(figures.first(), Some(&Figure::new(Metric::Rate, 8)));
        assert_eq!(figures.last(), Some(&Figure::new(Metric::Rate, 4 * MIB)));
    }
}
