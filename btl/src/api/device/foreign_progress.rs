//! Keeps a blocked call from starving another library, which moves data only while it is called.

use std::time::{Duration, Instant};

use crate::api::job::Roster;

/// The library has no file descriptor to sleep on, so a blocked call wakes this often.
const POLL_EVERY: Duration = Duration::from_millis(1);

/// Such a library: MPI, in a job that was joined through it.
pub(crate) trait ForeignProgress: Send + Sync {
    /// Whether the calling function may poll. The answer holds until it returns.
    fn may_poll(&self) -> bool;

    /// Does what the library has pending, without waiting.
    fn poll(&self);
}

/// When a device next polls it.
#[derive(Default)]
pub(super) struct ForeignPolls(Option<Instant>);

impl ForeignPolls {
    /// Polls if that is due, and says how soon to come back. A blocking call keeps `may_poll`.
    pub(super) fn poll(
        &mut self,
        roster: &Roster,
        now: Instant,
        may_poll: &mut Option<bool>,
    ) -> Option<Duration> {
        let (library, next) = (roster.foreign_progress.get()?, self.0.get_or_insert(now));
        if now >= *next {
            *next = now + POLL_EVERY;
            if *may_poll.get_or_insert_with(|| library.may_poll()) {
                library.poll();
            }
        }
        (*may_poll != Some(false)).then(|| *next - now)
    }
}
