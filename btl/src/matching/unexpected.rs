//! The unexpected store: every message that has left its transport and has not been received.
//!
//! One that a receive can match is filed under each pattern that accepts it, so the message for a
//! receive is the front of one queue. Only the shapes of pattern that the program uses are kept up.

use std::mem;
use std::ops::{Index as Get, IndexMut};

use slotmap::{Key, KeyData, SlotMap};

use super::pattern::SHAPES;
use super::queues::{Index, Queue};
use super::{Pattern, Receive};
use crate::base::envelope::{Envelope, Status};
use crate::memory::Remote;
use crate::{Error, Peer};

slotmap::new_key_type! {
    pub(crate) struct MessageId;
}

impl MessageId {
    pub(crate) fn to_bits(self) -> u64 {
        self.data().as_ffi()
    }

    pub(crate) fn from_bits(bits: u64) -> Self {
        KeyData::from_ffi(bits).into()
    }
}

pub(super) enum Body<P> {
    Here(P),
    AtSender(Remote),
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
    weight: usize,
}

impl<P> Message<P> {
    pub(super) fn new(status: Status, body: Body<P>, send: Option<u64>, is_plain: bool) -> Self {
        Self { status, body, send, receive: None, is_plain, weight: 0 }
    }
}

pub(super) struct Unexpected<P> {
    messages: SlotMap<MessageId, Message<P>>,
    /// Those that a receive can match, oldest first, and by the patterns of each shape in use.
    matchable: Queue<MessageId>,
    by_shape: [Option<Index<MessageId>>; SHAPES],
    /// Those whose payloads are with senders who would rather not wait.
    fetchable: Queue<MessageId>,
    weight: usize,
}

impl<P> Default for Unexpected<P> {
    fn default() -> Self {
        let (messages, matchable, by_shape, fetchable, weight) = Default::default();
        Self { messages, matchable, by_shape, fetchable, weight }
    }
}

impl<P> Unexpected<P> {
    /// Roughly the memory that the payloads take.
    #[inline]
    pub(super) fn weight(&self) -> usize {
        self.weight
    }

    pub(super) fn get(&self, id: MessageId) -> Option<&Message<P>> {
        self.messages.get(id)
    }

    pub(super) fn insert(&mut self, message: Message<P>, weight: usize) -> MessageId {
        let id = self.messages.insert(message);
        self.add_weight(id, weight);
        id
    }

    pub(super) fn add_weight(&mut self, id: MessageId, weight: usize) {
        self.messages[id].weight += weight;
        self.weight += weight;
    }

    /// Has a message wait for a receive.
    pub(super) fn enqueue(&mut self, id: MessageId, is_fetchable: bool) {
        if is_fetchable {
            self.fetchable.push(id);
        }
        if !self.messages[id].is_plain {
            self.matchable.push(id);
            self.each_index(self.messages[id].status.envelope, |index, it| index.push(it, id));
        }
    }

    /// The oldest message that `pattern` accepts.
    #[inline]
    pub(super) fn find(&mut self, pattern: Pattern) -> Option<MessageId> {
        let (oldest, shape) = (self.matchable.front()?, pattern.shape());
        let index = self.by_shape[shape].get_or_insert_with(|| {
            let mut index = Index::default();
            for id in self.matchable.iter() {
                Pattern::accepting(self.messages[id].status.envelope, shape)
                    .inspect(|&pattern| index.push(pattern, id));
            }
            index
        });
        match pattern.accepts(self.messages[oldest].status.envelope) {
            true => Some(oldest),
            false => index.front(pattern),
        }
    }

    /// Hides a message from [`find`](Self::find).
    pub(super) fn claim(&mut self, id: MessageId) {
        if self.matchable.contains(id) {
            self.matchable.remove(id);
            self.each_index(self.messages[id].status.envelope, |index, it| index.remove(it, id));
        }
    }

    #[inline]
    pub(super) fn oldest_fetchable(&self) -> Option<MessageId> {
        self.fetchable.front()
    }

    /// Returns where the sender has the bytes.
    pub(super) fn start_fetching(&mut self, id: MessageId, payload: Option<P>) -> Remote {
        self.fetchable.remove(id);
        match mem::replace(&mut self.messages[id].body, Body::Fetching(payload)) {
            Body::AtSender(start) => start,
            _ => unreachable!("a message is fetched once"),
        }
    }

    /// The message of a send that nothing has begun to receive. Cancelling is rare, so this searches.
    pub(super) fn find_withdrawable(&self, peer: Peer, send: u64) -> Option<MessageId> {
        let is_it =
            |message: &Message<P>| message.status.peer == peer && message.send == Some(send);
        let (id, message) = self.messages.iter().find(|(_, message)| is_it(message))?;
        let is_waiting = message.is_plain || self.matchable.contains(id);
        (is_waiting && !matches!(message.body, Body::Fetching(_))).then_some(id)
    }

    pub(super) fn remove(&mut self, id: MessageId) -> Message<P> {
        self.claim(id);
        self.fetchable.remove(id);
        let message = self.messages.remove(id).expect("a message is removed once");
        self.weight -= message.weight;
        message
    }

    #[inline]
    fn each_index(&mut self, envelope: Envelope, change: impl Fn(&mut Index<MessageId>, Pattern)) {
        for (shape, index) in self.by_shape.iter_mut().enumerate() {
            if let Some(index) = index
                && let Some(pattern) = Pattern::accepting(envelope, shape)
            {
                change(index, pattern);
            }
        }
    }
}

impl<P> Get<MessageId> for Unexpected<P> {
    type Output = Message<P>;

    fn index(&self, id: MessageId) -> &Message<P> {
        &self.messages[id]
    }
}

impl<P> IndexMut<MessageId> for Unexpected<P> {
    fn index_mut(&mut self, id: MessageId) -> &mut Message<P> {
        &mut self.messages[id]
    }
}
