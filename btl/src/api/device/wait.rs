//! How a call blocks: it spins, then sleeps, and watches for waits that cannot end.

use std::thread;
use std::time::{Duration, Instant};

use bytelane_status::{Deed, Need, Peer, Terms};

use super::foreign_progress::ForeignPolls;
use super::sleep_backoff::SleepBackoff;
use super::{State, leaving};
use crate::base::error::abort_on_panic;
use crate::messaging::RequestId;
use crate::raw::Awaited;
use crate::sys::wait_readable;
use crate::{Error, Result};

/// A look at the clock costs as much as several polls.
pub(crate) const POLLS_PER_LOOK: u32 = 128;

/// A peer that has not answered by now may be waiting for this very core.
const YIELD_AFTER: Duration = Duration::from_micros(10);

/// A wait that lasts this long is shown to the monitor.
const LONG_WAIT: Duration = Duration::from_micros(50);

/// What one of a device's waits leaves for the next.
#[derive(Default)]
pub(super) struct Waiter {
    backoff: SleepBackoff,
    foreign: ForeignPolls,
}

/// One blocking call.
pub(crate) struct Wait {
    awaited: Awaited,
    timeout: Option<Duration>,
    /// It fails if it provably cannot end. One that can time out, or be woken, always can end.
    may_deadlock: bool,
    may_fail: bool,
    shown: Option<bytelane_status::Waiter>,
    /// Found out when it first matters.
    may_poll_foreign: Option<bool>,
    /// When the wait was first seen to be a long one, and when something last happened.
    times: Option<(Instant, Instant)>,
}

impl Wait {
    #[inline(always)]
    pub(super) fn new(awaited: Awaited, timeout: Option<Duration>) -> Self {
        let may_deadlock = timeout.is_none() && !matches!(awaited, Awaited::Message);
        Self {
            awaited,
            timeout,
            may_deadlock,
            may_fail: true,
            shown: None,
            may_poll_foreign: None,
            times: None,
        }
    }

    /// One that never fails, for operations that are sure to end while their peers run.
    pub(crate) fn to_the_end() -> Self {
        Self { may_fail: false, ..Self::for_communicator(Awaited::Operations) }
    }

    /// Its requests can end a wait in ways that the search for deadlocks does not know of.
    pub(crate) fn for_communicator(awaited: Awaited) -> Self {
        Self { may_deadlock: false, ..Self::new(awaited, None) }
    }

