//! The ratios that bytelane is held to.

use std::fmt;

use crate::contender::Conditions;
use crate::figure::Figure;
use crate::figure::Metric::*;
use crate::size::{KIB, MIB};

/// These hold for the default conditions, and are also the figures measured by default.
pub const AGAINST_VADER: &[(Figure, Target)] = &[
    (Figure::new(Latency, 8), Target::AtMost(0.9)),
    (Figure::new(Latency, 4 * KIB), Target::AtMost(0.35)),
    (Figure::new(Latency, 64 * KIB), Target::AtMost(0.75)),
    (Figure::new(Rate, 8), Target::AtLeast(1.05)),
    (Figure::new(Bandwidth, MIB), Target::AtLeast(1.7)),
];

/// To vader, with `MPI_THREAD_MULTIPLE`.
const WITH_THREADS: &[(Figure, Target)] = &[(Figure::new(Rate, 8), Target::AtLeast(1.0))];

/// To vader, when neither has CMA.
const WITHOUT_CMA: &[(Figure, Target)] = &[(Figure::new(Bandwidth, MIB), Target::AtLeast(1.3))];

/// To vader, in a program whose `Vec`s come from bytelane's allocator.
pub const WITH_ALLOCATOR: &[(Figure, Target)] =
    &[(Figure::new(Bandwidth, MIB), Target::AtLeast(3.0))];

/// On two cores, to vader: how many ranks there are, and their targets.
pub const CROWD: (usize, &[(Figure, Target)]) =
    (64, &[(Figure::new(StartUp, 8), NO_SLOWER), (Figure::new(IdlePoll, 8), NO_SLOWER)]);

/// Likewise, at each size of a node. vader holds 15 descriptors, and the limit is 42.
pub const FULL_NODE: &[(Figure, Target)] = &[
    (Figure::new(Exchange, 8), Target::AtMost(1.1)),
    (Figure::new(Init, 8), Target::AtMost(1.1)),
    (Figure::new(Descriptors, 8), Target::AtMost(42.0 / 15.0)),
    (Figure::new(Memory, 8), Target::AtMost(1.1)),
    (Figure::new(Addresses, 8), NO_SLOWER),
];

/// `bytelane run` to `mpirun`.
pub const LAUNCH: &[(Figure, Target)] = &[(Figure::new(Launch, 8), Target::AtMost(1.1))];

const NO_SLOWER: Target = Target::AtMost(1.0);

/// Across two hosts, to Open MPI's tcp BTL.
pub const AGAINST_TCP: &[(Figure, Target)] = &[
    (Figure::new(Latency, 8), Target::AtMost(0.9)),
    (Figure::new(Rate, 8), Target::AtLeast(5.0)),
    (Figure::new(Blocking, 8), NO_SLOWER),
    (Figure::new(Bandwidth, MIB), Target::AtLeast(1.0)),
];

/// Likewise with several ranks on each, which stock Open MPI connects by vader.
const COLLECTIVES_AGAINST_TCP: &[(Figure, Target)] = &[
    (Figure::new(AllReduce, 8), Target::AtMost(0.6)),
    (Figure::new(AllToAll, 8), Target::AtMost(0.6)),
];

/// `bytelane bench` to `ucx_perftest`.
pub const AGAINST_UCX: &[(Figure, Target)] = &[
    (Figure::new(Latency, 8), Target::AtMost(0.65)),
    (Figure::new(Rate, 8), Target::AtLeast(3.0)),
];

/// `bytelane bench` to a bare ring, and its puts to a bare `memcpy` by one end.
pub const AGAINST_BARE: &[(Figure, Target)] = &[
    (Figure::new(Latency, 8), Target::AtMost(1.15)),
    (Figure::new(Bandwidth, MIB), Target::AtLeast(0.9)),
];

/// `bytelane bench` to `fi_pingpong` on the same provider, across two hosts.
pub const AGAINST_FI_PINGPONG: &[(Figure, Target)] =
    &[(Figure::new(Latency, 8), Target::AtMost(1.05))];

/// Puts between bytelane's own buffers to MPI messages on vader.
pub const PUTS_AGAINST_VADER: &[(Figure, Target)] =
    &[(Figure::new(Bandwidth, MIB), Target::AtLeast(2.5))];

/// The NCCL plugin to `bytelane bench`, across two hosts.
pub const PLUGIN_AGAINST_NATIVE: &[(Figure, Target)] =
    &[(Figure::new(Bandwidth, MIB), Target::AtLeast(0.9))];

/// Two threads of one process to two processes.
pub const THREADS_AGAINST_PROCESSES: &[(Figure, Target)] =
    &[(Figure::new(Latency, 8), Target::Within(0.1)), (Figure::new(Rate, 8), Target::Within(0.1))];

