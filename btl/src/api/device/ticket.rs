//! Claims on the results of posted operations.

use std::fmt;
use std::marker::PhantomData;

use super::operations::{Id, Owner};
use super::{Device, State};
use crate::{Buffer, Error, Result};

/// Stands for a posted operation until [`Device::wait`] or [`Device::try_wait`] yields its `T`.
///
/// The operation's memory lives in the device, so losing a ticket only leaks: the result keeps its
/// place in the `completion_queue` setting's count.
#[must_use = "an operation's result must be claimed"]
pub struct Ticket<T> {
    id: Id,
    outcome: PhantomData<fn() -> T>,
}

impl<T> Ticket<T> {
    pub(super) fn new(id: Id) -> Self {
        Self { id, outcome: PhantomData }
    }
}

impl<T> Clone for Ticket<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ticket<T> {}

impl<T> fmt::Debug for Ticket<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Ticket").field(&self.id).finish()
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
    /// Waits for a posted operation. After a time-out it goes on, and the ticket is still good.
    pub fn wait<T: Outcome>(&mut self, ticket: Ticket<T>) -> Result<T, Failed> {
        let state = &mut **self.state;
        state.tend_until(state.timeout, |state| !state.operations.is_running(ticket.id))?;
        state.redeem(ticket)
    }

    /// The result of a posted operation, if it has ended.
    pub fn try_wait<T: Outcome>(&mut self, ticket: Ticket<T>) -> Result<Option<T>, Failed> {
        if self.state.operations.is_running(ticket.id) {
            self.state.tend();
        }
        (!self.state.operations.is_running(ticket.id))
            .then(|| self.state.redeem(ticket))
            .transpose()
    }

    /// Waits until every posted operation has ended: puts are visible at their targets, and
    /// messages need nothing more from this rank. Each ticket still holds its own result.
    pub fn flush(&mut self) -> Result<()> {
        let state = &mut **self.state;
        state.tend_until(state.timeout, State::is_flushed)
    }

    /// Whether [`flush`](Self::flush) would return at once.
    pub fn try_flush(&mut self) -> bool {
        self.state.tend();
        self.state.is_flushed()
    }
}

impl State {
    fn is_flushed(&mut self) -> bool {
        self.operations.running == 0 && self.raw.flush(None)
    }

    fn redeem<T: Outcome>(&mut self, Ticket { id, .. }: Ticket<T>) -> Result<T, Failed> {
        let stale = || {
            let remedy = "wait for each ticket once, on the device that gave it";
            Failed::from(Error::Invalid(format!("this ticket is not valid here; {remedy}")))
        };
        self.operations
            .get(id)
            .filter(|operation| operation.owner == Owner::Ticket)
            .ok_or_else(stale)?;
        match self.operations.claim(id) {
            (Ok(value), buffer) => T::pick(value, buffer).ok_or_else(stale),
            (Err(error), buffer) => Err(Failed { error, buffer }),
        }
    }

    /// Refuses a new ticket past the limits.
    #[inline]
    pub(super) fn check_room(&mut self) -> Result<()> {
        if !self.operations.has_room_for(Owner::Ticket) {
            self.tend();
        }
        if self.operations.has_room_for(Owner::Ticket) { Ok(()) } else { Err(Error::Full) }
    }
}
