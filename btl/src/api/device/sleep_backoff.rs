//! Breaks the rhythm in which two ends put each other to sleep.
//!
//! Where waking takes longer than a device spins, as on a busy virtual machine, each answer comes
//! just after its asker has fallen asleep, and so on for ever. One end staying awake ends that.
//! It is tried ever more rarely, so traffic that is merely slow costs little.

use std::time::{Duration, Instant};

/// Sleeps that start within this of each other are one run.
const RUN_GAP: Duration = Duration::from_millis(50);
const SHORTEST_RUN: u32 = 4;
const VIGIL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct SleepBackoff {
    latest: Option<Instant>,
    run: u32,
}

impl SleepBackoff {
    pub(super) fn allow_one(&self, now: Instant) -> bool {
        let keeps_vigil = self.run >= SHORTEST_RUN && self.run.is_power_of_two();
        !keeps_vigil || self.latest.is_none_or(|latest| now - latest >= VIGIL)
    }

    pub(super) fn count_one(&mut self, now: Instant) {
        let continues_run = self.latest.replace(now).is_some_and(|latest| now - latest < RUN_GAP);
        self.run = if continues_run { self.run.wrapping_add(1) } else { 1 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ticks, `period` apart, at which a device that is idle between them may not sleep.
    fn vigils(period: Duration, ticks: u32) -> Vec<u32> {
        let (start, mut sleep_backoff) = (Instant::now(), SleepBackoff::default());
        let is_refused = |tick: &u32| {
            let now = start + period * *tick;
            let allowed = sleep_backoff.allow_one(now);
            allowed.then(|| sleep_backoff.count_one(now)).is_none()
        };
        (0..ticks).filter(is_refused).collect()
    }

    #[test]
    fn a_run_of_naps_is_interrupted_soon_and_then_ever_more_rarely() {
        let refused = vigils(Duration::from_millis(1), 100_000);
        assert_eq!(refused[0], SHORTEST_RUN);
        assert!(refused.len() < 300, "{}", refused.len());
    }

    #[test]
    fn sparse_traffic_never_keeps_a_device_awake() {
        assert_eq!(vigils(RUN_GAP, 100), []);
    }
}
