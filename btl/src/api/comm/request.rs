//! Operations that go on while the program does something else.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{self, Poll};
use std::{fmt, mem};

use super::context::Context;
use super::inbox::{Key, Vector};
use crate::Result;
use crate::raw::{Awaited, Status};

/// A send, receive or collective that has started, and owns its buffers. Wait for it, or `.await` it.
///
/// It moves along whenever its thread waits for anything, or polls any request.
///
/// ```
/// use bytelane::comm::Request;
/// # bytelane::run(|world| {
/// # let tag = bytelane::Tag::new(0);
/// let ranks = 0..world.size();
/// let mut receives = Vec::from_iter(ranks.clone().map(|from| world.start_recv::<u32>(from, tag)));
/// let sends = Vec::from_iter(ranks.map(|to| world.start_send(to, tag, vec![to; 100_000])));
/// while let Some((_, received)) = Request::wait_any(&mut receives) {
///     let (numbers, status) = received?;
///     println!("{} numbers from rank {}", numbers.len(), status.source);
/// }
/// Request::wait_all(sends)?;
/// # Ok::<(), bytelane::Error>(()) }).unwrap();
/// ```
///
/// # Dropping and forgetting
/// A send or a collective still runs to its end. If one that was dropped fails, so does
/// [`run`](crate::run). A receive that is dropped leaves its message for the next. One that is forgotten
/// keeps its place in line, and so one message; [`recv_async`](super::Comm::recv_async) does not.
///
/// # Executors
/// Any will do. A request is not `Send`, so use one's `block_on` or its local tasks. A pending request
/// takes no processor time: a thread of bytelane's sleeps on the device, and wakes it.
#[must_use = "wait for it, or await it"]
pub struct Request<T> {
    context: Rc<Context>,
    call: &'static str,
    state: State<T>,
}

type Open<T> = fn((Status, Option<Vector>)) -> T;

enum State<T> {
    Ended(Result<T>),
    Task(Rc<RefCell<Option<Result<T>>>>),
    Receive(Key, Open<T>),
    Taken,
}

impl<T: 'static> Request<T> {
    /// `work` is polled to its end, whatever becomes of the request.
    pub(super) fn spawn(
        context: &Rc<Context>,
        call: &'static str,
        work: impl Future<Output = Result<T>> + 'static,
    ) -> Self {
        let (slot, progress) = (Rc::new(RefCell::new(None)), context.progress.clone());
        let request = Self::new(context, call, State::Task(slot.clone()));
        context.progress.spawn(async move {
            match work.await {
                Err(error) if Rc::strong_count(&slot) == 1 => progress.note_unseen(error),
                result => *slot.borrow_mut() = Some(result),
            }
        });
        request
    }
}

impl<T> Request<T> {
    fn new(context: &Rc<Context>, call: &'static str, state: State<T>) -> Self {
        Self { context: context.clone(), call, state }
    }

    pub(super) fn ended(context: &Rc<Context>, result: Result<T>) -> Self {
        Self::new(context, "", State::Ended(result))
    }

    /// The receive must allocate its vector.
    pub(super) fn receive(context: &Rc<Context>, key: Key, open: Open<T>) -> Self {
        Self::new(context, "a receive", State::Receive(key, open))
    }

    /// Whether [`wait`](Self::wait) would return at once. It moves all the thread's requests along.
    pub fn is_ready(&self) -> bool {
        self.context.progress.advance_and(|_, _| ());
        self.context.progress.wake_futures();
        self.has_ended()
    }

    /// Blocks until it has ended.
    pub fn wait(mut self) -> Result<T> {
        let (progress, awaited) = (self.context.progress.clone(), Awaited::Call(self.call));
        self.take().unwrap_or_else(|| progress.wait(awaited, || self.take()))
    }

    /// Waits for each, and gives their results in order. After an error, the rest are dropped.
    pub fn wait_all(requests: impl IntoIterator<Item = Self>) -> Result<Vec<T>> {
        // A lazy iterator would start each only when the one before it has ended.
        Vec::from_iter(requests).into_iter().map(Self::wait).collect()
    }

    /// Waits for the first of `requests` to end, and removes it. Gives the index that it had, and its
    /// result. Nothing if there are none.
    ///
    /// # Panics
    /// If they come from different calls of [`run`](crate::run).
    pub fn wait_any(requests: &mut Vec<Self>) -> Option<(usize, Result<T>)> {
        let (progress, call) = requests.first().map(|it| (it.context.progress.clone(), it.call))?;
        let is_alike = |request: &Self| Rc::ptr_eq(&request.context.progress, &progress);
        assert!(requests.iter().all(is_alike), "these requests belong to different jobs");
        let (index, result) = progress.wait(Awaited::Call(call), || {
            let ended = requests.iter().position(Self::has_ended);
            let index = ended.or_else(|| progress.check().is_err().then_some(0))?;
            Some((index, requests[index].take()?))
        });
        drop(requests.remove(index));
        Some((index, result))
    }

    fn has_ended(&self) -> bool {
        match &self.state {
            State::Ended(_) | State::Taken => true,
            State::Task(slot) => slot.borrow().is_some(),
            State::Receive(key, _) => {
                self.context.progress.with_inbox(|inbox, engine| inbox.is_ready(*key, engine))
            }
        }
    }

    fn take(&mut self) -> Option<Result<T>> {
        let progress = &self.context.progress;
        let (result, unfinished) = match mem::replace(&mut self.state, State::Taken) {
            State::Ended(result) => return Some(result),
            State::Task(slot) => (slot.take(), State::Task(slot)),
            State::Receive(key, open) => {
                let taken =
                    progress.with_inbox(|it, engine| it.take(key, engine, progress.check()));
                (taken.map(|result| result.map(open)), State::Receive(key, open))
            }
            State::Taken => return Some(Err(crate::Error::Invalid(TAKEN.into()))),
        };
        if result.is_none() {
            self.state = unfinished;
        }
        result
    }
}

const TAKEN: &str = "this request has given its result already; await it only once";

impl<T> Future for Request<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Result<T>> {
        self.context.progress.clone().poll(context, || self.take())
    }
}

/// Its result is never pinned.
impl<T> Unpin for Request<T> {}

impl<T> Drop for Request<T> {
    fn drop(&mut self) {
        let progress = &self.context.progress;
        let result = match mem::replace(&mut self.state, State::Taken) {
            State::Ended(result) => Some(result),
            State::Task(slot) => slot.take(),
            State::Receive(key, _) => {
                progress.inbox().cancel(key);
                return progress.wake_futures();
            }
            State::Taken => None,
        };
        if let Some(Err(error)) = result {
            progress.note_unseen(error);
        }
    }
}

impl<T> fmt::Debug for Request<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}
