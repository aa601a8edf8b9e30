//! Operations on borrowed slices, which all end before the borrow does.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe};

use super::rma::Access;
use super::send::{await_descriptor, leave_running, start_send};
use super::wait::{self, Wait};
use super::{Device, Endpoint, Envelope, Message, State, Tag};
use crate::base::error::abort_on_panic;
use crate::gpu::{Slice, SliceMut};
use crate::memory::Memory;
use crate::messaging::{Owner, RequestId, Requests};
use crate::{Error, Result, Span};

/// Starts operations on memory that outlives it. See [`Device::scope`].
pub struct Scope<'scope, 'env> {
    device: &'scope mut Device,
    /// Invariant, so that a borrow cannot be shortened to fit.
    borrowed: PhantomData<&'env mut &'env ()>,
}

impl Device {
    /// Runs `work`, and then waits for every operation that it started, even if it panics.
    /// The first of them to fail gives the error, unless `work` does. After [`Error::Deadlock`], the
    /// long messages that were held up have not been sent, though a later short one may have been.
    ///
    /// ```
    /// # let job = bytelane::Job::join()?;
    /// # let mut device = job.device(0)?;
    /// let (outgoing, mut incoming) = (vec![1; 1 << 20], vec![0; 1 << 20]);
    /// let next = (job.rank() + 1) % job.size();
    /// device.scope(|scope| {
    ///     scope.send(next, bytelane::Tag::new(0), &outgoing)?;
    ///     scope.recv_into(&mut incoming)
    /// })?;
    /// assert_eq!(incoming, outgoing);
    /// # Ok::<(), bytelane::Error>(())
    /// ```
    pub fn scope<'env, T>(
        &mut self,
        work: impl FnOnce(&mut Scope<'_, 'env>) -> Result<T>,
    ) -> Result<T> {
        let mut scope = Scope { device: self, borrowed: PhantomData };
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| work(&mut scope)));
        let ending = abort_on_panic(|| end_scope(&mut self.state));
        let value = outcome.unwrap_or_else(|panic| panic::resume_unwind(panic))?;
        ending.map(|()| value)
    }
}

impl<'env> Scope<'_, 'env> {
    /// Starts a [`Device::send`]. It waits only for room in the queues.
    pub fn send(&mut self, to: impl Into<Endpoint>, tag: Tag, bytes: &'env [u8]) -> Result<()> {
        // SAFETY: `bytes` outlives the scope.
        unsafe { self.send_memory(to.into(), tag, Memory::on_host(bytes)) }
    }

    /// Starts a [`Device::put`].
    pub fn put(&mut self, bytes: &'env [u8], to: Span) -> Result<()> {
        // SAFETY: `bytes` outlives the scope.
        unsafe { self.access(Access::Put(Memory::on_host(bytes)), to) }
    }

    /// Starts a [`Device::get`].
    pub fn get(&mut self, bytes: &'env mut [u8], from: Span) -> Result<()> {
        // SAFETY: `bytes` outlives the scope.
        unsafe { self.access(Access::Get(Memory::on_host(&raw mut *bytes)), from) }
    }

    /// [`Device::recv`].
    pub fn recv(&mut self) -> Result<Message<'_>> {
        self.device.recv()
    }

    /// [`Device::recv_into`].
    pub fn recv_into(&mut self, buffer: &mut [u8]) -> Result<Envelope> {
        self.device.recv_into(buffer)
    }

    /// Starts a [`Device::send_gpu`].
    pub fn send_gpu(
        &mut self,
        to: impl Into<Endpoint>,
        tag: Tag,
        bytes: impl Into<Slice<'env>>,
    ) -> Result<()> {
        // SAFETY: `bytes` outlives the scope.
        unsafe { self.send_memory(to.into(), tag, bytes.into().0) }
    }

    /// Starts a [`Device::put_gpu`].
    pub fn put_gpu(&mut self, bytes: impl Into<Slice<'env>>, to: Span) -> Result<()> {
        // SAFETY: `bytes` outlives the scope.
        unsafe { self.access(Access::Put(bytes.into().0), to) }
    }

    /// Starts a [`Device::get_gpu`].
    pub fn get_gpu(&mut self, bytes: impl Into<SliceMut<'env>>, from: Span) -> Result<()> {
        // SAFETY: `bytes` outlives the scope.
        unsafe { self.access(Access::Get(bytes.into().0), from) }
    }

    /// [`Device::recv_gpu`].
    pub fn recv_gpu<'a>(&mut self, buffer: impl Into<SliceMut<'a>>) -> Result<Envelope> {
        self.device.recv_gpu(buffer)
    }

    /// # Safety
    /// `memory` must be borrowed for `'env`.
    unsafe fn send_memory(&mut self, to: Endpoint, tag: Tag, memory: Memory) -> Result<()> {
        self.start(|state| {
            let peer = state.peer(to)?;
            // SAFETY: the caller's promise, and the scope outlives the request.
            unsafe { start_send(state, peer, tag, memory) }
        })
    }

    /// # Safety
    /// The local memory must be borrowed for `'env`.
    unsafe fn access(&mut self, access: Access, span: Span) -> Result<()> {
        // SAFETY: the caller's promise, and the scope outlives the request.
        self.start(|state| Ok(unsafe { access.start(state, span, Owner::Caller) }?.request()))
    }

    fn start(&mut self, start: impl FnOnce(&mut State) -> Result<Option<RequestId>>) -> Result<()> {
        let state = &mut **self.device.state;
        await_descriptor(state)?;
        state.scope.make_room(&mut state.raw.fast_path().messenger.requests);
        let request = start(state)?;
        state.scope.requests.extend(request);
        Ok(())
    }
}

