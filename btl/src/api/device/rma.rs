//! Puts, gets and atomics on [`Span`]s.

use super::operations::{Kind, Operation, Owner};
use super::{Device, Failed, State, Ticket};
use crate::raw::Posted;
use crate::transport::{self, Atomic, AtomicOp, Key, Width};
use crate::{Buffer, Error, Peer, Result, Span};

/// What to do with a span.
#[derive(Clone, Copy)]
pub(super) enum Access {
    Put(*const [u8]),
    Get(*mut [u8]),
    Atomic(AtomicOp),
}

impl Device {
    /// Writes `bytes` to a span of the same length. On return they are visible there.
    #[inline]
    pub fn put(&mut self, bytes: &[u8], to: Span) -> Result<()> {
        // SAFETY: `bytes` is borrowed for the call.
        unsafe { self.state.access_now(Access::Put(bytes), to, Key::ADDRESS_SPACE) }.map(drop)
    }

    /// Fills `bytes` from a span of the same length.
    #[inline]
    pub fn get(&mut self, bytes: &mut [u8], from: Span) -> Result<()> {
        // SAFETY: `bytes` is borrowed for the call.
        unsafe { self.state.access_now(Access::Get(bytes), from, Key::ADDRESS_SPACE) }.map(drop)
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
        unsafe { self.state.access_now(Access::Atomic(op), word, Key::ADDRESS_SPACE) }
    }

    /// Starts a [`put`](Self::put) of all of `buffer`. The limits are [`post_send`](Self::post_send)'s.
    pub fn post_put(&mut self, buffer: Buffer, to: Span) -> Result<Ticket<Buffer>, Failed> {
        self.state.post_access(Access::Put(buffer.memory()), to, Some(buffer))
    }

    /// Starts a [`get`](Self::get) into all of `buffer`.
    pub fn post_get(&mut self, buffer: Buffer, from: Span) -> Result<Ticket<Buffer>, Failed> {
        self.state.post_access(Access::Get(buffer.memory()), from, Some(buffer))
    }

    /// Starts an [`atomic`](Self::atomic).
    pub fn post_atomic(&mut self, word: Span, op: AtomicOp) -> Result<Ticket<u64>, Failed> {
        self.state.post_access(Access::Atomic(op), word, None)
    }
}

impl State {
    /// # Safety
    /// The local memory must be valid, and otherwise unused, for the call.
    pub(super) unsafe fn access_now(
        &mut self,
        access: Access,
        span: Span,
        local_key: Key,
    ) -> Result<u64> {
        // SAFETY: the caller's promise, and the operation ends before this returns.
        match unsafe { self.start_access(access, span, local_key) }? {
            (_, Posted::Done(value)) => Ok(value),
            (peer, Posted::Pending) => {
                let id = self.operations.begin(Operation {
                    owner: Owner::Device,
                    kind: Kind::Rma,
                    peer,
                    buffer: None,
                });
                self.finish_lending(id, Self::tend_without_fetching)
            }
        }
    }

    /// `access` must be to `buffer`'s memory, if to any.
    fn post_access<T>(
        &mut self,
        access: Access,
        span: Span,
        buffer: Option<Buffer>,
    ) -> Result<Ticket<T>, Failed> {
        let key = buffer
            .as_ref()
            .map_or(Key::ADDRESS_SPACE, |buffer| buffer.start_in(&self.roster.arena).key);
        // SAFETY: the operation holds the buffer.
        match self.check_room().and_then(|()| unsafe { self.start_access(access, span, key) }) {
            Ok((peer, posted)) => {
                Ok(Ticket::new(self.track(
                    posted,
                    Operation { owner: Owner::Ticket, kind: Kind::Rma, peer, buffer },
                )))
            }
            Err(error) => Err(Failed { error, buffer }),
        }
    }

    /// Posts under the next operation's id.
    ///
    /// # Safety
    /// The local memory must stay valid, and otherwise unused, until the operation ends.
    pub(super) unsafe fn start_access(
        &mut self,
        access: Access,
        span: Span,
        local_key: Key,
    ) -> Result<(Peer, Posted)> {
        if span.job != self.roster.serial {
            let remedy = "use it with a device of the `Job` that gave it, or open its handle here";
            return Err(Error::Invalid(format!("this span belongs to another job; {remedy}")));
        }
        let operation = match access {
            Access::Put(from) => transport::Operation::Put { from, local_key, to: span.start },
            Access::Get(to) => transport::Operation::Get { from: span.start, to, local_key },
            Access::Atomic(op) => transport::Operation::Atomic {
                atomic: Atomic { op, width: width(span)? },
                at: span.start,
            },
        };
        let (_, len) = operation.target();
        if len != span.len {
            return Err(Error::Invalid(format!(
                "the local memory has {len} bytes and the span {}; slice them to one length",
                span.len
            )));
        }
        let peer = self.partner(span.rank)?;
        // SAFETY: the caller vouches for the local memory. A span lies in an extent, which the
        // transports check for themselves.
        Ok((peer, unsafe { self.raw.post(peer, operation, self.operations.next_id()) }?))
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
