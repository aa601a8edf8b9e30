//! One way between the two ends of a link.

use bytelane_fabric::{self as fabric, Grade};

use super::liveness::Liveness;
use super::trial::Trial;

/// A pair of endpoints, one at each end.
pub(super) struct Path {
    pub(super) rail: usize,
    pub(super) far_rail: usize,
    pub(super) address: fabric::Peer,
    pub(super) grade: Grade,
    /// It carries frames or stripes. Otherwise it is a spare.
    pub(super) is_used: bool,
    /// It failed while in use, so the provider may still hold operations on it.
    pub(super) is_abandoned: bool,
    pub(super) trial: Trial,
    /// The chunks that the provider holds, and their bytes.
    pub(super) chunks: usize,
    pub(super) load: usize,
    pub(super) liveness: Liveness,
}

impl Path {
    pub(super) fn new(
        (rail, far_rail): (usize, usize),
        address: fabric::Peer,
        grade: Grade,
    ) -> Self {
        let (is_used, is_abandoned, trial, chunks, load, liveness) = Default::default();
        Self {
            rail,
            far_rail,
            address,
            grade,
            is_used,
            is_abandoned,
            trial,
            chunks,
            load,
            liveness,
        }
    }
}
