//! What a device tells its owner.

use super::routes::Route;
use crate::transport::Label;
use crate::{Error, Peer, Result};

/// What became of a posted operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Posted {
    /// It is complete, and no event will follow. The number is an atomic's result, and otherwise 0.
    Done(u64),
    /// An [`Event::Completion`] will follow.
    Pending,
}

/// Something that has happened on a device.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A message has arrived.
    Message(Message),
    /// A pending operation has ended.
    Completion(Completion),
    /// A peer has gone, after its last message. Its operations have failed, and later ones will.
    PeerGone(Peer, Error),
    /// Something malformed arrived, and was dropped.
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

/// The end of an operation that was [`Posted::Pending`]. Its memory is the caller's again.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The number that it was posted with.
    pub context: u64,
    /// An atomic's result, and otherwise 0.
    pub result: Result<u64>,
}

/// A message, in place. It takes up room in a queue until [`release`](super::Device::release)d.
#[derive(Debug)]
#[must_use = "a message must be released"]
pub struct Message {
    pub(crate) peer: Peer,
    pub(crate) label: Label,
    pub(crate) bytes: *const [u8],
    pub(super) place: Place,
}

/// How a message came, and where its bytes lie.
#[derive(Clone, Copy, Debug)]
pub(super) enum Place {
    Transport(Route, u64),
    SetAside(Route, usize),
}

impl Place {
    pub(super) fn route(self) -> Route {
        let (Self::Transport(route, _) | Self::SetAside(route, _)) = self;
        route
    }
}

// SAFETY: the bytes belong to the device and not to a thread.
unsafe impl Send for Message {}

impl Message {
    /// All that it takes to release a message from [`Glance`], in one word.
    #[inline(always)]
    pub(crate) fn into_glanced_slot(self) -> u64 {
        let Place::Transport(Route::Shm, slot) = self.place else {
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
        self.place.route() == Route::Fabric
    }

    /// The tag that it was sent with.
    #[inline]
    pub fn tag(&self) -> u16 {
        self.label.tag
    }

    /// Its bytes, aligned to 8. They are valid until it is released or its engine is dropped.
    #[inline]
    pub fn bytes(&self) -> *const [u8] {
        self.bytes
    }
}
