//! Sends and receives.

use std::future::poll_fn;
use std::task::Poll;

use zerocopy::IntoBytes;

use super::context::Context;
use super::element::{Element, Plain, zeros};
use super::inbox::{Filter, Inbox, Key, Receive, Target, Vector};
use super::{Comm, Request};
use crate::gpu::{Slice, SliceMut};
use crate::matching::Transfer;
use crate::memory::Memory;
use crate::raw::{self, Awaited, Envelope, Glance, MatchedSend, Pattern};
use crate::{Error, Result, Tag};

/// A receive's source that accepts every rank.
pub const ANY_SOURCE: Option<u32> = None;

/// A receive's tag that accepts every tag.
pub const ANY_TAG: Option<Tag> = None;

/// They take a few microseconds. After a longer wait, the cost of the inbox hardly shows.
const QUICK_LOOKS: u32 = 1024;

const RECEIVE: Awaited = Awaited::Call("a receive");

/// What is known of a message besides its elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The rank that sent it.
    pub source: u32,
    /// What it was sent with.
    pub tag: Tag,
    /// Its length in bytes.
    pub bytes: usize,
}

impl Status {
    #[inline(always)]
    pub(super) fn of(raw::Status { envelope, len, .. }: raw::Status) -> Self {
        Self { source: envelope.source, tag: Tag::new(envelope.tag as u16), bytes: len }
    }
}

/// Messages. `from` is a rank or [`ANY_SOURCE`], and a receive's `tag` may be [`ANY_TAG`].
///
/// A receive of another type or length than was sent fails with [`Error::Mismatch`]. It writes nothing,
/// and leaves the message for a receive that suits it.
impl Comm {
    /// Sends a message. A long one waits for its receive, so two ranks that swap messages should use
    /// [`send_recv`](Self::send_recv), a [`scope`](Self::scope) or [`start_send`](Self::start_send).
    #[inline]
    pub fn send<T: Plain>(&self, to: u32, tag: Tag, elements: &[T]) -> Result<()> {
        // SAFETY: they are borrowed for the call.
        unsafe {
            self.context.send((to, tag), Element::of::<T>(), Memory::on_host(elements.as_bytes()))
        }
    }

    /// Receives a message of any length.
    #[inline]
    pub fn recv<T: Plain>(
        &self,
        from: impl Into<Option<u32>>,
        tag: impl Into<Option<Tag>>,
    ) -> Result<(Vec<T>, Status)> {
        self.context.receive_vec((from.into(), tag.into()), Element::of::<T>())
    }

    /// Receives a message that has as many elements as `to`. It allocates nothing.
    #[inline]
    pub fn recv_into<T: Plain>(
        &self,
        from: impl Into<Option<u32>>,
        tag: impl Into<Option<Tag>>,
        to: &mut [T],
    ) -> Result<Status> {
        let memory = Memory::on_host(&raw mut *to.as_mut_bytes());
        // SAFETY: it is borrowed for the call, and any bytes are elements.
        unsafe { self.context.receive((from.into(), tag.into()), Element::of::<T>(), memory) }
    }

    /// Sends to one rank while it receives from another, with the same tag.
    pub fn send_recv<T: Plain>(
        &self,
        to: u32,
        elements: &[T],
        from: u32,
        tag: Tag,
    ) -> Result<Vec<T>> {
        self.scope(|scope| {
            scope.send(to, tag, elements)?;
            Ok(self.recv(from, tag)?.0)
        })
    }

    /// Waits for a message, and describes it without receiving it.
    pub fn probe(
        &self,
        from: impl Into<Option<u32>>,
        tag: impl Into<Option<Tag>>,
    ) -> Result<Status> {
        self.context.probe((from.into(), tag.into())).map(Status::of)
    }

    /// Likewise, but gives nothing if no such message has come.
    pub fn try_probe(
        &self,
        from: impl Into<Option<u32>>,
        tag: impl Into<Option<Tag>>,
    ) -> Result<Option<Status>> {
        let (filter, progress) =
            (self.context.filter((from.into(), tag.into()))?, &self.context.progress);
        let found = progress.advance_and(|inbox, engine| inbox.probe(filter, engine));
        progress.wake_futures();
        Ok(found?.map(|(_, status)| Status::of(status)))
    }

    /// Starts a [`send`](Self::send). The request gives the vector back.
    pub fn start_send<T: Plain>(&self, to: u32, tag: Tag, elements: Vec<T>) -> Request<Vec<T>> {
        let (context, memory) = (self.context.clone(), Memory::on_host(elements.as_bytes()));
        // SAFETY: the task keeps the vector, whose elements do not move, until the send has ended.
        match unsafe { context.start_send((to, tag), Element::of::<T>(), memory) } {
            Ok(Some(transfer)) => Request::spawn(&self.context, "a send", async move {
                context.sent(transfer).await.map(|()| elements)
            }),
            ended => Request::ended(&context, ended.map(|_| elements)),
        }
    }

