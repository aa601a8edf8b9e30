//! The ratios that bytelane is held to.

use std::fmt;

use crate::figure::Figure;
use crate::figure::Metric::{Bandwidth, Latency, Rate};
use crate::size::{KIB, MIB};

/// These hold for the default conditions, and are also the figures measured by default.
pub const AGAINST_VADER: &[(Figure, Target)] = &[
    (Figure::new(Latency, 8), Target::AtMost(1.0)),
    (Figure::new(Latency, 4 * KIB), Target::AtMost(0.5)),
    (Figure::new(Latency, 64 * KIB), Target::AtMost(0.9)),
    (Figure::new(Rate, 8), Target::AtLeast(0.95)),
    (Figure::new(Bandwidth, MIB), Target::AtLeast(1.5)),
];

/// Across two hosts, to Open MPI's tcp BTL.
pub const AGAINST_TCP: &[(Figure, Target)] = &[
    (Figure::new(Latency, 8), Target::AtMost(1.1)),
    (Figure::new(Rate, 8), Target::AtLeast(3.0)),
    (Figure::new(Bandwidth, MIB), Target::AtLeast(0.9)),
];

/// `bytelane bench` to `ucx_perftest`.
pub const AGAINST_UCX: &[(Figure, Target)] =
    &[(Figure::new(Latency, 8), Target::AtMost(0.9)), (Figure::new(Rate, 8), Target::AtLeast(2.0))];

/// Puts between bytelane's own buffers to MPI messages on vader.
pub const PUTS_AGAINST_VADER: &[(Figure, Target)] =
    &[(Figure::new(Bandwidth, MIB), Target::AtLeast(2.5))];

/// The NCCL plugin to `bytelane bench`, across two hosts.
pub const PLUGIN_AGAINST_NATIVE: &[(Figure, Target)] =
    &[(Figure::new(Bandwidth, MIB), Target::AtLeast(0.9))];

/// Two threads of one process to two processes.
pub const THREADS_AGAINST_PROCESSES: &[(Figure, Target)] =
    &[(Figure::new(Latency, 8), Target::Within(0.1)), (Figure::new(Rate, 8), Target::Within(0.1))];

pub fn figures(targets: &[(Figure, Target)]) -> Vec<Figure> {
    targets.iter().map(|entry| entry.0).collect()
}

#[derive(Clone, Copy, Debug)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    /// No further than this from 1.
    Within(f64),
}

impl Target {
    pub fn is_met_by(self, ratio: f64) -> bool {
        match self {
            Self::AtMost(limit) => ratio <= limit,
            Self::AtLeast(limit) => ratio >= limit,
            Self::Within(margin) => (1.0 - margin..=1.0 + margin).contains(&ratio),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtMost(limit) => write!(f, "<= {limit:.2}"),
            Self::AtLeast(limit) => write!(f, ">= {limit:.2}"),
            Self::Within(margin) => write!(f, "{:.2}-{:.2}", 1.0 - margin, 1.0 + margin),
        }
    }
}
