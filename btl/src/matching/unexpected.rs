//! The unexpected store: every message that has left its transport and has not been received.
//!
//! The oldest is looked at first. Once that fails among many, and until none is left, each is filed
//! under the pattern of that shape which accepts it. The message for a receive is then a queue's front.

use std::mem;
use std::ops::{Index as Get, IndexMut};

use super::pattern::{Packed, SHAPES};
use super::queues::{FEW, Index, Queue};
use super::table::{Slot, Table};
use super::{MessageId, Pattern, Receive};
use crate::base::envelope::Status;
use crate::memory::Remote;
use crate::{Error, Peer};

pub(super) enum Body<P> {
    Here(P),
    /// Nowhere in particular, if it is about to come in pieces.
    AtSender(Option<Remote>),
    /// On its way into a payload, or else into its receive's buffer.
    Fetching(Option<P>),
    /// In its receive's buffer.
    Delivered,
    Failed(Box<Error>),
}

pub(super) struct Message<P> {
    pub(super) status: Status,
    pub(super) body: Body<P>,
    /// The sender's number for it, while the sender waits for a finish message.
    pub(super) send: Option<u64>,
    pub(super) receive: Option<Receive>,
    pub(super) is_plain: bool,
    /// How many came before it.
    pub(super) number: u64,
    weight: usize,
    /// Whether it is in the queues of these names.
    is_matchable: bool,
    is_fetchable: bool,
}

impl<P> Message<P> {
    #[inline(always)]
    pub(super) fn new(status: Status, body: Body<P>, send: Option<u64>, is_plain: bool) -> Self {
        Self {
            status,
            body,
            send,
            receive: None,
            is_plain,
            number: 0,
            weight: 0,
            is_matchable: false,
            is_fetchable: false,
        }
    }
}

pub(super) struct Unexpected<P> {
    messages: Table<Message<P>>,
    /// Those that a receive can match, oldest first, and by the patterns of each shape in use.
    matchable: Queue,
    by_shape: [Index; SHAPES],
    is_filed: [bool; SHAPES],
    /// How many of them have a negative tag, which no wildcard finds.
    negative: usize,
    /// Those whose payloads are with senders who would rather not wait.
    fetchable: Queue,
    weight: usize,
    pub(super) inserted: u64,
}

impl<P> Default for Unexpected<P> {
    fn default() -> Self {
        let (messages, matchable, by_shape, is_filed, negative, fetchable, weight, inserted) =
            Default::default();
        Self { messages, matchable, by_shape, is_filed, negative, fetchable, weight, inserted }
    }
}

impl<P> Unexpected<P> {
    /// Roughly the memory that the payloads take.
    #[inline]
    pub(super) fn weight(&self) -> usize {
        self.weight
    }

    /// Whether a wildcard tag could find any.
    pub(super) fn has_tagged(&self) -> bool {
        self.matchable.len() > self.negative
    }

    #[inline(always)]
    pub(super) fn get(&self, id: MessageId) -> Option<&Message<P>> {
        self.messages.get(id)
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, message: Message<P>, weight: usize) -> MessageId {
        self.weight += weight;
        self.inserted += 1;
        self.messages.insert(Message { number: self.inserted - 1, weight, ..message })
    }

    pub(super) fn add_weight(&mut self, id: MessageId, weight: usize) {
        self.messages[id.slot()].weight += weight;
        self.weight += weight;
    }

    /// Has a message wait for a receive.
    #[inline(always)]
    pub(super) fn enqueue(&mut self, id: MessageId, is_fetchable: bool) {
        let message = &mut self.messages[id.slot()];
        (message.is_fetchable, message.is_matchable) = (is_fetchable, !message.is_plain);
        if is_fetchable {
            self.fetchable.push(id.slot());
        }
        if message.is_matchable {
            self.negative += usize::from(message.status.envelope.tag < 0);
            self.matchable.push(id.slot());
            self.each_index(id, Index::push);
        }
    }

    /// The oldest message that `pattern` accepts.
    #[inline(always)]
    pub(super) fn find(&mut self, pattern: Packed) -> Option<MessageId> {
        let oldest = self.matchable.front()?;
        let is_it = pattern.accepts(self.messages[oldest].status.envelope.into());
        let slot = if is_it { oldest } else { self.search(pattern)? };
        Some(self.messages.id_of(slot))
    }