    /// Starts a [`recv`](Self::recv).
    pub fn start_recv<T: Plain>(
        &self,
        from: impl Into<Option<u32>>,
        tag: impl Into<Option<Tag>>,
    ) -> Request<(Vec<T>, Status)> {
        let (wanted, target) = ((from.into(), tag.into()), Target::New(Vector::of_bytes::<T>));
        // SAFETY: nothing is borrowed.
        match unsafe { self.context.post(wanted, Element::of::<T>(), target) } {
            Ok(key) => Request::receive(&self.context, key, open),
            Err(error) => Request::ended(&self.context, Err(error)),
        }
    }

    /// A [`recv`](Self::recv) that takes its message only in the poll in which it ends. So it can be
    /// dropped or forgotten at any time, as by a `select!` or a time-out, and another receive gets that.
    pub async fn recv_async<T: Plain>(
        &self,
        from: impl Into<Option<u32>>,
        tag: impl Into<Option<Tag>>,
    ) -> Result<(Vec<T>, Status)> {
        let (filter, progress) =
            (self.context.filter((from.into(), tag.into()))?, &self.context.progress);
        let take = || progress.advance_and(|inbox, engine| inbox.try_take::<T>(filter, engine));
        poll_fn(|context| progress.poll(context, take)).await.map(open)
    }

    /// [`send`](Self::send), from [memory of any kind](crate::gpu) that holds elements of type `T`.
    pub fn send_gpu<'a, T: Plain>(
        &self,
        to: u32,
        tag: Tag,
        bytes: impl Into<Slice<'a>>,
    ) -> Result<()> {
        let memory = whole_elements::<T>(bytes.into().0)?;
        // SAFETY: it is borrowed for the call.
        unsafe { self.context.send((to, tag), Element::of::<T>(), memory) }
    }

    /// [`recv_into`](Self::recv_into), likewise.
    pub fn recv_gpu<'a, T: Plain>(
        &self,
        from: impl Into<Option<u32>>,
        tag: impl Into<Option<Tag>>,
        to: impl Into<SliceMut<'a>>,
    ) -> Result<Status> {
        let memory = whole_elements::<T>(to.into().0)?;
        // SAFETY: it is borrowed for the call.
        unsafe { self.context.receive((from.into(), tag.into()), Element::of::<T>(), memory) }
    }
}

fn open<T: Plain>((status, vector): (raw::Status, Option<Vector>)) -> (Vec<T>, Status) {
    (vector.expect("the receive allocates it").into_vec(), Status::of(status))
}

pub(super) fn whole_elements<T: Plain>(memory: Memory) -> Result<Memory> {
    let (len, name) = (memory.bytes.len(), std::any::type_name::<T>());
    len.is_multiple_of(size_of::<T>()).then_some(memory).ok_or_else(|| {
        Error::Invalid(format!("{len} bytes are no whole number of `{name}`; slice the buffer"))
    })
}

/// A receive's source and tag.
pub(super) type Wanted = (Option<u32>, Option<Tag>);

impl Context {
    /// Nothing if it has ended already.
    ///
    /// # Safety
    /// `from` must stay readable and unchanged until it has been [`sent`](Self::sent).
    #[inline(always)]
    pub(super) unsafe fn start_send(
        &self,
        (to, tag): (u32, Tag),
        element: Element,
        from: Memory,
    ) -> Result<Option<Transfer>> {
        let mut state = self.progress.device();
        let peer = self.peer_on(&mut state, to)?;
        if element.has_long_name() {
            self.progress.inbox().names.announce(&mut state, peer, element)?;
        }
        let envelope =
            Envelope { context: self.id, source: self.members.rank, tag: tag.get().into() };
        let send = MatchedSend::new(envelope, from);
        let send = MatchedSend { fingerprint: element.fingerprint, is_blocking: true, ..send };
        // SAFETY: the caller's promise. A job's engine offers all its memory.
        let started = unsafe { state.raw.start_send(peer, send) };
        drop(state);
        self.progress.wake_futures();
        started
    }

    /// Calls the send off if the wait is interrupted.
    pub(super) async fn sent(&self, transfer: Transfer) -> Result<()> {
        let mut interruption = Ok(());
        let ended = poll_fn(|_| {
            let device = &mut self.progress.device().raw;
            if interruption.is_ok() {
                interruption =
                    self.progress.check().inspect_err(|_| device.cancel_transfer(transfer));
            }
            device.test(transfer).map_or(Poll::Pending, Poll::Ready)
        });
        ended.await.result.map(drop).map_err(|error| interruption.err().unwrap_or(error))
    }

    /// # Safety
    /// `from` must be readable and unchanged for the call.
    #[inline(always)]
    pub(super) unsafe fn send(&self, to: (u32, Tag), element: Element, from: Memory) -> Result<()> {
        // SAFETY: the caller's promise, and it ends here.
        let transfer = unsafe { self.start_send(to, element, from) }?;
        transfer.map_or(Ok(()), |transfer| self.finish_send(transfer))
    }

    #[inline(never)]
    pub(super) fn finish_send(&self, transfer: Transfer) -> Result<()> {
        self.progress.finish(Awaited::Operations, self.sent(transfer))
    }

