//! Puts, gets and atomics on [`Span`]s.

use super::ticket::post;
use super::{Device, Failed, State, Ticket, wait};
use crate::memory::Memory;
use crate::messaging::{Issued, Owner};
use crate::transport::{Atomic, AtomicOp, Operation, Width};
use crate::{Buffer, Error, Result, Span, raw};

/// What to do with a span.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    Put(Memory),
    Get(Memory),
    Atomic(AtomicOp),
}

impl Device {
    /// Writes `bytes` to a span of the same length. On return they are visible there.
    #[inline]
    pub fn put(&mut self, bytes: &[u8], to: Span) -> Result<()> {
        // SAFETY: `bytes` is borrowed for the call.
        unsafe { Access::Put(Memory::on_host(bytes)).run(&mut self.state, to) }.map(drop)
    }

    /// Fills `bytes` from a span of the same length.
    #[inline]
    pub fn get(&mut self, bytes: &mut [u8], from: Span) -> Result<()> {
        // SAFETY: `bytes` is borrowed for the call.
        unsafe { Access::Get(Memory::on_host(&raw mut *bytes)).run(&mut self.state, from) }
            .map(drop)
    }

    /// Changes a word, and returns what it held. The span is the word: 4 or 8 bytes, at an offset
    /// that is a multiple of that.
    ///
    /// ```
    /// use bytelane::AtomicOp;
    ///
    /// # let job = bytelane::Job::join()?;
    /// # let mut device = job.device(0)?;
    /// let window = device.window(8)?;
    /// let counter = window.on(0)?;
    /// let my_turn = device.atomic(counter, AtomicOp::Add(1))?;
    /// assert!(my_turn < job.size().into());
    /// device.barrier()?; // Rank 0 keeps its part until all have used it.
    /// # Ok::<(), bytelane::Error>(())
    /// ```
    #[inline]
    pub fn atomic(&mut self, word: Span, op: AtomicOp) -> Result<u64> {
        // SAFETY: no local memory is involved.
        unsafe { Access::Atomic(op).run(&mut self.state, word) }
    }

    /// Starts a [`put`](Self::put) of all of `buffer`. The limits are [`post_send`](Self::post_send)'s.
    pub fn post_put(&mut self, buffer: Buffer, to: Span) -> Result<Ticket<Buffer>, Failed> {
        Access::Put(buffer.memory_in(&self.state.pool)).post(&mut self.state, to, Some(buffer))
    }

    /// Starts a [`get`](Self::get) into all of `buffer`.
    pub fn post_get(&mut self, buffer: Buffer, from: Span) -> Result<Ticket<Buffer>, Failed> {
        Access::Get(buffer.memory_in(&self.state.pool)).post(&mut self.state, from, Some(buffer))
    }

    /// Starts an [`atomic`](Self::atomic).
    pub fn post_atomic(&mut self, word: Span, op: AtomicOp) -> Result<Ticket<u64>, Failed> {
        Access::Atomic(op).post(&mut self.state, word, None)
    }
}

impl Access {
    /// # Safety
    /// The local memory must be valid, and otherwise unused, for the call.
    pub(crate) unsafe fn run(self, state: &mut State, span: Span) -> Result<u64> {
        // SAFETY: the caller's promise, and the request ends before this returns.
        match unsafe { self.start(state, span, Owner::Caller) }? {
            Issued::Done(value) => Ok(value),
            Issued::Pending(request) => wait::for_borrower(state, request, State::progress),
        }
    }

    /// The local memory, if any, must be `buffer`'s.
    fn post<T>(
        self,
        state: &mut State,
        span: Span,
        buffer: Option<Buffer>,
    ) -> Result<Ticket<T>, Failed> {
        // SAFETY: the request holds the buffer.
        post(state, buffer, |state| unsafe { self.start(state, span, Owner::Ticket) })
    }

    /// # Safety
    /// The local memory must stay valid, and otherwise unused, until the request ends.
    pub(super) unsafe fn start(
        self,
        state: &mut State,
        span: Span,
        owner: Owner,
    ) -> Result<Issued> {
        if span.job != state.roster.serial {
            let remedy = "use it with a device of the `Job` that gave it, or open its handle here";
            return Err(Error::Invalid(format!("this span belongs to another job; {remedy}")));
        }
        let operation = match self {
            Self::Put(Memory { bytes, key }) => {
                Operation::Put { from: bytes, local_key: key, to: span.start }
            }
            Self::Get(Memory { bytes, key }) => {
                Operation::Get { from: span.start, to: bytes, local_key: key }
            }
            Self::Atomic(op) => {
                Operation::Atomic { atomic: Atomic { op, width: width(span)? }, at: span.start }
            }
        };
        let (_, len) = operation.target();
        if len != span.len {
            return Err(Error::Invalid(format!(
                "the local memory has {len} bytes and the span {}; slice them to one length",
                span.len
            )));
        }
        let peer = state.partner(span.rank)?;
        let raw::State { messenger, rma, .. } = &mut *state.raw.state();
        // SAFETY: the caller vouches for the local memory. A span lies in an extent, which the
        // transports check for themselves.
        unsafe { rma.post(messenger, peer, operation, owner) }
    }
}

fn width(word: Span) -> Result<Width> {
    match word.len {
        4 => Ok(Width::U32),
        8 => Ok(Width::U64),
        len => Err(Error::Invalid(format!(
            "an atomic needs a span of 4 or 8 bytes, not {len}; slice it"
        ))),
    }
}
