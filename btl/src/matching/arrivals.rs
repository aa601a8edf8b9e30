//! The order in which plain messages are received: that of their arrival, except that one which is
//! being fetched holds up only its own sender's.

use std::collections::VecDeque;

use super::MessageId;
use crate::{Error, Peer};

/// Errors are boxed, since there is an item for each message that waits.
pub(crate) enum Item {
    Message(Peer, MessageId),
    PeerGone(Peer, Box<Error>),
    Fault(Box<Error>),
}

#[derive(Default)]
pub(crate) struct Arrivals {
    items: VecDeque<Item>,
    /// The peers whose next message was being fetched at the last look, with that message.
    held_up: Vec<(Peer, MessageId)>,
    /// How many items at the front are known to be theirs, so that each look need not pass them.
    passed: usize,
}

impl Arrivals {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.items.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Item> {
        self.items.iter()
    }

    pub(crate) fn push(&mut self, item: Item) {
        self.items.push_back(item);
    }

    /// The first item that is neither being fetched nor behind a message that is.
    pub(crate) fn peek(&mut self, is_fetching: impl Fn(MessageId) -> bool) -> Option<&Item> {
        if !self.held_up.iter().all(|&(_, message)| is_fetching(message)) {
            self.held_up.clear();
            self.passed = 0;
        }
        loop {
            match *self.items.get(self.passed)? {
                Item::Message(peer, _) | Item::PeerGone(peer, _) if self.holds_up(peer) => {}
                Item::Message(peer, message) if is_fetching(message) => {
                    self.held_up.push((peer, message));
                }
                _ => return self.items.get(self.passed),
            }
            self.passed += 1;
        }
    }

    /// Removes the item that [`peek`](Self::peek) has just given.
    pub(crate) fn pop(&mut self) -> Item {
        self.items.remove(self.passed).expect("an item that was just seen")
    }

    /// After a [`peek`](Self::peek) that found nothing: whether `peer` has items here.
    pub(crate) fn holds_up(&self, peer: Peer) -> bool {
        self.held_up.iter().any(|&(other, _)| other == peer)
    }
}
