//! One thread's device, with all that is under way on it. Waiting for anything moves everything along.

use std::cell::{Cell, OnceCell, RefCell, RefMut};
use std::mem;
use std::pin::{Pin, pin};
use std::task::{self, Poll, Waker};

use slab::Slab;

use super::inbox::Inbox;
use super::needs::Needs;
use super::reactor::Reactor;
use super::scope::Started;
use crate::api::device::{POLLS_PER_LOOK, State, TYPE_NAMES, Wait};
use crate::base::error::abort_on_panic;
use crate::messaging::Limits;
use crate::raw::{self, Awaited, Envelope};
use crate::{Device, Error, Result};

type Task = Pin<Box<dyn Future<Output = ()>>>;

pub(super) struct Progress {
    /// Nothing once it is closed.
    device: RefCell<Option<Device>>,
    /// The device's own, which are lifted meanwhile: the program's memory bounds its requests.
    limits: Limits,
    inbox: RefCell<Inbox>,
    /// Sends and collectives that no caller polls, oldest first. Each keeps this alive until it ends.
    tasks: RefCell<Vec<Task>>,
    task_count: Cell<usize>,
    /// Something has ended since futures were last woken.
    has_news: Cell<bool>,
    is_armed: Cell<bool>,
    /// Why the present wait cannot end well. Whatever would wait further for a peer fails with it.
    interruption: RefCell<Option<Error>>,
    /// The first failure of a request that the program has dropped.
    unseen: RefCell<Option<Error>>,
    reactor: OnceCell<Reactor>,
    pub(super) needs: RefCell<Needs>,
    /// Kept for its memory.
    pub(super) idle_scope: Cell<Started>,
    /// What frees each open window. Other ranks wait for that, even if the program has leaked it.
    pub(super) windows: RefCell<Slab<Box<dyn FnOnce()>>>,
}

impl Progress {
    pub(super) fn new(mut device: Device) -> Self {
        let limits = device.state().raw.replace_limits(Limits::NONE);
        let mut inbox = Inbox::default();
        inbox.names = mem::take(&mut device.state().type_names);
        let (tasks, task_count, has_news, is_armed, interruption, unseen, reactor) =
            Default::default();
        let device = Some(device).into();
        Self {
            device,
            limits,
            inbox: inbox.into(),
            tasks,
            task_count,
            has_news,
            is_armed,
            interruption,
            unseen,
            reactor,
            needs: RefCell::default(),
            idle_scope: Cell::default(),
            windows: RefCell::default(),
        }
    }