/// The requests of the scope that is open, oldest first, until they are seen to have ended.
#[derive(Default)]
pub(super) struct Pending {
    requests: VecDeque<RequestId>,
    failure: Option<Error>,
}

impl Pending {
    /// Claims the oldest, as far as they have ended. True if none is left.
    fn claim_oldest(&mut self, table: &mut Requests) -> bool {
        while let Some(&request) = self.requests.front().filter(|&&it| !table.is_running(it)) {
            self.requests.pop_front();
            self.failure = self.failure.take().or(table.claim(request).0.result.err());
        }
        self.requests.is_empty()
    }

    /// Before the queue grows, this also claims what has ended behind a slow one.
    fn make_room(&mut self, table: &mut Requests) {
        self.claim_oldest(table);
        if self.requests.len() == self.requests.capacity() {
            self.requests.retain(|&request| {
                let is_running = table.is_running(request);
                if !is_running {
                    self.failure = self.failure.take().or(table.claim(request).0.result.err());
                }
                is_running
            });
            self.requests.reserve(self.requests.len() + 1);
        }
    }
}

fn end_scope(state: &mut State) -> Result<()> {
    let is_over =
        |it: &mut State| it.scope.claim_oldest(&mut it.raw.fast_path().messenger.requests);
    let waited = wait::for_operations(state, is_over);
    if let Err(error) = &waited {
        let mut engine = state.raw.state();
        if matches!(error, Error::Deadlock { .. }) {
            // Newest first, so that a long message is never taken after an earlier one was cancelled.
            state.scope.requests.iter().rev().for_each(|&request| engine.cancel(request));
        }
        let table = &engine.messenger.requests;
        let borrows = |&id: &RequestId| table[id].buffer.is_none() && table[id].movable.is_none();
        let (borrowers, others): (_, VecDeque<_>) =
            state.scope.requests.drain(..).partition(borrows);
        drop(engine);
        state.scope.requests = borrowers;
        for request in others {
            let failure = leave_running(state, request).err();
            state.scope.failure = state.scope.failure.take().or(failure);
        }
        _ = Wait::to_the_end().until(state, State::progress_and_fetch, is_over);
    }
    let failure = state.scope.failure.take().filter(|error| !matches!(error, Error::Cancelled));
    failure.map_or(waited, Err)
}
