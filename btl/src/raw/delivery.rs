//! Hands the owner its events, and the messages that it takes from the unexpected store.

use super::dispatch::Taken;
use super::event::{Event, Message, Place};
use super::payloads::Payload;
use super::state::State;
use crate::base::envelope::{Envelope, Status};
use crate::matching::{Item, MessageId, Pattern, Receive, Recipient};
use crate::memory::Memory;
use crate::messaging::{BATCH, Owner, Request, RequestId, Work};
use crate::transport::{Transport, TransportId};
use crate::{Buffer, Result};

/// What is next for the owner.
pub(crate) enum Next {
    Event(Event),
    /// A plain message that is still with its sender, or is longer than was asked for. It stays next.
    Waiting(MessageId, Status),
}

impl State {
    pub(crate) fn poll(&mut self) -> Option<Event> {
        loop {
            let Some(next) = self.next(usize::MAX) else {
                self.rma.is_pipelining().then(|| self.finish_pipelines())?;
                return self.messenger.requests.next_completion().map(Event::Completion);
            };
            match next {
                Next::Event(event) => return Some(event),
                Next::Waiting(message, status) => match self.start_fetching(message, status.len) {
                    Ok(()) => self.run_matcher(&[]),
                    Err(error) => return Some(Event::Fault(error)),
                },
            }
        }
    }

    /// Takes no more from the transports than it must, since what stays there needs no copy.
    pub(crate) fn next(&mut self, longest: usize) -> Option<Next> {
        let next = self.next_queued(longest).or_else(|| {
            // The rest of a frame needs no system call.
            if !self.messenger.transports.have_buffered() {
                self.progress();
            }
            for _ in 0..BATCH {
                if let next @ Some(_) = self.next_queued(longest) {
                    return next;
                }
                let taken = self.take_arrival(|arrivals, arrival| {
                    arrival.bytes.len() <= longest && !arrivals.holds_up(arrival.peer)
                });
                if let Taken::InPlace(message) = taken? {
                    return Some(Next::Event(Event::Message(message)));
                }
            }
            self.next_queued(longest)
        });
        self.update_watch();
        next
    }

    fn next_queued(&mut self, longest: usize) -> Option<Next> {
        // A peer's going is told before the failures that it has caused.
        let has_failed =
            self.messenger.requests.peek_completion().is_some_and(|it| it.result.is_err());
        if !(has_failed && self.has_arrival())
            && let Some(completion) = self.messenger.requests.next_completion()
        {
            return Some(Next::Event(Event::Completion(completion)));
        }
        while let &Item::Message(peer, id) =
            self.arrivals.peek(|it| self.matcher.is_fetching(it))?
        {
            let Some(status) = self.matcher.status(id) else {
                // Its sender has cancelled it.
                self.arrivals.pop();
                continue;
            };
            let event = match self.matcher.payload(id) {
                Some(Ok(payload)) if status.len <= longest => {
                    let (tag, bytes) = (status.envelope.tag as u16, self.payloads.bytes(payload));
                    Event::Message(self.message(peer, tag, bytes, Place::SetAside(id)))
                }
                Some(Err(error)) => {
                    self.discard(id);
                    Event::Fault(error)
                }
                _ => return Some(Next::Waiting(id, status)),
            };
            self.arrivals.pop();
            return Some(Next::Event(event));
        }
        Some(Next::Event(match self.arrivals.pop() {
            Item::PeerGone(peer, why) => Event::PeerGone(peer, *why),
            Item::Fault(what) => Event::Fault(*what),
            Item::Message(..) => unreachable!("the loop has taken those"),
        }))
    }

    /// Whether a plain message, or an error that keeps its order with them, can be had.
    pub(crate) fn has_arrival(&mut self) -> bool {
        self.arrivals.peek(|message| self.matcher.is_fetching(message)).is_some()
    }

    /// Receives the message of the [`Next::Waiting`] that [`next`](Self::next) has just given.
    ///
    /// # Safety
    /// `to` must stay valid, and otherwise unused, until the request ends.
    pub(crate) unsafe fn receive_next(&mut self, message: MessageId, to: Memory) -> RequestId {
        self.arrivals.pop();
        self.passed_over = None;
        // SAFETY: the caller's promise.
        unsafe { self.receive_claimed(message, to) }
    }

