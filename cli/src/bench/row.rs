//! The result for one size.

use serde::{Deserialize, Serialize};

use super::benchmark::Unit;
use super::sampling::Timing;

/// Users' scripts rely on `size`, `value` and `unit`.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Row {
    pub size: usize,
    /// The median.
    pub value: f64,
    pub unit: Unit,
    /// The slow tail, so for a throughput it lies below the median.
    pub p99: f64,
    pub mean: f64,
    pub samples: usize,
    /// The most, if lanes differ.
    pub transfers_per_sample: usize,
}

impl Row {
    pub fn of_lanes(size: usize, unit: Unit, lanes: &[Timing]) -> Self {
        let figure = |seconds: fn(&Timing) -> f64| unit.figure(size, lanes.iter().map(seconds));
        let batches = lanes.iter().map(|lane| lane.transfers_per_sample);
        Self {
            size,
            value: figure(|lane| lane.median),
            unit,
            p99: figure(|lane| lane.p99),
            mean: figure(|lane| lane.mean),
            samples: lanes.iter().map(|lane| lane.samples).sum(),
            transfers_per_sample: batches.max().unwrap_or(0),
        }
    }
}