    #[inline(never)]
    fn search(&mut self, pattern: Packed) -> Option<Slot> {
        let shape = pattern.shape();
        let exact = |slot: Slot| Packed::from(self.messages[slot].status.envelope);
        if !self.is_filed[shape] {
            if self.matchable.len() <= FEW {
                return self.matchable.iter().find(|&slot| pattern.accepts(exact(slot)));
            }
            self.is_filed[shape] = true;
            for slot in self.matchable.iter() {
                exact(slot).widened(shape).inspect(|&it| self.by_shape[shape].push(it, slot));
            }
        }
        self.by_shape[shape].front(pattern)
    }

    /// Those that a receive could match, of one context or of all.
    pub(super) fn matchable(&mut self, context: Option<u32>) -> Vec<MessageId> {
        // A context seldom has any, and the others may have many.
        if let Some(context) = context
            && self.negative == 0
            && self.find(Pattern { context, source: None, tag: None }.into()).is_none()
        {
            return Vec::new();
        }
        let is_its =
            |&id: &MessageId| context.is_none_or(|it| it == self[id].status.envelope.context);
        self.matchable.iter().map(|slot| self.messages.id_of(slot)).filter(is_its).collect()
    }

    /// Hides a message from [`find`](Self::find).
    #[inline(always)]
    pub(super) fn claim(&mut self, id: MessageId) {
        let message = &mut self.messages[id.slot()];
        if mem::take(&mut message.is_matchable) {
            self.negative -= usize::from(message.status.envelope.tag < 0);
            self.matchable.remove(id.slot());
            self.each_index(id, Index::remove);
        }
    }

    #[inline(always)]
    fn leave_fetchable(&mut self, id: MessageId) {
        if mem::take(&mut self.messages[id.slot()].is_fetchable) {
            self.fetchable.remove(id.slot());
        }
    }

    #[inline]
    pub(super) fn oldest_fetchable(&self) -> Option<MessageId> {
        self.fetchable.front().map(|slot| self.messages.id_of(slot))
    }

    /// Returns where the sender has the bytes.
    pub(super) fn start_fetching(&mut self, id: MessageId, payload: Option<P>) -> Option<Remote> {
        self.leave_fetchable(id);
        match mem::replace(&mut self.messages[id.slot()].body, Body::Fetching(payload)) {
            Body::AtSender(start) => start,
            _ => unreachable!("a message is fetched once"),
        }
    }

    /// The message of a send that nothing has begun to receive. Cancelling is rare, so this searches.
    pub(super) fn find_withdrawable(&self, peer: Peer, send: u64) -> Option<MessageId> {
        let is_it =
            |message: &Message<P>| message.status.peer == peer && message.send == Some(send);
        let (id, message) = self.messages.iter().find(|(_, message)| is_it(message))?;
        let is_waiting = message.is_plain || message.is_matchable;
        (is_waiting && !matches!(message.body, Body::Fetching(_))).then_some(id)
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, id: MessageId) -> Message<P> {
        self.claim(id);
        self.leave_fetchable(id);
        let message = self.messages.remove(id.slot());
        self.weight -= message.weight;
        message
    }

    #[inline(always)]
    fn each_index(&mut self, id: MessageId, change: fn(&mut Index, Packed, Slot)) {
        if self.is_filed != [false; SHAPES] {
            self.change_indexes(id, change);
        }
    }

    #[inline(never)]
    fn change_indexes(&mut self, id: MessageId, change: fn(&mut Index, Packed, Slot)) {
        let exact = Packed::from(self[id].status.envelope);
        for shape in (0..SHAPES).filter(|&shape| self.is_filed[shape]) {
            exact.widened(shape).inspect(|&it| change(&mut self.by_shape[shape], it, id.slot()));
        }
        if self.matchable.len() == 0 {
            self.is_filed = [false; SHAPES];
        }
    }
}

impl<P> Get<MessageId> for Unexpected<P> {
    type Output = Message<P>;

    #[inline(always)]
    fn index(&self, id: MessageId) -> &Message<P> {
        self.messages.get(id).expect("the message is in the store")
    }
}

impl<P> IndexMut<MessageId> for Unexpected<P> {
    #[inline(always)]
    fn index_mut(&mut self, id: MessageId) -> &mut Message<P> {
        &mut self.messages[id.slot()]
    }
}
