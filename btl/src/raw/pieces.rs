//! Collects the pieces of eager messages. A sender writes all of one's at once, so they are its next
//! messages, and need no header.

use super::state::State;
use crate::matching::MessageId;
use crate::memory::Memory;
use crate::{Error, Peer, sys};

/// A message whose pieces are coming.
pub(super) struct Collection {
    peer: Peer,
    message: MessageId,
    /// What is left of its buffer on the host, which may be too short.
    to: Memory,
    missing: usize,
}

impl State {
    pub(super) fn begin_collecting(&mut self, peer: Peer, message: MessageId, to: Memory) {
        let missing = self.matcher.status(message).expect("it is being fetched").len;
        self.collections.push(Collection { peer, message, to, missing });
    }

    /// Nothing if no such piece is due.
    pub(super) fn take_piece(&mut self, peer: Peer, piece: &[u8]) -> Option<()> {
        let position = self.collections.iter().position(|it| it.peer == peer)?;
        let collection = &mut self.collections[position];
        collection.missing = collection.missing.checked_sub(piece.len())?;
        let (to, room) = (collection.to, collection.to.bytes.len());
        let len = piece.len().min(room);
        collection.to = to.part(len..room).expect("it lies within the buffer");
        // SAFETY: it is cut to the buffer, which its poster keeps valid until the fetch has ended.
        unsafe { sys::copy(piece.as_ptr(), to.bytes.cast(), len) };
        self.messenger.activity.moved = true;
        if collection.missing == 0 {
            let Collection { message, .. } = self.collections.swap_remove(position);
            self.matcher.fetched(message, Ok(()));
            self.run_matcher(&[]);
        }
        Some(())
    }

    /// Fails the message that a peer was in the midst of when it went.
    pub(super) fn stop_collecting(&mut self, peer: Peer, why: &Error) {
        for Collection { message, .. } in self.collections.extract_if(.., |it| it.peer == peer) {
            self.matcher.fetched(message, Err(why.clone()));
        }
    }
}
