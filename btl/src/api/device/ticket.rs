//! Claims on the results of posted operations.

use std::fmt;
use std::marker::PhantomData;

use super::{Device, State, wait};
use crate::messaging::{Issued, Owner, Request, RequestId, Work};
use crate::{Buffer, Error, Result};

/// Stands for a posted operation until [`Device::wait`] or [`Device::try_wait`] yields its `T`.
///
/// The operation's memory lives in the device, so losing a ticket only leaks: the result keeps its
/// place in the `completion_queue` setting's count.
#[must_use = "an operation's result must be claimed"]
pub struct Ticket<T> {
    request: RequestId,
    /// Its device's serial number.
    device: u64,
    outcome: PhantomData<fn() -> T>,
}

impl<T> Clone for Ticket<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ticket<T> {}

impl<T> fmt::Debug for Ticket<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Ticket").field(&self.request.to_bits()).finish()
    }
}

/// What an operation yields: its [`Buffer`], or for an atomic the word's previous value.
pub trait Outcome: sealed::Sealed {}

impl Outcome for Buffer {}
impl Outcome for u64 {}

mod sealed {
    use crate::Buffer;

    pub trait Sealed: Sized {
        fn pick(value: u64, buffer: Option<Buffer>) -> Option<Self>;
    }

    impl Sealed for Buffer {
        fn pick(_: u64, buffer: Option<Buffer>) -> Option<Self> {
            buffer
        }
    }

    impl Sealed for u64 {
        fn pick(value: u64, _: Option<Buffer>) -> Option<Self> {
            Some(value)
        }
    }
}

/// An error, with the buffer that the operation had taken.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct Failed {
    /// What went wrong.
    pub error: Error,
    /// Absent if the operation had none, or is still running after a time-out.
    pub buffer: Option<Buffer>,
}

impl From<Error> for Failed {
    fn from(error: Error) -> Self {
        Self { error, buffer: None }
    }
}

impl From<Failed> for Error {
    fn from(failed: Failed) -> Self {
        failed.error
    }
}

impl Device {
    /// Waits for a posted operation. After a time-out or [`Error::Deadlock`] it goes on, and the
    /// ticket is still good.
    pub fn wait<T: Outcome>(&mut self, ticket: Ticket<T>) -> Result<T, Failed> {
        ticket.check(&mut self.state)?;
        wait::for_operations(&mut self.state, wait::has_ended(ticket.request))?;
        ticket.redeem(&mut self.state)
    }

    /// The result of a posted operation, if it has ended.
    pub fn try_wait<T: Outcome>(&mut self, ticket: Ticket<T>) -> Result<Option<T>, Failed> {
        ticket.check(&mut self.state)?;
        let has_ended = holds_now(&mut self.state, wait::has_ended(ticket.request));
        has_ended.then(|| ticket.redeem(&mut self.state)).transpose()
    }

    /// Waits until every posted operation has ended: puts are visible at their targets, and
    /// messages need nothing more from this rank. Each ticket still holds its own result.
    pub fn flush(&mut self) -> Result<()> {
        wait::for_operations(&mut self.state, is_flushed)
    }

    /// Whether [`flush`](Self::flush) would return at once.
    pub fn try_flush(&mut self) -> bool {
        self.state.progress_and_fetch();
        holds_now(&mut self.state, is_flushed)
    }
}

fn is_flushed(state: &mut State) -> bool {
    state.raw.fast_path().is_flushed()
}

/// Makes progress once if `condition` does not hold yet.
#[inline]
fn holds_now(state: &mut State, condition: impl Fn(&mut State) -> bool) -> bool {
    if condition(state) {
        return true;
    }
    state.progress_and_fetch();
    let holds = condition(state);
    if !holds {
        state.unread.note_refusal();
    }
    holds
}

/// Has `start` post an operation for [`Owner::Ticket`], within the limits, and keeps its `buffer`.
#[inline]
pub(super) fn post<T>(
    state: &mut State,
    buffer: Option<Buffer>,
    start: impl FnOnce(&mut State) -> Result<Issued>,
) -> Result<Ticket<T>, Failed> {
    let has_room = |it: &mut State| it.raw.fast_path().messenger.requests.has_room(Owner::Ticket);
    let issued = match if holds_now(state, has_room) { start(state) } else { Err(Error::Full) } {
        Ok(issued) => issued,
        Err(error) => return Err(Failed { error, buffer }),
    };
    let messenger = &mut state.raw.fast_path().messenger;
    let request = match issued {
        Issued::Pending(request) => request,
        Issued::Done(value) => {
            messenger.activity.has_news = true;
            messenger.requests.open(Request::new(None, Owner::Ticket, Work::Ended(Ok(value), None)))
        }
    };
    messenger.requests[request].buffer = buffer;
    Ok(Ticket { request, device: state.serial, outcome: PhantomData })
}

impl<T: Outcome> Ticket<T> {
    fn check(self, state: &mut State) -> Result<()> {
        let is_unclaimed = state.raw.fast_path().messenger.requests.get(self.request).is_some();
        if is_unclaimed && self.device == state.serial {
            return Ok(());
        }
        let remedy = "wait for each ticket once, on the device that gave it";
        Err(Error::Invalid(format!("this ticket is not valid here; {remedy}")))
    }

    fn redeem(self, state: &mut State) -> Result<T, Failed> {
        let (completion, buffer) = state.raw.fast_path().messenger.requests.claim(self.request);
        match completion.result {
            Ok(value) => Ok(T::pick(value, buffer).expect("a ticket's type is its operation's")),
            Err(error) => Err(Failed { error, buffer }),
        }
    }
}