/// Likewise for MPI's threads, each of which exchanges with its own rank.
pub const MPI_THREADS_AGAINST_PROCESSES: &[(Figure, Target)] =
    &[(Figure::new(Latency, 8), Target::AtMost(1.2))];

/// A typed, matched message to a plain one.
pub const COMM_AGAINST_DEVICE: &[(Figure, Target)] =
    &[(Figure::new(Latency, 8), Target::AtMost(1.15))];

/// A program's size is that of each rank's keys, distances or strip.
pub const AGAINST_RSMPI: [Figure; 8] = [
    Figure::new(Latency, 8),
    Figure::new(AllReduce, 8),
    Figure::new(Sort, 8 * KIB),
    Figure::new(Sort, MIB),
    Figure::new(Bfs, 4 * KIB),
    Figure::new(Bfs, 256 * KIB),
    Figure::new(Cg, KIB),
    Figure::new(Cg, 8 * KIB),
];

/// Those against vader, or on two hosts the tcp BTL, that hold under `conditions`.
pub fn against_open_mpi(conditions: Conditions, hosts: bool) -> &'static [(Figure, Target)] {
    match (conditions, hosts) {
        (Conditions { ranks: Some(3..), .. }, true) => COLLECTIVES_AGAINST_TCP,
        (Conditions { touch: true, .. } | Conditions { ranks: Some(3..), .. }, _) => &[],
        (Conditions { threads: false, no_cma: false, .. }, false) => AGAINST_VADER,
        (Conditions { threads: false, no_cma: false, .. }, true) => AGAINST_TCP,
        (Conditions { threads: true, no_cma: false, .. }, false) => WITH_THREADS,
        (Conditions { threads: false, no_cma: true, .. }, false) => WITHOUT_CMA,
        _ => &[],
    }
}

/// The patterns of applications, whose times are also averaged.
pub const APPLICATION_PATTERNS: [Figure; 7] = [
    Figure::new(Halo, 256),
    Figure::new(Halo, 8 * KIB),
    Figure::new(Halo, 128 * KIB),
    Figure::new(Strided, 64 * KIB),
    Figure::new(Transpose, 2 * MIB),
    Figure::new(Dot, 8),
    Figure::new(Updates, 16),
];

/// The other patterns on one node.
pub const HARD_PATTERNS: [Figure; 2] = [Figure::new(Deep, 8), Figure::new(Busy, 256 * KIB)];

/// The geometric means of the times over the best peer's.
pub const MEAN_OF_SWEEPS: Target = Target::AtMost(0.7);
pub const MEAN_OF_APPLICATION_PATTERNS: Target = Target::AtMost(0.82);

pub fn mean_of_collectives(conditions: Conditions) -> Target {
    Target::AtMost(if conditions.is_crowded() { 0.75 } else { 0.7 })
}

/// A barrier, and sweeps from 8 B to 1 MiB.
pub fn collectives() -> Vec<Figure> {
    let sweep = |metric| (3..=20).map(move |exponent| Figure::new(metric, 1 << exponent));
    let sweeps = [AllReduce, Broadcast, AllGather, AllToAll].into_iter().flat_map(sweep);
    [Figure::new(Barrier, 0)].into_iter().chain(sweeps).collect()
}

/// For the time over the best peer's.
pub fn against_best_peer(Figure { metric, size }: Figure, conditions: Conditions) -> Target {
    Target::AtMost(match (metric, size.0) {
        (Barrier, _) | (AllReduce, 8) => 0.55,
        _ if conditions.is_crowded() => 1.15,
        // That is for near cores. Far ones are allowed 0.8.
        (Latency, 8) if conditions.is_rsmpi => 0.65,
        (Sort | Bfs | Cg, _) => 1.0,
        (Latency, 8) => 0.85,
        (Latency, bytes) if bytes == 4 * KIB => 0.75,
        (Latency, bytes) if bytes == 64 * KIB => 0.9,
        (Rate | Bandwidth, 8) => 0.75,
        (TwoWay, bytes) if bytes >= 64 * KIB && !conditions.touch => 1.25,
        (Deep, _) => 0.5,
        (Busy, _) => 1.25,
        _ => 1.05,
    })
}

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
    fn is_met_by(self, ratio: f64) -> bool {
        match self {
            Self::AtMost(limit) => ratio <= limit,
            Self::AtLeast(limit) => ratio >= limit,
            Self::Within(margin) => (1.0 - margin..=1.0 + margin).contains(&ratio),
        }
    }

    pub fn verdict(self, ratio: f64) -> String {
        format!("{self} {}", if self.is_met_by(ratio) { "met" } else { "MISSED" })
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
