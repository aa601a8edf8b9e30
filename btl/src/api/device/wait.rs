//! Spinning, sleeping and being woken.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{mem, task, thread};

use super::inbox::GPU_OFFER_GRACE;
use super::operations::Id;
use super::stall::Awaited;
use super::{Device, State};
use crate::base::error::abort_on_panic;
use crate::settings::Values;
use crate::sys::{Doorbell, wait_readable};
use crate::{Error, Peer, Result};

/// A look at the clock costs as much as several polls.
const POLLS_PER_LOOK: u32 = 128;

/// A peer that has not answered by now may be waiting for this very core.
const YIELD_AFTER: Duration = Duration::from_micros(10);

/// Lets any thread interrupt a device's wait for a message. Get one from [`Device::waker`].
///
/// It converts into a [`std::task::Waker`].
#[derive(Clone, Debug)]
pub struct Waker(Arc<Alarm>);

#[derive(Debug)]
struct Alarm {
    raised: AtomicBool,
    doorbell: Arc<Doorbell>,
}

impl Waker {
    pub(super) fn new(doorbell: Arc<Doorbell>) -> Self {
        Self(Arc::new(Alarm { raised: AtomicBool::new(false), doorbell }))
    }

    /// Makes the device's file descriptor readable. The receive that is waiting, or else the next
    /// that has to, fails with [`Error::Woken`], unless [`Device::arm`] notices first.
    pub fn wake(&self) {
        task::Wake::wake_by_ref(&self.0);
    }

    fn take(&self) -> bool {
        // Acquire: pairs with the store in `wake_by_ref`.
        self.0.raised.load(Ordering::Relaxed) && self.0.raised.swap(false, Ordering::Acquire)
    }
}

impl task::Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // Release: pairs with the swap in `Waker::take`, so the woken thread sees why.
        self.raised.store(true, Ordering::Release);
        self.doorbell.ring();
    }
}

impl From<Waker> for task::Waker {
    fn from(waker: Waker) -> Self {
        waker.0.into()
    }
}

impl Device {
    /// A way for other threads to wake this device's.
    pub fn waker(&self) -> Waker {
        self.state.waker.clone()
    }

    /// Prepares for an event loop to wait on the device's file descriptor. Call it before each wait.
    ///
    /// If it returns true, the descriptor will be readable once a `try_` call is worth repeating.
    /// If false, that is so already: a message awaits, an operation has ended, or a [`Waker`] has
    /// been used.
    ///
    /// Neither this nor the descriptor lets MPI make progress: an event loop tests MPI's requests
    /// itself.
    pub fn arm(&mut self) -> bool {
        let state = &mut **self.state;
        state.retire_lent();
        let has_news = mem::take(&mut state.operations.has_news) || state.next_letter().is_some();
        // Arming clears the doorbell, so the waker is looked at after it.
        !has_news && state.raw.arm() && !state.waker.take()
    }
}

/// The state of one blocking call between its attempts.
pub(super) struct Wait {
    timeout: Option<Duration>,
    awaited: Awaited,
    has_stalled: bool,
    /// Found out when it first matters.
    may_poll_foreign: Option<bool>,
    polls: u32,
    /// When the wait was first seen to be a long one, and when something last happened.
    times: Option<(Instant, Instant)>,
}

impl Wait {
    #[inline(always)]
    pub(super) fn new(timeout: Option<Duration>) -> Self {
        Self {
            timeout,
            awaited: Awaited::Work,
            has_stalled: false,
            may_poll_foreign: None,
            polls: 0,
            times: None,
        }
    }

    #[inline(always)]
    pub(super) fn for_message(timeout: Option<Duration>) -> Self {
        Self { awaited: Awaited::Message, ..Self::new(timeout) }
    }

    pub(super) fn for_room(timeout: Option<Duration>, peer: Peer) -> Self {
        Self { awaited: Awaited::Room(peer), ..Self::new(timeout) }
    }

    /// Call it after each failed attempt, with no progress made in between.
    #[inline(always)]
    pub(super) fn pause(&mut self, state: &mut State) -> Result<()> {
        self.polls += 1;
        if self.polls < POLLS_PER_LOOK { Ok(()) } else { self.look_at_the_clock(state) }
    }

    #[cold]
    fn look_at_the_clock(&mut self, state: &mut State) -> Result<()> {
        self.polls = 0;
        let now = Instant::now();
        let (start, last_active) = self.times.get_or_insert((now, now));
        let active = mem::take(&mut state.active) | state.raw.take_activity();
        if active {
            *last_active = now;
        }
        let (waited, idle) = (now - *start, now - *last_active);
        let expired = self.timeout.filter(|&timeout| waited >= timeout);
        let Values { spin, stall_notice, .. } = state.roster.engine.settings().values;
        let until_stall = (!self.has_stalled && !stall_notice.is_zero())
            .then(|| stall_notice.saturating_sub(idle));
        if until_stall == Some(Duration::ZERO) {
            self.has_stalled = true;
            state.tell_of_stall(self.awaited);
        }
        let until_foreign_poll = state.poll_foreign(now, &mut self.may_poll_foreign);
        let sleepy = expired.is_none()
            && !active
            && idle >= spin
            && state.sleep_backoff.allow_one(now)
            && state.raw.arm();
        if matches!(self.awaited, Awaited::Message) && state.waker.take() {
            return Err(Error::Woken);
        }
        if sleepy {
            state.sleep_backoff.count_one(now);
            let left = self.timeout.map(|timeout| timeout - waited);
            let grace = state.inbox.passed_over.map(|_| GPU_OFFER_GRACE);
            let limits = [left, grace, until_stall, until_foreign_poll];
            wait_readable(&state.raw, limits.into_iter().flatten().min());
        } else if idle >= YIELD_AFTER {
            thread::yield_now();
        }
        expired.map_or(Ok(()), |timeout| Err(Error::Timeout(timeout)))
    }
}

impl State {
    /// Fails only by timing out.
    #[inline]
    pub(super) fn tend_until(
        &mut self,
        timeout: Option<Duration>,
        is_over: impl FnMut(&mut Self) -> bool,
    ) -> Result<()> {
        self.repeat_until(Self::tend, timeout, is_over)
    }

    #[inline]
    fn repeat_until(
        &mut self,
        step: impl Fn(&mut Self),
        timeout: Option<Duration>,
        mut is_over: impl FnMut(&mut Self) -> bool,
    ) -> Result<()> {
        let mut wait = Wait::new(timeout);
        while !is_over(self) {
            wait.pause(self)?;
            step(self);
        }
        Ok(())
    }

    /// Waits, however long it takes, for an operation that borrows the caller's memory.
    pub(super) fn finish_lending(&mut self, id: Id, step: impl Fn(&mut Self)) -> Result<u64> {
        // Unwinding would free memory that a peer may still be copying.
        abort_on_panic(|| self.repeat_until(step, None, |state| !state.operations.is_running(id)))?;
        self.operations.claim(id).0
    }
}
