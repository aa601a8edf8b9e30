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
mod table;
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
pub(crate) use self::table::{Id as MessageId, Id as ReceiveId};
use self::unexpected::{Body, Message, Unexpected};
pub(crate) use self::wire::{Finish, Header};
use crate::base::envelope::{Envelope, Status};
use crate::memory::{Memory, Remote, weight};
use crate::messaging::{Channel, RequestId};
use crate::{Error, Peer, Result};

/// Who is told of a receive's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Recipient {
    Request(RequestId),
    /// Whoever polls the completion queue, with this number. A posted receive needs no request.
    Program(u64),
}

/// A send or receive whose caller claims the result.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transfer {
    pub(crate) request: RequestId,
    /// For a receive that had to be posted.
    pub(crate) posted: Option<ReceiveId>,
}

/// A receive: who waits for it, and where the bytes go.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Receive {
    pub(crate) recipient: Recipient,
    pub(crate) to: Memory,
}

impl Receive {
    /// The part of its buffer that a message fills, and its result if that goes well.
    #[inline(always)]
    fn fit(self, len: usize) -> (Memory, Result<()>) {
        let limit = self.to.bytes.len();
        let filled = self.to.part(0..len.min(limit)).expect("it lies within the buffer");
        (filled, if len <= limit { Ok(()) } else { Err(Error::Truncated { len, limit }) })
    }
}

/// Fill `to` from the start of `payload`, or else from that of the message that has just arrived. Then
/// end the receive.
pub(crate) struct Delivery<P> {
    pub(crate) payload: Option<P>,
    pub(crate) to: Memory,
    pub(crate) recipient: Recipient,
    pub(crate) status: Status,
    pub(crate) result: Result<()>,
}

