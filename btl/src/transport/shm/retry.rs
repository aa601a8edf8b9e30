//! When to send again the handshakes that the kernel has refused.
//!
//! All processes of a user together may have only `ulimit -n` descriptors in flight: sent over a
//! Unix socket, and not yet received. Nothing announces that there is room again, so a timer wakes
//! the service thread. That goes on receiving meanwhile, which is what makes the room.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use crate::Result;
use crate::base::error::Doing;
use crate::base::stalls::StallReporter;

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// Readable when an attempt is due.
pub(super) struct Retry {
    timer: OwnedFd,
    waiting_since: Option<Instant>,
    stalls: Arc<StallReporter>,
}

impl Retry {
    pub(super) fn new(stalls: Arc<StallReporter>) -> Result<Self> {
        Ok(Self {
            timer: timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)
                .doing("make a timer")?,
            waiting_since: None,
            stalls,
        })
    }

    /// Asks for an attempt, unless one is coming.
    pub(super) fn schedule(&mut self) {
        if self.waiting_since.is_none() {
            self.reschedule();
        }
    }

    /// Asks for another attempt. Each pause doubles the wait so far.
    pub(super) fn reschedule(&mut self) {
        let waited = self.waiting_since.get_or_insert_with(Instant::now).elapsed();
        if self.stalls.limit().is_some_and(|limit| waited >= limit) {
            self.stalls.report(
                0,
                "local peers to connect, as this user's processes have too many file descriptors \
                 in flight; resume any that are stopped, or raise `ulimit -n`",
            );
        }
        self.set_timer(waited.clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    }

    pub(super) fn cancel(&mut self) {
        self.waiting_since = None;
        self.set_timer(Duration::ZERO);
    }

    /// Also makes it unreadable. Zero stops it.
    fn set_timer(&self, pause: Duration) {
        let it_value = pause.try_into().expect("a pause is short");
        let once = Itimerspec { it_value, it_interval: Timespec::default() };
        timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once).expect("it is a timer");
    }
}

impl AsFd for Retry {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.timer.as_fd()
    }
}
