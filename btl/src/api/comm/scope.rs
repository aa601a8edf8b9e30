//! Sends and receives on borrowed slices, which all end before the borrow does.

use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe};

use zerocopy::IntoBytes;

use super::Comm;
use super::context::Context;
use super::element::{Element, Plain};
use super::inbox::{Key, Target};
use super::messages::{Wanted, whole_elements};
use crate::gpu::{Slice, SliceMut};
use crate::matching::Transfer;
use crate::memory::Memory;
use crate::{Error, Result, Tag};

/// Starts sends and receives on memory that outlives it. See [`Comm::scope`].
pub struct Scope<'scope, 'env> {
    context: &'scope Context,
    started: &'scope mut Started,
    /// Invariant, so that a borrow cannot be shortened to fit.
    borrowed: PhantomData<&'env mut &'env ()>,
}

#[derive(Default)]
pub(super) struct Started {
    sends: Vec<Transfer>,
    receives: Vec<Key>,
}

impl Comm {
    /// Runs `work`, and then waits for all that it has started. The communicator can be used meanwhile.
    ///
    /// ```
    /// # bytelane::run(|world| {
    /// # let tag = bytelane::Tag::new(0);
    /// let (left, right) = world.ring_neighbours();
    /// let (edge, mut halo) = ([1.5; 100], [0.0; 100]);
    /// world.scope(|scope| {
    ///     scope.recv_into(left, tag, &mut halo)?;
    ///     scope.send(right, tag, &edge)
    /// })?;
    /// assert_eq!(halo, edge);
    /// # Ok::<(), bytelane::Error>(()) }).unwrap();
    /// ```
    ///
    /// If `work` fails or panics, or one of its operations fails, those that have not met their peers'
    /// are called off.
    pub fn scope<'env, T>(
        &self,
        work: impl FnOnce(&mut Scope<'_, 'env>) -> Result<T>,
    ) -> Result<T> {
        let (context, mut started) = (&*self.context, self.context.progress.idle_scope.take());
        let mut scope = Scope { context, started: &mut started, borrowed: PhantomData };
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| work(&mut scope)));
        let ending = started.end(context, matches!(outcome, Ok(Ok(_))));
        context.progress.idle_scope.set(started);
        let value = outcome.unwrap_or_else(|panic| panic::resume_unwind(panic))?;
        ending.map(|()| value)
    }
}

impl Started {
    fn end(&mut self, context: &Context, is_going_well: bool) -> Result<()> {
        let mut ending = if is_going_well { Ok(()) } else { Err(Error::Cancelled) };
        for key in self.receives.drain(..) {
            if ending.is_err() {
                context.progress.inbox().fail(key, Error::Cancelled);
            }
            ending = ending.and(context.finish_receive(key).map(drop));
        }
        for transfer in self.sends.drain(..) {
            if ending.is_err() {
                context.progress.device().raw.cancel_transfer(transfer);
            }
            ending = ending.and(context.finish_send(transfer));
        }
        ending
    }
}

impl<'env> Scope<'_, 'env> {
    /// Starts a [`Comm::send`].
    #[inline]
    pub fn send<T: Plain>(&mut self, to: u32, tag: Tag, elements: &'env [T]) -> Result<()> {
        // SAFETY: they outlive the scope.
        unsafe { self.send_memory::<T>((to, tag), Memory::on_host(elements.as_bytes())) }
    }

    /// Starts a [`Comm::recv_into`].
    pub fn recv_into<T: Plain>(
        &mut self,
        from: impl Into<Option<u32>>,
        tag: impl Into<Option<Tag>>,
        to: &'env mut [T],
    ) -> Result<()> {
        let memory = Memory::on_host(&raw mut *to.as_mut_bytes());
        // SAFETY: it outlives the scope, and any bytes are elements.
        unsafe { self.recv_memory::<T>((from.into(), tag.into()), memory) }
    }

    /// Starts both with one rank, as for a halo.
    #[inline]
    pub fn swap<T: Plain>(
        &mut self,
        other: u32,
        tag: Tag,
        own: &'env [T],
        theirs: &'env mut [T],
    ) -> Result<()> {
        self.send(other, tag, own).and_then(|()| self.recv_into(other, tag, theirs))
    }

    /// Starts a [`Comm::send_gpu`].
    pub fn send_gpu<T: Plain>(
        &mut self,
        to: u32,
        tag: Tag,
        bytes: impl Into<Slice<'env>>,
    ) -> Result<()> {
        // SAFETY: they outlive the scope.
        unsafe { self.send_memory::<T>((to, tag), whole_elements::<T>(bytes.into().0)?) }
    }

    /// Starts a [`Comm::recv_gpu`].
    pub fn recv_gpu<T: Plain>(
        &mut self,
        from: impl Into<Option<u32>>,
        tag: impl Into<Option<Tag>>,
        to: impl Into<SliceMut<'env>>,
    ) -> Result<()> {
        // SAFETY: it outlives the scope.
        unsafe {
            self.recv_memory::<T>((from.into(), tag.into()), whole_elements::<T>(to.into().0)?)
        }
    }

    /// # Safety
    /// `from` must be borrowed for `'env`.
    #[inline]
    unsafe fn send_memory<T: Plain>(&mut self, to: (u32, Tag), from: Memory) -> Result<()> {
        // SAFETY: the caller's promise, and the scope waits for the send.
        let transfer = unsafe { self.context.start_send(to, Element::of::<T>(), from) }?;
        self.started.sends.extend(transfer);
        Ok(())
    }

    /// # Safety
    /// `to` must be borrowed mutably for `'env`.
    unsafe fn recv_memory<T: Plain>(&mut self, wanted: Wanted, to: Memory) -> Result<()> {
        // SAFETY: the caller's promise, and the scope waits for the receive.
        let key = unsafe { self.context.post(wanted, Element::of::<T>(), Target::Borrowed(to)) }?;
        self.started.receives.push(key);
        Ok(())
    }
}
