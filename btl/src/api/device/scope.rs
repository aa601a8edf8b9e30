//! Operations on borrowed slices, which all end before the borrow does.

use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe};

use super::operations::{Kind, Operation, Owner};
use super::rma::Access;
use super::{Device, Endpoint, Envelope, Message, State, Tag};
use crate::base::error::abort_on_panic;
use crate::gpu::{Slice, SliceMut};
use crate::memory::Memory;
use crate::transport::Key;
use crate::{Result, Span};

/// Starts operations on memory that outlives it. See [`Device::scope`].
pub struct Scope<'scope, 'env> {
    device: &'scope mut Device,
    /// Invariant, so that a borrow cannot be shortened to fit.
    borrowed: PhantomData<&'env mut &'env ()>,
}

impl Device {
    /// Runs `work`, and then waits for every operation that it started, even if it panics.
    /// The first of them to fail gives the error, unless `work` does.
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
        let ending = abort_on_panic(|| self.state.end_scope());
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
        unsafe { self.access(Access::Put(bytes), to, Key::ADDRESS_SPACE) }
    }

    /// Starts a [`Device::get`].
    pub fn get(&mut self, bytes: &'env mut [u8], from: Span) -> Result<()> {
        // SAFETY: `bytes` outlives the scope.
        unsafe { self.access(Access::Get(bytes), from, Key::ADDRESS_SPACE) }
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
        let Memory { bytes, key } = bytes.into().0;
        // SAFETY: `bytes` outlives the scope.
        unsafe { self.access(Access::Put(bytes), to, key) }
    }

    /// Starts a [`Device::get_gpu`].
    pub fn get_gpu(&mut self, bytes: impl Into<SliceMut<'env>>, from: Span) -> Result<()> {
        let Memory { bytes, key } = bytes.into().0;
        // SAFETY: `bytes` outlives the scope.
        unsafe { self.access(Access::Get(bytes), from, key) }
    }

    /// [`Device::recv_gpu`].
    pub fn recv_gpu<'a>(&mut self, buffer: impl Into<SliceMut<'a>>) -> Result<Envelope> {
        self.device.recv_gpu(buffer)
    }

    /// # Safety
    /// `memory` must be borrowed for `'env`.
    unsafe fn send_memory(&mut self, to: Endpoint, tag: Tag, memory: Memory) -> Result<()> {
        let state = self.with_room()?;
        let peer = state.peer(to)?;
        // SAFETY: the caller's promise, and the scope outlives the operation.
        unsafe { state.send_or_offer(peer, tag, memory, Owner::Scope) }.map(drop)
    }

    /// # Safety
    /// The local memory must be borrowed for `'env`.
    unsafe fn access(&mut self, access: Access, span: Span, local_key: Key) -> Result<()> {
        let state = self.with_room()?;
        // SAFETY: the caller's promise, and the scope outlives the operation.
        let (peer, posted) = unsafe { state.start_access(access, span, local_key) }?;
        state.track(posted, Operation { owner: Owner::Scope, kind: Kind::Rma, peer, buffer: None });
        Ok(())
    }

    fn with_room(&mut self) -> Result<&mut State> {
        let state = &mut **self.device.state;
        state.tend_until(state.timeout, |state| state.operations.has_room_for(Owner::Scope))?;
        Ok(state)
    }
}

impl State {
    fn end_scope(&mut self) -> Result<()> {
        let is_over = |state: &mut Self| state.operations.running_in_scope == 0;
        let in_time = self.tend_until(self.timeout, is_over);
        if in_time.is_err() {
            let borrows_nothing = |operation: &Operation| {
                operation.owner == Owner::Scope && operation.buffer.is_some()
            };
            for id in self.operations.running_where(borrows_nothing) {
                self.operations.disown(id);
            }
            self.tend_until(None, is_over).expect("there is no time-out");
        }
        self.operations.scope_failure.take().map_or(in_time, Err)
    }
}
