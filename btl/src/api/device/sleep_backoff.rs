//! Breaks the rhythm in which two ends put each other to sleep.
//!
//! Where waking takes longer than a device spins, as on a busy virtual machine, each answer comes
//! just after its asker has fallen asleep, and so on for ever. One end staying awake ends that.
//! It is tried ever more rarely, so traffic that is merely slow costs little.

use std::time::{Duration, Instant};

/// Sleeps that start within this of each other are one run.
const RUN_GAP: Duration = Duration::from_millis(50);
const SHORTEST_RUN: u32 = 4;
/// How long a device then stays awake.
const AWAKE_FOR: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct SleepBackoff {
    latest: Option<Instant>,
    run: u32,
}

impl SleepBackoff {
    pub(super) fn allow_one(&self, now: Instant) -> bool {
        let stays_awake = self.run >= SHORTEST_RUN && self.run.is_power_of_two();
        !stays_awake || self.latest.is_none_or(|latest| now - latest >= AWAKE_FOR)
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
    fn refusals(period: Duration, ticks: u32) -> Vec<u32> {
        let (start, mut sleep_backoff) = (Instant::now(), SleepBackoff::default());
        let is_refused = |tick: &u32| {
            let now = start + period * *tick;
            let allowed = sleep_backoff.allow_one(now);
            allowed.then(|| sleep_backoff.count_one(now)).is_none()
        };
        (0..ticks).filter(is_refused).collect()
    }

    #[test]
    fn a_run_of_sleeps_is_interrupted_soon_and_then_ever_more_rarely() {
        let refused = refusals(Duration::from_millis(1), 100_000);
        assert_eq!(refused[0], SHORTEST_RUN);
        assert!(refused.len() < 300, "{}", refused.len());
    }

    #[test]
    fn sparse_traffic_never_keeps_a_device_awake() {
        assert_eq!(refusals(RUN_GAP, 100), []);
    }
}
