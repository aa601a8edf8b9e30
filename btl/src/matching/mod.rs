//! Pairs receives with messages, in MPI's order, and sees each message's rendezvous through.
//!
//! The [`Matcher`] does no I/O and reads no clock. It is told of events, and queues [`Action`]s. It
//! never looks at a payload, so that can be any type `P`.
//!
//! A sender's messages come in one ordered stream, so none needs a sequence number.

mod arrivals;
mod pattern;
mod posted;
mod protocol;
mod queues;
#[cfg(test)]
mod tests;
mod unexpected;
mod wire;

use std::collections::VecDeque;
use std::mem;

pub(crate) use self::arrivals::{Arrivals, Item};
pub use self::pattern::Pattern;
use self::posted::Posted;
pub use self::protocol::Mode;
pub(crate) use self::protocol::{Conditions, Protocol};
pub(crate) use self::unexpected::MessageId;
use self::unexpected::{Body, Message, Unexpected};
pub(crate) use self::wire::{Finish, Header};
use crate::base::envelope::Status;
use crate::memory::{Memory, Remote, weight};
use crate::messaging::{Channel, RequestId};
use crate::{Error, Peer, Result};

/// A receive: its request, and where the bytes go.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Receive {
    pub(crate) request: RequestId,
    pub(crate) to: Memory,
}

impl Receive {
    /// The part of its buffer that a message fills, and its result if that goes well.
    fn fit(self, len: usize) -> (Memory, Result<()>) {
        let limit = self.to.bytes.len();
        let filled = self.to.part(0..len.min(limit)).expect("it lies within the buffer");
        (filled, if len <= limit { Ok(()) } else { Err(Error::Truncated { len, limit }) })
    }
}

/// What the matcher needs done, in order.
pub(crate) enum Action<P> {
    /// Fill `to` from the start of `payload`, or else from that of the message that has just
    /// arrived. Then end the receive.
    Deliver {
        payload: Option<P>,
        to: Memory,
        request: RequestId,
        status: Status,
        result: Result<()>,
    },
    /// Get the bytes from their sender, and then call [`Matcher::fetched`].
    Fetch {
        message: MessageId,
        peer: Peer,
        from: Remote,
        to: Memory,
    },
    /// End a receive whose bytes are in place, or will never be.
    Complete {
        request: RequestId,
        status: Option<Status>,
        result: Result<()>,
    },
    Finish(Peer, Finish),
    Discard(P),
}

/// A message whose payload is still with its sender, who would rather not wait for the receive.
pub(crate) struct Fetchable {
    pub(crate) message: MessageId,
    pub(crate) len: usize,
    pub(crate) is_plain: bool,
    pub(crate) is_on_gpu: bool,
}

pub(crate) struct Matcher<P> {
    posted: Posted,
    unexpected: Unexpected<P>,
    actions: VecDeque<Action<P>>,
    /// The most that unexpected payloads should weigh.
    pub(crate) limit: usize,
}