    /// Repeats `attempt` until it yields something or fails.
    #[inline(always)]
    pub(super) fn repeat<T>(
        mut self,
        state: &mut State,
        mut attempt: impl FnMut(&mut State) -> Result<Option<T>>,
    ) -> Result<T> {
        let outcome = 'waiting: loop {
            for _ in 0..POLLS_PER_LOOK {
                if let Some(outcome) = attempt(state).transpose() {
                    break 'waiting outcome;
                }
            }
            if let Err(error) = self.pause(state) {
                break Err(error);
            }
        };
        if self.may_deadlock && self.times.is_some() {
            state.raw.end_search_for_deadlock();
        }
        outcome
    }

    /// Takes `step`s until `is_over`, if that is not so already.
    #[inline]
    pub(super) fn until(
        self,
        state: &mut State,
        step: impl Fn(&mut State),
        mut is_over: impl FnMut(&mut State) -> bool,
    ) -> Result<()> {
        if is_over(state) {
            return Ok(());
        }
        self.repeat(state, |state| {
            step(state);
            Ok(is_over(state).then_some(()))
        })
    }

    #[cold]
    fn pause(&mut self, state: &mut State) -> Result<()> {
        let awaited = self.awaited;
        let describe = |state: &mut State, needs: &mut _| {
            state.raw.describe(awaited, needs, |_, need| Some(need))
        };
        self.plan_pause(state, describe).map(|pause| pause.take(state))
    }

    /// Follows so many polls in vain. It arms the device if it is time to sleep. `describe` lists all
    /// that could end the wait.
    pub(crate) fn plan_pause(
        &mut self,
        state: &mut State,
        describe: impl FnOnce(&mut State, &mut Vec<Need>),
    ) -> Result<Pause> {
        let (now, is_active) = (Instant::now(), state.raw.fast_path().take_activity());
        let (start, last_active) = self.times.get_or_insert((now, now));
        if is_active {
            *last_active = now;
        }
        let (start, waited, idle) = (*start, now - *start, now - *last_active);
        let is_overdue = idle >= state.roster.engine.settings().values.spin;
        self.show(state, (start, now), is_overdue, describe);
        let expired = self.timeout.filter(|&timeout| waited >= timeout);
        let limits = [
            self.timeout.map(|timeout| timeout.saturating_sub(waited)),
            self.check_that_it_can_end(state, now)?,
            state.waiter.foreign.poll(&state.roster, now, &mut self.may_poll_foreign),
            state.raw.fast_path().fetch_ahead_due(),
        ];
        let is_for_message = matches!(self.awaited, Awaited::Message);
        let is_sleepy = expired.is_none()
            && !is_active
            && is_overdue
            && state.waiter.backoff.allow_one(now)
            && state.raw.arm_for(is_for_message);
        if is_for_message && state.waker.take() {
            return Err(Error::Woken);
        }
        if self.may_fail {
            state.roster.check_for_abort()?;
        }
        expired.map_or(Ok(()), |timeout| Err(Error::Timeout(timeout)))?;
        Ok(match () {
            () if is_sleepy => Pause::Sleep(now, limits.into_iter().flatten().min()),
            () if idle >= YIELD_AFTER => Pause::Yield,
            () => Pause::None,
        })
    }

    /// Tells the monitor of a wait that is long, or `may_sleep`. One for threads is time spent computing.
    fn show(
        &mut self,
        state: &mut State,
        (start, now): (Instant, Instant),
        may_sleep: bool,
        describe: impl FnOnce(&mut State, &mut Vec<Need>),
    ) {
        let is_long = may_sleep || now - start >= LONG_WAIT;
        let monitor = state.roster.engine.monitor().filter(|it| is_long || it.is_profiled());
        let Some(monitor) = monitor.filter(|_| !matches!(self.awaited, Awaited::Threads)) else {
            return;
        };
        let shown = self.shown.get_or_insert_with(|| {
            let may_be_woken = matches!(self.awaited, Awaited::Message) && state.waker.is_shared();
            let has_way_out = self.timeout.is_some() || may_be_woken;
            monitor.begin_wait(
                start,
                Terms { device: state.raw.index(), needs_all: false, has_way_out },
            )
        });
        if may_sleep || shown.is_due(now) {
            let call = if let Awaited::Call(call) = self.awaited { call } else { "its operations" };
            shown.look(now, |needs| {
                describe(state, needs);
                needs.extend(
                    needs.is_empty().then(|| Need::new(Deed::Other(call.into()), Peer::Unknown)),
                );
            });
        }
    }

    /// Returns how soon to check again, if no event will say.
    fn check_that_it_can_end(&self, state: &mut State, now: Instant) -> Result<Option<Duration>> {
        match (self.awaited, self.timeout) {
            (Awaited::Message, None) => leaving::check_for_senders(state).map(|()| None),
            (Awaited::Call(_), _) => leaving::check_for_members(state).map(|()| None),
            _ if self.may_deadlock => state.raw.search_for_deadlock(self.awaited, now),
            _ => Ok(None),
        }
    }
}

/// What a wait does before it polls again.
pub(crate) enum Pause {
    None,
    Yield,
    /// From when, and for at most how long.
    Sleep(Instant, Option<Duration>),
}

impl Pause {
    pub(crate) fn is_armed(&self) -> bool {
        matches!(self, Self::Sleep(..))
    }

    pub(crate) fn take(self, state: &mut State) {
        match self {
            Self::None => {}
            Self::Yield => thread::yield_now(),
            Self::Sleep(now, limit) => {
                state.waiter.backoff.count_one(now);
                wait_readable(&state.raw, limit);
            }
        }
    }
}

/// Waits, within the time-out, for something that the ends of operations bring about.
#[inline]
pub(super) fn for_operations(
    state: &mut State,
    is_over: impl FnMut(&mut State) -> bool,
) -> Result<()> {
    Wait::new(Awaited::Operations, state.timeout).until(state, State::progress_and_fetch, is_over)
}

pub(super) fn has_ended(request: RequestId) -> impl Fn(&mut State) -> bool + Copy {
    move |state| !state.raw.fast_path().messenger.requests.is_running(request)
}

/// Waits, however long it takes, for a request that borrows the caller's memory.
pub(super) fn for_borrower(
    state: &mut State,
    request: RequestId,
    step: impl Fn(&mut State) + Copy,
) -> Result<u64> {
    // Unwinding would free memory that a peer may still be copying.
    let waited = abort_on_panic(|| {
        Wait::new(Awaited::Operations, None).until(state, step, has_ended(request)).inspect_err(
            |_| {
                state.raw.state().cancel(request);
                _ = Wait::to_the_end().until(state, step, has_ended(request));
            },
        )
    });
    let result = state.raw.fast_path().messenger.requests.claim(request).0.result;
    result.map_err(|error| waited.err().unwrap_or(error))
}