    /// Starts a caller's receive of a message that no other can match.
    ///
    /// # Safety
    /// As for [`receive_next`](Self::receive_next).
    pub(super) unsafe fn receive_claimed(&mut self, message: MessageId, to: Memory) -> RequestId {
        let request =
            self.messenger.requests.open(Request::new(None, Owner::Caller, Work::Receive));
        self.matcher.receive(message, Receive { recipient: Recipient::Request(request), to });
        self.run_matcher(&[]);
        request
    }

    /// Starts a caller's request for the message that a [`probe`](Self::probe) has just found.
    ///
    /// # Safety
    /// `to` must stay writable, and otherwise unused, until the request ends.
    pub(crate) unsafe fn receive_oldest(&mut self, pattern: Pattern, to: Memory) -> RequestId {
        let message = self.matcher.probe(pattern).expect("it was just found");
        self.is_calm = false;
        // SAFETY: the caller's promise.
        let request = unsafe { self.receive_claimed(message, to) };
        self.update_watch();
        request
    }

    /// Throws away matched messages that have no receive, of one context or of all.
    pub(crate) fn discard_unexpected(
        &mut self,
        context: Option<u32>,
        is_unwanted: impl Fn(Envelope) -> bool,
    ) {
        for message in self.matcher.unexpected(context) {
            if self.matcher.status(message).is_some_and(|it| is_unwanted(it.envelope)) {
                // SAFETY: there is no memory, so nothing is fetched.
                let request = unsafe { self.receive_claimed(message, Memory::on_host(&[])) };
                self.messenger.requests.disown(request);
            }
        }
    }

    /// Throws away the plain messages that have come, and the errors among them. True if there may
    /// be more.
    pub(crate) fn discard_arrivals(&mut self) -> bool {
        for _ in 0..BATCH {
            match self.next(usize::MAX) {
                None => return false,
                Some(Next::Event(Event::Message(message))) => self.release(message),
                Some(Next::Event(_)) => {}
                Some(Next::Waiting(message, _)) => {
                    // SAFETY: there is no memory, so nothing is fetched.
                    let request = unsafe { self.receive_next(message, Memory::on_host(&[])) };
                    self.messenger.requests.disown(request);
                }
            }
            self.messenger.activity.step();
        }
        true
    }

    /// The oldest matched message that `pattern` accepts, which stays where it is.
    #[inline(always)]
    pub(crate) fn probe(&mut self, pattern: Pattern) -> Option<Status> {
        self.matcher.probe(pattern).and_then(|message| self.matcher.status(message))
    }

    /// Takes that one, which must be a note of the library's own, and gives `read` its bytes.
    pub(crate) fn take_note<T>(
        &mut self,
        pattern: Pattern,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Option<T> {
        let message = self.matcher.probe(pattern)?;
        let payload = self.matcher.payload(message)?.ok()?;
        // SAFETY: a payload that is here stays until it is discarded.
        let value = read(unsafe { &*self.payloads.bytes(payload) });
        self.discard(message);
        Some(value)
    }

    /// The message's bytes must not be used again.
    #[inline(always)]
    pub(crate) fn release(&mut self, message: Message) {
        match message.place {
            Place::Transport(TransportId::Shm, slot) => self.messenger.transports.shm.release(slot),
            place => self.release_elsewhere(place),
        }
    }

    #[cold]
    fn release_elsewhere(&mut self, place: Place) {
        self.is_calm = false;
        match place {
            Place::Transport(transport, slot) => self.release_in_transport(transport, slot),
            Place::SetAside(message) => self.discard(message),
        }
        self.update_watch();
    }

    fn discard(&mut self, message: MessageId) {
        self.matcher.release(message).into_iter().for_each(|it| self.payloads.discard(it));
        self.run_matcher(&[]);
    }

    /// Releases a message that lies in a buffer, and returns that. Any other comes back.
    pub(crate) fn take_buffer(&mut self, message: Message) -> Result<Buffer, Message> {
        let is_in_buffer = |id| matches!(self.matcher.payload(id), Some(Ok(Payload::Buffer(_))));
        if let Place::SetAside(id) = message.place
            && is_in_buffer(id)
            && let Some(Payload::Buffer(buffer)) = self.matcher.release(id)
        {
            self.run_matcher(&[]);
            return Ok(buffer);
        }
        Err(message)
    }
}