impl<P> Matcher<P> {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            posted: Posted::default(),
            unexpected: Unexpected::default(),
            actions: VecDeque::new(),
            limit,
        }
    }

    #[inline]
    pub(crate) fn next_action(&mut self) -> Option<Action<P>> {
        self.actions.pop_front()
    }

    /// One message always fits, so that a device can send itself any.
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.unexpected.weight() > self.limit
    }

    /// A message or a request to send has come. `keep` copies its payload, if that must wait.
    ///
    /// Returns the message if no receive has taken it. A plain one is not matched, so the caller
    /// must keep that for [`receive`](Self::receive).
    pub(crate) fn arrive(
        &mut self,
        (peer, channel): (Peer, Channel),
        header: Header,
        keep: impl FnOnce() -> P,
    ) -> Option<MessageId> {
        let Header { envelope, fingerprint, len, send, remote, is_buffered } = header;
        let status = Status { peer, envelope, fingerprint, len };
        let is_plain = channel.waits_for_credit();
        let receive = if is_plain { None } else { self.posted.take(envelope) };
        if let (Some(receive), None) = (receive, remote) {
            self.deliver(None, receive, status, send);
            return None;
        }
        let (body, weight) = match remote {
            Some(start) => (Body::AtSender(start), 0),
            None => (Body::Here(keep()), if channel == Channel::Note { 0 } else { weight(len) }),
        };
        let id = self.unexpected.insert(Message::new(status, body, send, is_plain), weight);
        if let Some(receive) = receive {
            self.receive(id, receive);
            return None;
        }
        self.unexpected.enqueue(id, is_buffered);
        Some(id)
    }

    /// Posts a receive. It fails if `peer`, its only possible sender, is [lost](Self::lose).
    pub(crate) fn post(&mut self, pattern: Pattern, peer: Option<Peer>, receive: Receive) {
        match self.claim(pattern) {
            Some(message) => self.receive(message, receive),
            None => self.posted.insert(pattern, peer, receive),
        }
    }

    /// The message that a receive would get now.
    pub(crate) fn probe(&mut self, pattern: Pattern) -> Option<MessageId> {
        self.unexpected.find(pattern)
    }

    /// Like [`probe`](Self::probe), but from now on only [`receive`](Self::receive) can get it.
    pub(crate) fn claim(&mut self, pattern: Pattern) -> Option<MessageId> {
        self.probe(pattern).inspect(|&message| self.unexpected.claim(message))
    }

    /// Receives a plain message, or a claimed one.
    pub(crate) fn receive(&mut self, message: MessageId, receive: Receive) {
        self.unexpected[message].receive = Some(receive);
        self.advance(message);
    }

    /// Cancels a receive, unless it has matched.
    pub(crate) fn cancel(&mut self, request: RequestId) {
        if self.posted.remove(request).is_some() {
            self.complete(request, None, Err(Error::Cancelled));
        }
    }

    /// A sender would like to cancel. If it is too late, its send ends as it would have.
    pub(crate) fn withdraw(&mut self, peer: Peer, send: u64) {
        if let Some(id) = self.unexpected.find_withdrawable(peer, send) {
            if let Body::Here(payload) = self.unexpected.remove(id).body {
                self.actions.push_back(Action::Discard(payload));
            }
            self.actions.push_back(Action::Finish(peer, Finish::Cancelled(send)));
        }
    }

    /// Fails the receives that only `peer` could satisfy.
    pub(crate) fn lose(&mut self, peer: Peer, why: &Error) {
        for request in self.posted.remove_those_from(peer) {
            self.complete(request, None, Err(why.clone()));
        }
    }

    /// The oldest message that is worth fetching ahead of its receive, if there is room.
    #[inline]
    pub(crate) fn next_fetchable(&self) -> Option<Fetchable> {
        let message = self.unexpected.oldest_fetchable().filter(|_| !self.is_full())?;
        let Message { status, body, is_plain, .. } = &self.unexpected[message];
        let is_on_gpu = matches!(body, Body::AtSender(start) if start.key.is_gpu());
        Some(Fetchable { message, len: status.len, is_plain: *is_plain, is_on_gpu })
    }

    /// Fetches a message that is with its sender into `payload`, whose bytes are `to`.
    pub(crate) fn fetch_ahead(&mut self, message: MessageId, payload: P, to: Memory) {
        self.unexpected.add_weight(message, weight(to.bytes.len()));
        self.fetch(message, Some(payload), to);
    }

    /// The get of an [`Action::Fetch`] has ended.
    pub(crate) fn fetched(&mut self, id: MessageId, result: Result<()>) {
        let message = &mut self.unexpected[id];
        let peer = message.status.peer;
        self.actions.extend(message.send.take().map(|it| Action::Finish(peer, Finish::Done(it))));
        let Body::Fetching(payload) = mem::replace(&mut message.body, Body::Fetching(None)) else {
            unreachable!("it was being fetched");
        };
        message.body = match (payload, result) {
            (Some(payload), Ok(())) => Body::Here(payload),
            (None, Ok(())) => Body::Delivered,
            (payload, Err(error)) => {
                self.actions.extend(payload.map(Action::Discard));
                Body::Failed(error.into())
            }
        };
        self.advance(id);
    }

    /// A message's status, unless it has been received or withdrawn.
    pub(crate) fn status(&self, message: MessageId) -> Option<Status> {
        self.unexpected.get(message).map(|message| message.status)
    }

    pub(crate) fn is_fetching(&self, message: MessageId) -> bool {
        self.unexpected.get(message).is_some_and(|it| matches!(it.body, Body::Fetching(_)))
    }

    /// A message's payload, or why it has none. Nothing while that is still to come.
    pub(crate) fn payload(&self, message: MessageId) -> Option<Result<&P>> {
        match &self.unexpected[message].body {
            Body::Here(payload) => Some(Ok(payload)),
            Body::Failed(error) => Some(Err(Error::clone(error))),
            Body::AtSender(_) | Body::Fetching(_) | Body::Delivered => None,
        }
    }

    /// Ends a plain or claimed message that was read where it is, or has failed.
    pub(crate) fn release(&mut self, message: MessageId) -> Option<P> {
        match self.unexpected.remove(message).body {
            Body::Here(payload) => Some(payload),
            _ => None,
        }
    }

    /// Takes a message that has a receive as far as it can go.
    fn advance(&mut self, id: MessageId) {
        let Message { status, ref body, receive: Some(receive), .. } = self.unexpected[id] else {
            return;
        };
        let (to, result) = receive.fit(status.len);
        match body {
            Body::Fetching(_) => {}
            Body::AtSender(_) => self.fetch(id, None, to),
            _ => match self.unexpected.remove(id) {
                Message { body: Body::Here(payload), send, .. } => {
                    self.deliver(Some(payload), receive, status, send);
                }
                Message { body: Body::Failed(error), .. } => {
                    self.complete(receive.request, Some(status), Err(*error));
                }
                _ => self.complete(receive.request, Some(status), result),
            },
        }
    }

    fn fetch(&mut self, message: MessageId, payload: Option<P>, to: Memory) {
        let from = self.unexpected.start_fetching(message, payload);
        let peer = self.unexpected[message].status.peer;
        self.actions.push_back(Action::Fetch { message, peer, from, to });
    }

    #[inline]
    fn deliver(&mut self, payload: Option<P>, receive: Receive, status: Status, send: Option<u64>) {
        let ((to, result), request) = (receive.fit(status.len), receive.request);
        self.actions.push_back(Action::Deliver { payload, to, request, status, result });
        self.actions.extend(send.map(|send| Action::Finish(status.peer, Finish::Done(send))));
    }

    fn complete(&mut self, request: RequestId, status: Option<Status>, result: Result<()>) {
        self.actions.push_back(Action::Complete { request, status, result });
    }
}