/// What the matcher needs done, in order.
pub(crate) enum Action<P> {
    Deliver(Delivery<P>),
    /// Get the bytes from their sender, or else collect their pieces. Then call [`Matcher::fetched`].
    Fetch {
        message: MessageId,
        peer: Peer,
        from: Option<Remote>,
        to: Memory,
    },
    /// End a receive whose bytes are in place, or will never be.
    Complete {
        recipient: Recipient,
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
    /// Returns the message if it needs room here. A plain one is not matched, so the caller
    /// must keep that for [`receive`](Self::receive). One in pieces must be fetched ahead at once.
    pub(crate) fn arrive(
        &mut self,
        (peer, channel): (Peer, Channel),
        header: Header,
        keep: impl FnOnce() -> P,
    ) -> Option<MessageId> {
        let Header { envelope, fingerprint, len, send, remote, is_buffered, is_in_pieces } = header;
        let status = Status { peer, envelope, fingerprint, len };
        let is_plain = channel.waits_for_credit();
        let receive = if is_plain { None } else { self.posted.find(envelope.into()) };
        let receive = receive.map(|slot| self.posted.take(slot));
        let is_here = remote.is_none() && !is_in_pieces;
        if let Some(receive) = receive.filter(|_| is_here) {
            self.deliver(None, receive, status, send);
            return None;
        }
        let (body, weight) = match is_here {
            false => (Body::AtSender(remote), 0),
            true => (Body::Here(keep()), if channel == Channel::Note { 0 } else { weight(len) }),
        };
        let id = self.unexpected.insert(Message::new(status, body, send, is_plain), weight);
        match receive {
            None => self.unexpected.enqueue(id, is_buffered),
            // Pieces cannot wait for a GPU, so they are collected on the host.
            Some(it) if is_in_pieces && it.to.key.is_gpu() => self.unexpected[id].receive = receive,
            Some(receive) => {
                self.receive(id, receive);
                return None;
            }
        }
        Some(id)
    }

    /// In place of [`arrive`](Self::arrive), for a whole message whose sender awaits no answer: takes
    /// its receive, for the caller to fill and end. That stays if it does not suit.
    #[inline(always)]
    pub(crate) fn take_receive(
        &mut self,
        envelope: Envelope,
        suits: impl FnOnce(&Receive) -> bool,
    ) -> Option<Option<Receive>> {
        let slot = self.posted.find(envelope.into())?;
        Some(if suits(self.posted.get(slot)) { Some(self.posted.take(slot)) } else { None })
    }

    #[inline(always)]
    pub(crate) fn has_posted(&self) -> bool {
        !self.posted.is_empty()
    }

    /// Nothing if it has matched.
    pub(crate) fn find_posted(&self, id: ReceiveId) -> Option<(Pattern, &Receive)> {
        self.posted.entry(id).map(|(pattern, receive)| (pattern.into(), receive))
    }

    /// The receives that have yet to match, oldest first.
    pub(crate) fn posted(&self) -> impl Iterator<Item = (Pattern, Recipient)> {
        self.posted.iter().map(|(pattern, receive)| (pattern.into(), receive.recipient))
    }

    /// The messages that a receive could match, of one context or of all.
    pub(crate) fn unexpected(&mut self, context: Option<u32>) -> Vec<MessageId> {
        self.unexpected.matchable(context)
    }

    /// In place of [`arrive`](Self::arrive), for a whole message that needs no answer and has no receive.
    #[inline(always)]
    pub(crate) fn set_aside(&mut self, status: Status, payload: P) {
        let message = Message::new(status, Body::Here(payload), None, false);
        let id = self.unexpected.insert(message, weight(status.len));
        self.unexpected.enqueue(id, false);
    }

    /// In place of [`receive`](Self::receive): takes such a message, if it is at most `longest`.
    #[inline(always)]
    pub(crate) fn take_message(&mut self, id: MessageId, longest: usize) -> Option<(Status, P)> {
        let Message { status, body: Body::Here(_), send: None, .. } = self.unexpected[id] else {
            return None;
        };
        match (status.len <= longest).then(
            #[inline(always)]
            || self.unexpected.remove(id).body,
        )? {
            Body::Here(payload) => Some((status, payload)),
            _ => unreachable!("it was here"),
        }
    }

    /// Posts a receive for which a [`probe`](Self::probe) has found nothing. It fails if `peer`, its
    /// only possible sender, is [lost](Self::lose).
    #[inline(always)]
    pub(crate) fn post(
        &mut self,
        pattern: Pattern,
        peer: Option<Peer>,
        receive: Receive,
    ) -> ReceiveId {
        self.posted.insert(pattern.into(), peer, receive)
    }

    /// The message that a receive would get now.
    #[inline(always)]
    pub(crate) fn probe(&mut self, pattern: Pattern) -> Option<MessageId> {
        self.unexpected.find(pattern.into())
    }

    /// Likewise, with the number of messages that had been stored before it.
    pub(crate) fn probe_numbered(&mut self, pattern: Pattern) -> Option<(u64, Status)> {
        self.probe(pattern).map(|id| (self.unexpected[id].number, self.unexpected[id].status))
    }

    /// How many messages have ever been stored.
    pub(crate) fn stored(&self) -> u64 {
        self.unexpected.inserted
    }

    /// Whether a message with a tag that is not negative waits for its receive.
    pub(crate) fn has_tagged(&self) -> bool {
        self.unexpected.has_tagged()
    }

    /// Like [`probe`](Self::probe), but from now on only [`receive`](Self::receive) can get it.
    pub(crate) fn claim(&mut self, pattern: Pattern) -> Option<MessageId> {
        self.probe(pattern).inspect(|&message| self.unexpected.claim(message))
    }

    /// Receives a message that has no receive yet.
    pub(crate) fn receive(&mut self, message: MessageId, receive: Receive) {
        self.unexpected.claim(message);
        self.unexpected[message].receive = Some(receive);
        self.advance(message);
    }

    /// Cancels a receive, unless it has matched.
    pub(crate) fn cancel(&mut self, id: ReceiveId) {
        if let Some(receive) = self.posted.remove(id) {
            self.complete(receive, None, Err(Error::Cancelled));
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
        for receive in self.posted.remove_those_from(peer) {
            self.complete(receive, None, Err(why.clone()));
        }
    }

    /// The oldest message that is worth fetching ahead of its receive, if there is room.
    #[inline]
    pub(crate) fn next_fetchable(&self) -> Option<Fetchable> {
        let message = self.unexpected.oldest_fetchable().filter(|_| !self.is_full())?;
        let Message { status, body, is_plain, .. } = &self.unexpected[message];
        let is_on_gpu = matches!(body, Body::AtSender(Some(start)) if start.key.is_gpu());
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
    #[inline(always)]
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
                    self.complete(receive, Some(status), Err(*error));
                }
                _ => self.complete(receive, Some(status), result),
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
        let ((to, result), recipient) = (receive.fit(status.len), receive.recipient);
        self.actions.push_back(Action::Deliver(Delivery {
            payload,
            to,
            recipient,
            status,
            result,
        }));
        self.actions.extend(send.map(|send| Action::Finish(status.peer, Finish::Done(send))));
    }

    fn complete(&mut self, receive: Receive, status: Option<Status>, result: Result<()>) {
        self.actions.push_back(Action::Complete { recipient: receive.recipient, status, result });
    }
}
