//! The receiver's side of matched messages.
//!
//! Most are short, come from a local peer and need no answer. Those go from the ring to their receive
//! or to the store, and from there to their receive, with no request and no action of the matcher's.

use std::hint::black_box;
use std::mem::MaybeUninit;

use super::event::Glance;
use super::matched::{Request, Started};
use super::state::State;
use crate::base::envelope::Status;
use crate::matching::{Header, MessageId, Pattern, Receive, Recipient};
use crate::memory::Memory;
use crate::messaging::{BATCH, Channel, Completion, Owner, RequestId};
use crate::transport::shm::Peek;
use crate::transport::{Arrival, Label, Transport, TransportId};
use crate::{Peer, sys};

/// What became of the next message in the rings.
enum Step {
    Nothing,
    /// It has filled the receive with this number.
    Received(u64, Status),
    Handled,
    /// Only a full poll can tell.
    Poll,
}

/// The status and the payload of a whole message that needs no answer.
///
/// # Safety
/// The arrival must not be released during `'a`.
#[inline(always)]
unsafe fn open<'a>(&Arrival { peer, label, bytes, .. }: &Arrival) -> Option<(Status, &'a [u8])> {
    let is_bare = label == Channel::Matched.label(Header::BARE);
    (is_bare || label == Channel::Matched.label(Header::TYPED)).then_some(())?;
    // SAFETY: the caller's promise.
    let (envelope, rest) = Header::decode_bare(unsafe { &*bytes })?;
    let (fingerprint, payload) = if is_bare { (&[0; 4], rest) } else { rest.split_first_chunk()? };
    let fingerprint = u32::from_le_bytes(*fingerprint);
    Some((Status { peer, envelope, fingerprint, len: payload.len() }, payload))
}

impl State {
    #[inline(always)]
    pub(super) fn glance_matched(&mut self) -> Glance<Completion> {
        for _ in 0..BATCH {
            if self.messenger.requests.has_completions() {
                break;
            }
            match self.step() {
                Step::Received(context, status) => {
                    return Glance::Message(Completion {
                        context,
                        result: Ok(0),
                        status: Some(status),
                    });
                }
                Step::Handled => {}
                Step::Poll => break,
                Step::Nothing => {
                    self.attend_to_receives();
                    return Glance::Nothing;
                }
            }
        }
        Glance::Poll
    }

    /// Receives the next message in the rings, with no receive posted for it.
    #[inline(always)]
    pub(super) fn receive_from_ring(
        &mut self,
        pattern: Pattern,
        to: &mut [MaybeUninit<u8>],
        suits: impl Fn(Status) -> bool,
    ) -> Glance<Status> {
        if self.messenger.requests.has_completions() || !self.is_first_in_line(pattern) {
            return Glance::Poll;
        }
        let mut found = None;
        let peek = self.peek(
            #[inline(always)]
            |arrival| {
                // SAFETY: it is released below, after the last use.
                found = unsafe { open(arrival) };
                found.is_some_and(|(it, _)| {
                    it.len <= to.len() && pattern.accepts(it.envelope) && suits(it)
                })
            },
        );
        match (peek, found) {
            (Peek::Message(Arrival { peer, bytes, slot, .. }), Some((status, payload))) => {
                // SAFETY: it fits.
                unsafe { sys::copy(payload.as_ptr(), to.as_mut_ptr().cast(), payload.len()) };
                self.messenger.transports.shm.release(slot);
                self.count_passing(peer, bytes.len());
                Glance::Message(status)
            }
            (Peek::Nothing, _) => {
                self.messenger.transports.shm.let_writer_get_ahead();
                Glance::Nothing
            }
            _ => Glance::Poll,
        }
    }

    /// Describes the message that a receive would get. If that is the next in the rings, it stays there,
    /// which saves a copy.
    #[inline(always)]
    pub(super) fn describe_next(&mut self, pattern: Pattern) -> Option<Status> {
        let mut next = None;
        if self.is_first_in_line(pattern) {
            let peek = self.peek(
                #[inline(always)]
                |arrival| {
                    // SAFETY: the payload is not used.
                    next = unsafe { open(arrival) }.map(|(status, _)| status);
                    false
                },
            );
            if let Peek::Nothing = peek {
                return None;
            }
        }
        next.filter(|it| pattern.accepts(it.envelope)).or_else(|| self.describe_slowly(pattern))
    }

    #[inline(never)]
    fn describe_slowly(&mut self, pattern: Pattern) -> Option<Status> {
        self.look_for(pattern).and_then(|message| self.matcher.status(message))
    }

    /// Whether no older receive or message stands between `pattern` and the rings.
    #[inline(always)]
    fn is_first_in_line(&mut self, pattern: Pattern) -> bool {
        !self.matcher.has_posted() && self.matcher.probe(pattern).is_none()
    }

    /// The message that a receive would get, after as much progress as it takes to find one.
    #[inline(always)]
    pub(super) fn look_for(&mut self, pattern: Pattern) -> Option<MessageId> {
        for _ in 0..BATCH {
            if let found @ Some(_) = self.matcher.probe(pattern) {
                return found;
            }
            match self.step() {
                Step::Nothing => return None,
                Step::Received(context, status) => self.announce(context, status),
                Step::Handled => {}
                Step::Poll => break,
            }
        }
        self.progress_for_probe();
        self.matcher.probe(pattern)
    }

