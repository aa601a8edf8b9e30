//! How far away a reader of shared memory is, by the time that one of its cache lines takes to come over.
//!
//! The topology cannot say: unbound ranks move, and so do the cores of a virtual machine.

use std::time::{Duration, Instant};

/// Timings are 10 to 30 ns between cores that share a last-level cache, and over 100 ns otherwise.
const NEAR: Duration = Duration::from_nanos(50);

/// So many timings in a row change the verdict. An interrupt spoils one.
const CONVINCING: u8 = 3;

/// Far until shown otherwise, since that mistake costs less.
#[derive(Default)]
pub(crate) struct Distance {
    is_near: bool,
    doubts: u8,
}

impl Distance {
    #[inline(always)]
    pub(crate) fn is_near(&self) -> bool {
        self.is_near
    }

    /// Times `fetch`, which loads a word of the reader's and says whether it had changed.
    #[inline(never)]
    pub(crate) fn measure(&mut self, fetch: impl FnOnce() -> bool) {
        let start = Instant::now();
        let came_over = fetch();
        let end = Instant::now();
        if came_over {
            let clock_itself = end.elapsed();
            self.weigh((end - start).saturating_sub(clock_itself));
        }
    }

    fn weigh(&mut self, crossing: Duration) {
        self.doubts = if (crossing < NEAR) == self.is_near { 0 } else { self.doubts + 1 };
        if self.doubts == CONVINCING {
            *self = Self { is_near: !self.is_near, doubts: 0 };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_of_timings_changes_the_verdict() {
        let mut distance = Distance::default();
        let verdicts = [30, 30, 30, 5000, 30, 140, 140, 140, 30].map(|nanoseconds| {
            distance.weigh(Duration::from_nanos(nanoseconds));
            u8::from(distance.is_near())
        });
        assert_eq!(verdicts, [0, 0, 1, 1, 1, 1, 1, 0, 0]);
    }

    #[test]
    fn a_line_that_never_left_says_nothing() {
        let mut distance = Distance::default();
        (0..100).for_each(|_| distance.measure(|| false));
        assert!(!distance.is_near());
    }
}
