//! A communicator's collectives take turns at its group, in the order in which they were called.

use std::cell::Cell;
use std::future::poll_fn;
use std::hint::black_box;
use std::rc::Rc;
use std::task::Poll;

use super::context::Context;
use super::{Comm, Request};
use crate::Result;
use crate::raw::{Awaited, Collective, Group};

/// They take a few microseconds. After a longer wait, the cost of a future hardly shows.
const QUICK_LOOKS: u32 = 128;

pub(super) struct Queue {
    /// Nothing during a turn.
    group: Cell<Option<Box<Group>>>,
    called: Cell<u64>,
    ended: Cell<u64>,
}

impl Queue {
    pub(super) fn new(group: Group) -> Self {
        Self { group: Some(Box::new(group)).into(), called: 0.into(), ended: 0.into() }
    }
}

/// The right to run collectives. It is lent only to futures that are polled to their end.
pub(super) struct Turn<'a> {
    context: &'a Context,
    group: Box<Group>,
}

impl Turn<'_> {
    pub(super) fn rank(&self) -> u32 {
        self.context.members.rank
    }

    pub(super) fn size(&self) -> usize {
        self.context.members.in_job.len()
    }

    /// # Safety
    /// The call's memory must be valid until this has been awaited, and its outputs otherwise unused.
    pub(super) async unsafe fn run(
        &mut self,
        call: &Collective<'_>,
        fingerprint: u32,
    ) -> Result<()> {
        // SAFETY: the caller's promise, and whoever has a turn is polled to its end.
        unsafe { self.group.run(self.context, call, fingerprint) }.await.map(drop)
    }
}

/// It takes its place in line at once, and not when it is first polled.
fn in_turn<T>(
    context: Rc<Context>,
    work: impl AsyncFnOnce(&mut Turn<'_>) -> T,
) -> impl Future<Output = T> {
    let place = context.collectives.called.replace(context.collectives.called.get() + 1);
    async move {
        let queue = &context.collectives;
        let take = || (queue.ended.get() == place).then(|| queue.group.take()).flatten();
        let group = poll_fn(|_| take().map_or(Poll::Pending, Poll::Ready)).await;
        let mut turn = Turn { context: &context, group };
        context.progress.needs.borrow_mut().note_collective(context.id, None);
        let outcome = work(&mut turn).await;
        context.progress.needs.borrow_mut().end_collective(context.id);
        queue.group.set(Some(turn.group));
        queue.ended.set(place + 1);
        outcome
    }
}

impl Comm {
    /// Blocks until `work` has had its turn.
    pub(super) fn take_turn<T>(&self, work: impl AsyncFnOnce(&mut Turn<'_>) -> T) -> T {
        let awaited = Awaited::Call("a collective");
        self.context.progress.finish(awaited, in_turn(self.context.clone(), work))
    }

    /// Runs one collective to its end.
    ///
    /// # Safety
    /// Its memory must be valid for the call, and its outputs otherwise unused.
    #[inline(always)]
    pub(super) unsafe fn run(&self, call: &Collective<'_>, fingerprint: u32) -> Result<()> {
        let context = &*self.context;
        if context.progress.is_quiet()
            && let Some(mut group) = context.collectives.group.take()
        {
            // SAFETY: the caller's promise. No other is in line, so the next turn is this call's.
            let ran = unsafe { group.try_run(context, (call, fingerprint), QUICK_LOOKS) };
            context.collectives.group.set(Some(group));
            if ran.is_some() {
                return Ok(());
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.run_slowly(&black_box(*call), fingerprint) }
    }

    #[inline(never)]
    unsafe fn run_slowly(&self, call: &Collective<'_>, fingerprint: u32) -> Result<()> {
        // SAFETY: as for `run`.
        self.take_turn(async |turn| unsafe { turn.run(call, fingerprint) }.await)
    }
}

/// Starts `work`, which has its turn whatever becomes of the request.
pub(super) fn start<T: 'static>(
    context: &Rc<Context>,
    work: impl AsyncFnOnce(&mut Turn<'_>) -> Result<T> + 'static,
) -> Request<T> {
    Request::spawn(context, "a collective", in_turn(context.clone(), work))
}
