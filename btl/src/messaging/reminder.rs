//! When to remind a peer whose program is not polling that something waits for its CPU.

use std::time::{Duration, Instant};

const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Since when the present pause has run, and how long it is. The default has not started waiting.
#[derive(Default)]
pub(super) struct Reminder(Option<(Instant, Duration)>);

impl Reminder {
    /// The pause is `first` to begin with, and doubles with each reminder.
    pub(super) fn is_due(&mut self, first: Duration, now: Instant) -> bool {
        let (since, pause) = self.0.get_or_insert((now, first));
        let is_due = now - *since >= *pause;
        if is_due {
            (*since, *pause) = (now, LONGEST_PAUSE.min(*pause * 2));
        }
        is_due
    }

    /// The peer has done something.
    pub(super) fn reset(&mut self) {
        self.0 = None;
    }
}