    #[inline(always)]
    pub(super) fn device(&self) -> RefMut<'_, State> {
        RefMut::map(self.device.borrow_mut(), |device| {
            device.as_mut().expect("a communicator ends with the call that gave it").state()
        })
    }

    pub(super) fn is_open(&self) -> bool {
        self.device.borrow().is_some()
    }

    #[inline(always)]
    pub(super) fn inbox(&self) -> RefMut<'_, Inbox> {
        self.inbox.borrow_mut()
    }

    /// The service thread takes in no message while `work` runs.
    pub(super) fn with_inbox<T>(&self, work: impl FnOnce(&mut Inbox, &mut raw::State) -> T) -> T {
        work(&mut self.inbox(), &mut self.device().raw.state())
    }

    /// Whether nothing is under way, so that a call may go straight to the device.
    #[inline(always)]
    pub(super) fn is_quiet(&self) -> bool {
        self.has_only_receives() && self.inbox().is_empty()
    }

    /// Whether no task or future is under way.
    #[inline(always)]
    pub(super) fn has_only_receives(&self) -> bool {
        self.task_count.get() == 0 && !self.reactor.get().is_some_and(Reactor::may_have_wakers)
    }

    pub(super) fn is_about_to_sleep(&self) -> bool {
        self.is_armed.get()
    }

    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        self.interruption.borrow().clone().map_or(Ok(()), Err)
    }

    pub(super) fn note_unseen(&self, error: Error) {
        self.unseen.borrow_mut().get_or_insert(error);
    }

    /// Polls `task` now, and whenever this advances until it ends.
    pub(super) fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        let mut task = Box::pin(task);
        if abort_on_panic(|| poll_once(task.as_mut())).is_none() {
            self.tasks.borrow_mut().push(task);
            self.task_count.set(self.task_count.get() + 1);
        }
        self.wake_futures();
    }

    /// Moves everything along, and runs `then` before another message can come in.
    pub(super) fn advance_and<T>(&self, then: impl FnOnce(&mut Inbox, &mut raw::State) -> T) -> T {
        // A reduction's operation may start requests, or wait.
        let mut tasks = self.tasks.take();
        let polled = tasks.len();
        abort_on_panic(|| tasks.retain_mut(|task| poll_once(task.as_mut()).is_none()));
        self.task_count.set(self.task_count.get() - (polled - tasks.len()));
        self.has_news.set(self.has_news.get() || tasks.len() < polled);
        tasks.append(&mut self.tasks.borrow_mut());
        self.tasks.replace(tasks);
        self.with_inbox(|inbox, engine| {
            engine.progress_for_probe();
            self.has_news.set(inbox.advance(engine) | self.has_news.get());
            then(inbox, engine)
        })
    }

    #[inline]
    fn attempt<T>(&self, attempt: &mut impl FnMut() -> Option<T>) -> Option<T> {
        if !self.is_quiet() {
            self.advance_and(|_, _| ());
        }
        attempt()
    }

    /// The last before sleeping, in which collectives ask their peers to wake them.
    fn attempt_armed<T>(&self, attempt: &mut impl FnMut() -> Option<T>) -> Option<T> {
        self.is_armed.set(true);
        let outcome = self.attempt(attempt);
        self.is_armed.set(false);
        outcome
    }

    /// Whether anything has happened since the device was armed.
    fn is_stirring(&self) -> bool {
        self.has_news.take() | self.device().raw.fast_path().take_activity()
    }

    /// Repeats `attempt` until it gives something. It must do so soon once [`check`](Self::check) fails.
    pub(super) fn wait<T>(&self, awaited: Awaited, mut attempt: impl FnMut() -> Option<T>) -> T {
        let mut wait = Wait::for_communicator(awaited);
        // Unwinding would free memory that a peer may still be copying.
        let outcome = abort_on_panic(|| {
            loop {
                let outcome = (0..POLLS_PER_LOOK).find_map(|_| self.attempt(&mut attempt));
                if let Some(outcome) = outcome.or_else(|| self.pause(&mut wait, &mut attempt)) {
                    break outcome;
                }
            }
        });
        self.interruption.take();
        self.wake_futures();
        outcome
    }

    #[cold]
    fn pause<T>(&self, wait: &mut Wait, attempt: &mut impl FnMut() -> Option<T>) -> Option<T> {
        let describe = |state: &mut State, needs: &mut _| {
            self.needs.borrow().list(&self.inbox(), &mut state.raw, needs)
        };
        let pause = wait.plan_pause(&mut self.device(), describe);
        match pause {
            Ok(pause) => {
                let outcome = pause.is_armed().then(|| self.attempt_armed(attempt)).flatten();
                if outcome.is_none() && !(pause.is_armed() && self.is_stirring()) {
                    pause.take(&mut self.device());
                }
                return outcome;
            }
            Err(error) => *self.interruption.borrow_mut() = Some(error),
        }
        *wait = Wait::to_the_end();
        None
    }

    /// Polls `work` to its end.
    pub(super) fn finish<T>(&self, awaited: Awaited, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        self.wait(awaited, || poll_once(work.as_mut()))
    }

    /// [`wait`](Self::wait), for an executor.
    pub(super) fn poll<T>(
        &self,
        context: &task::Context<'_>,
        mut attempt: impl FnMut() -> Option<Result<T>>,
    ) -> Poll<Result<T>> {
        let outcome = self.attempt(&mut attempt).or_else(|| {
            self.sleep_in_executor(context.waker(), &mut attempt).unwrap_or_else(|it| Some(Err(it)))
        });
        outcome.inspect(|_| self.wake_futures()).map_or(Poll::Pending, Poll::Ready)
    }

    fn sleep_in_executor<T>(
        &self,
        waker: &Waker,
        attempt: &mut impl FnMut() -> Option<T>,
    ) -> Result<Option<T>> {
        if self.reactor.get().is_none() {
            _ = self.reactor.set(Reactor::new(&self.device().raw)?);
        }
        if self.has_news.take() {
            self.wake_futures();
        }
        let is_armed = self.device().raw.arm_for(false);
        self.device().roster.check_for_abort()?;
        let outcome = is_armed.then(|| self.attempt_armed(attempt)).flatten();
        self.reactor.get().inspect(|reactor| reactor.register(waker));
        if !is_armed || self.is_stirring() {
            self.wake_futures();
        }
        Ok(outcome)
    }

    /// Follows any other use of the device, which may have ended their requests, or left it unarmed.
    #[inline]
    pub(super) fn wake_futures(&self) {
        self.reactor.get().inspect(|reactor| reactor.wake_all());
    }

    /// Drops messages that nobody will receive. Their sends succeed.
    pub(super) fn discard(&self, is_unwanted: impl Fn(Envelope) -> bool) {
        if self.is_open() && self.device().roster.engine.is_in_this_process() {
            self.with_inbox(|inbox, engine| {
                inbox.discard(engine, &is_unwanted);
                engine.discard_unexpected(None, is_unwanted);
            });
        }
    }

    /// Finishes all that is under way, and gives the device back to the job.
    pub(super) fn close(&self) -> Result<()> {
        self.inbox().close();
        self.windows.take().into_iter().for_each(|(_, free)| free());
        self.wait(Awaited::Call("the end of `run`"), || {
            // A peer may be waiting, as this is, for a send that its program has dropped.
            self.discard(|envelope| envelope.context < TYPE_NAMES && envelope.tag >= 0);
            (self.task_count.get() == 0 && !self.inbox().is_fetching()).then_some(())
        });
        self.reactor.get().inspect(|reactor| reactor.stop());
        self.device().raw.replace_limits(self.limits);
        self.device().type_names = mem::take(&mut self.inbox().names);
        self.device.take();
        self.unseen.take().map_or(Ok(()), Err)
    }
}

#[inline(always)]
fn poll_once<T>(future: Pin<&mut (impl Future<Output = T> + ?Sized)>) -> Option<T> {
    match future.poll(&mut task::Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}