    /// Takes messages from the rings for as long as receives are posted. Their completions wait.
    pub(super) fn fill_posted_receives(&mut self) {
        for _ in 0..BATCH {
            match self.matcher.has_posted().then(|| self.step()) {
                Some(Step::Received(context, status)) => self.announce(context, status),
                Some(Step::Handled) => {}
                _ => break,
            }
        }
    }

    #[inline(never)]
    pub(crate) fn progress_for_probe(&mut self) {
        self.is_calm = false;
        self.progress_without_receiving();
        self.finish_pipelines();
    }

    #[inline(never)]
    fn announce(&mut self, context: u64, status: Status) {
        self.messenger.requests.announce(Completion {
            context,
            result: Ok(0),
            status: Some(status),
        });
    }

    #[inline(never)]
    fn end_for_caller(&mut self, request: RequestId, status: Status) -> Step {
        self.messenger.end(request, Ok(0), Some(status));
        Step::Handled
    }

    /// Makes progress, but leaves the rings alone once a caller's `request` has ended.
    pub(super) fn advance(&mut self, request: RequestId) {
        for _ in 0..BATCH {
            match self.messenger.requests.is_running(request).then(|| self.step()) {
                Some(Step::Received(context, status)) => self.announce(context, status),
                Some(Step::Handled) => {}
                Some(Step::Poll) => return self.progress_for_probe(),
                Some(Step::Nothing) | None => return self.attend_to_receives(),
            }
        }
    }

    #[inline(always)]
    fn step(&mut self) -> Step {
        let is_ours = |&Arrival { label, .. }: &Arrival| {
            label == Channel::Piece.label(0) || Channel::of(label) == Some(Channel::Matched)
        };
        let Arrival { peer, label, bytes, slot } = match self.peek(is_ours) {
            Peek::Message(arrival) => arrival,
            Peek::Nothing => return Step::Nothing,
            Peek::Other => return Step::Poll,
        };
        // SAFETY: the arrival has not been released.
        let Some((status, payload)) = (unsafe { open(&Arrival::new(peer, label, bytes, slot)) })
        else {
            return self.take_slowly(peer, label, bytes, slot);
        };
        let suits =
            |Receive { to, .. }: &Receive| payload.len() <= to.bytes.len() && !to.key.is_gpu();
        let step = match self.matcher.take_receive(status.envelope, suits) {
            Some(Some(Receive { recipient, to })) => {
                // SAFETY: it fits, and the receive's poster keeps the buffer valid.
                unsafe { sys::copy(payload.as_ptr(), to.bytes.cast(), payload.len()) };
                match recipient {
                    Recipient::Program(context) => Step::Received(context, status),
                    Recipient::Request(request) => self.end_for_caller(request, status),
                }
            }
            None if !self.matcher.is_full() => {
                self.matcher.set_aside(status, self.payloads.copy(payload));
                Step::Handled
            }
            _ => return self.take_slowly(peer, label, bytes, slot),
        };
        self.messenger.transports.shm.release(slot);
        self.count_passing(peer, bytes.len());
        step
    }

    #[inline(always)]
    fn take_slowly(&mut self, peer: Peer, label: Label, bytes: *const [u8], slot: u64) -> Step {
        self.is_calm = false;
        self.take(TransportId::Shm, Arrival::new(peer, label, bytes, slot), |_, _| false);
        Step::Handled
    }

    /// Takes the program's receive of a message in the store as far as it goes now.
    ///
    /// # Safety
    /// `to` must stay valid, and otherwise unused, until the receive is complete.
    #[inline(always)]
    pub(super) unsafe fn receive_for_program(
        &mut self,
        message: MessageId,
        to: Memory,
        context: u64,
    ) -> Started {
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(status) = self.copy_from_store(message, to) {
                return Started::Done(Completion { context, result: Ok(0), status: Some(status) });
            }
            // Rebuilt, so that the usual results need not pass through memory.
            match self.receive_slowly(message, black_box(to), context) {
                Ok(request) => Started::Pending(Request::in_table(request)),
                Err(completion) => Started::Done(completion),
            }
        }
    }

    #[inline(always)]
    unsafe fn copy_from_store(&mut self, message: MessageId, to: Memory) -> Option<Status> {
        // Making room in a full store lets senders go on.
        (!to.key.is_gpu() && !self.matcher.is_full()).then_some(())?;
        let (status, payload) = self.matcher.take_message(message, to.bytes.len())?;
        // SAFETY: it fits in `to`, for which the caller vouches.
        unsafe { sys::copy(self.payloads.bytes(&payload).cast(), to.bytes.cast(), status.len) };
        self.payloads.discard(payload);
        Some(status)
    }

    /// The error is its end, if that has come.
    #[inline(never)]
    unsafe fn receive_slowly(
        &mut self,
        message: MessageId,
        to: Memory,
        context: u64,
    ) -> Result<RequestId, Completion> {
        self.is_calm = false;
        // SAFETY: the caller's promise.
        let request = unsafe { self.receive_claimed(message, to) };
        self.finish_pipelines();
        let requests = &mut self.messenger.requests;
        if !requests.is_running(request) {
            return Err(Completion { context, ..requests.claim(request).0 });
        }
        requests[request].owner = Owner::Program(context);
        self.messenger.watch.unfinished();
        Ok(request)
    }
}