    #[inline(always)]
    fn pattern(&self, (source, tag): Wanted) -> Pattern {
        Pattern { context: self.id, source, tag: tag.map(|tag| tag.get().into()) }
    }

    fn filter(&self, wanted: Wanted) -> Result<Filter> {
        let sender = wanted.0.map(|rank| self.peer(rank)).transpose()?;
        sender.inspect(|&peer| self.progress.device().raw.state().messenger.watch_peer(peer));
        Ok(Filter { pattern: self.pattern(wanted), sender })
    }

    #[inline]
    fn probe(&self, wanted: Wanted) -> Result<raw::Status> {
        if self.progress.is_quiet() {
            let (pattern, device) = (self.pattern(wanted), &mut self.progress.device().raw);
            let found = device.probe(pattern).or_else(|| {
                _ = (0..QUICK_LOOKS).all(|_| device.is_idle());
                device.probe(pattern)
            });
            if let Some(status) = found {
                return Ok(status);
            }
        }
        let (filter, progress) = (self.filter(wanted)?, &self.progress);
        progress.needs.borrow_mut().probe = Some(filter);
        let found = progress.wait(RECEIVE, || {
            let found = progress.advance_and(|inbox, engine| inbox.probe(filter, engine));
            found
                .map(|it| it.map(|(_, status)| status))
                .transpose()
                .or_else(|| progress.check().err().map(Err))
        });
        progress.needs.borrow_mut().probe = None;
        found
    }

    /// `element` must have the size of a `T`.
    #[inline]
    pub(super) fn receive_vec<T: Plain>(
        &self,
        wanted: Wanted,
        element: Element,
    ) -> Result<(Vec<T>, Status)> {
        let message = self.probe(wanted)?;
        if !Receive::suits(element, &message) {
            let refuse = |inbox: &mut Inbox, engine: &mut raw::State| {
                inbox.names.mismatch(engine, message, (element, None))
            };
            return Err(self.progress.with_inbox(refuse));
        }
        let (Status { source, tag, bytes }, size) = (Status::of(message), size_of::<T>());
        let mut elements = zeros::<T>(bytes / size)?;
        let memory = Memory::on_host(&raw mut *elements.as_mut_bytes());
        // SAFETY: the vector outlasts the call, and any bytes are elements.
        let status = unsafe { self.receive((Some(source), Some(tag)), element, memory) }?;
        Ok((elements, status))
    }

    /// # Safety
    /// `to` must be writable, and otherwise unused, for the call.
    #[inline(always)]
    unsafe fn receive(&self, wanted: Wanted, element: Element, to: Memory) -> Result<Status> {
        if self.progress.is_quiet()
            // SAFETY: the caller's promise.
            && let Some(status) = unsafe { self.receive_from_ring(self.pattern(wanted), element, to) }
        {
            return Ok(status);
        }
        // SAFETY: the caller's promise, and it ends here.
        self.finish_receive(unsafe { self.post(wanted, element, Target::Borrowed(to)) }?)
    }

    /// The usual way of a short message. No other receive may be ahead of this one.
    ///
    /// # Safety
    /// As for [`receive`](Self::receive).
    #[inline(always)]
    unsafe fn receive_from_ring(
        &self,
        pattern: Pattern,
        element: Element,
        to: Memory,
    ) -> Option<Status> {
        let device = &mut self.progress.device().raw;
        // SAFETY: the caller's promise, and it is the host's memory.
        let to = (!to.key.is_gpu()).then(|| unsafe { &mut *(to.bytes as *mut _) })?;
        for _ in 0..QUICK_LOOKS {
            match device.receive_typed(pattern, element.fingerprint, to) {
                Glance::Message(status) => return Some(Status::of(status)),
                Glance::Nothing => {}
                Glance::Poll => break,
            }
        }
        None
    }

    /// # Safety
    /// As for [`Inbox::post`].
    #[inline(never)]
    pub(super) unsafe fn post(
        &self,
        wanted: Wanted,
        element: Element,
        target: Target,
    ) -> Result<Key> {
        let receive = Receive { filter: self.filter(wanted)?, element, target };
        // SAFETY: the caller's promise.
        let key = unsafe { self.progress.inbox().post(receive) };
        self.progress.wake_futures();
        Ok(key)
    }

    #[inline(never)]
    pub(super) fn finish_receive(&self, key: Key) -> Result<Status> {
        let progress = &self.progress;
        let first = progress.inbox().first_in_line(key).filter(|_| progress.has_only_receives());
        if let Some(Receive { filter, element, target: Target::Borrowed(to) }) = first
            // SAFETY: its poster vouches for the target.
            && let Some(status) = unsafe { self.receive_from_ring(filter.pattern, element, to) }
        {
            progress.inbox().cancel(key);
            return Ok(status);
        }
        let take =
            || progress.with_inbox(|inbox, engine| inbox.take(key, engine, progress.check()));
        progress.wait(RECEIVE, take).map(|(status, _)| Status::of(status))
    }
}
