//! What a device tells its owner.

use crate::matching::MessageId;
use crate::messaging::{Completion, Issued};
use crate::transport::TransportId;
use crate::{Error, Peer};

/// What became of a posted operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Posted {
    /// It is complete, and no event will follow. The number is an atomic's result, and otherwise 0.
    Done(u64),
    /// An [`Event::Completion`] will follow.
    Pending,
}

impl From<Issued> for Posted {
    fn from(issued: Issued) -> Self {
        match issued {
            Issued::Done(value) => Self::Done(value),
            Issued::Pending(_) => Self::Pending,
        }
    }
}

/// Something that has happened on a device.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A plain message has arrived.
    Message(Message),
    /// A pending operation has ended.
    Completion(Completion),
    /// A peer has gone, after its last message. Its operations have failed, and later ones will.
    PeerGone(Peer, Error),
    /// Something malformed arrived and was dropped, or a long message could not be fetched.
    Fault(Error),
}

/// What [`glance`](super::Device::glance) saw.
#[derive(Debug)]
pub enum Glance<M = Message> {
    /// There is no event, and nothing to do.
    Nothing,
    /// The next event, which is a message.
    Message(M),
    /// Only [`poll`](super::Device::poll) can tell.
    Poll,
}

/// A message, in place. It takes up room in a queue until [`release`](super::Device::release)d.
#[derive(Debug)]
#[must_use = "a message must be released"]
pub struct Message {
    pub(super) peer: Peer,
    pub(super) tag: u16,
    pub(super) is_remote: bool,
    pub(super) bytes: *const [u8],
    pub(super) place: Place,
}

/// Where a message's bytes lie.
#[derive(Clone, Copy, Debug)]
pub(super) enum Place {
    Transport(TransportId, u64),
    SetAside(MessageId),
}

// SAFETY: the bytes belong to the device and not to a thread.
unsafe impl Send for Message {}

impl Message {
    /// All that it takes to release a message from [`Glance`], in one word.
    #[inline(always)]
    pub(super) fn into_glanced_slot(self) -> u64 {
        let Place::Transport(TransportId::Shm, slot) = self.place else {
            unreachable!("a glance looks only at shared memory");
        };
        slot
    }

    /// Who sent it.
    #[inline]
    pub fn peer(&self) -> Peer {
        self.peer
    }

    /// Whether it came through the network.
    #[inline]
    pub fn is_remote(&self) -> bool {
        self.is_remote
    }

    /// The tag that it was sent with.
    #[inline]
    pub fn tag(&self) -> u16 {
        self.tag
    }

    /// Its bytes, aligned to 8. They are valid until it is released or its engine is dropped.
    #[inline]
    pub fn bytes(&self) -> *const [u8] {
        self.bytes
    }
}
