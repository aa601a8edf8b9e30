//! The target's side of a put, get or atomic that is emulated with messages.

use std::fmt::Display;
use std::ptr::slice_from_raw_parts;
use std::sync::Arc;

use zerocopy::IntoBytes;
use zerocopy::little_endian::U64;

use super::PIECES_PER_TURN;
use super::wire::{self, Answer, Command, label};
use crate::memory::regions::Regions;
use crate::messaging::{BATCH, Messenger};
use crate::transport::{Atomic, MIN_MESSAGE, Outgoing, Remote, Width};
use crate::{Peer, sys};

/// Pieces double from this length, so that the initiator soon has one to copy.
const FIRST_PIECE: usize = 8 << 10;

/// An answer that has yet to go out.
#[derive(Clone)]
pub(crate) enum Reply {
    Data {
        id: U64,
        from: Remote,
        len: usize,
        sent: usize,
        /// That of its pieces.
        tag: u16,
    },
    /// With an atomic's result or 0, or with nothing if the request was denied.
    Outcome {
        id: U64,
        value: Option<u64>,
    },
    Refusal {
        id: U64,
        tag: u16,
        reason: String,
    },
}

impl Reply {
    pub(super) fn refusal(id: U64, tag: u16, reason: impl Display) -> Self {
        Self::Refusal { id, tag, reason: reason.to_string() }
    }

    fn is_pipelined(&self) -> bool {
        matches!(self, Self::Data { tag: wire::PIECE, .. })
    }
}

/// Works on this process's regions for its peers.
#[derive(Clone)]
pub(super) struct Target(pub(super) Arc<Regions>);

impl Target {
    /// Nothing if the command is malformed.
    pub(super) fn serve(
        &self,
        messenger: &mut Messenger,
        peer: Peer,
        (tag, command, piece): (u16, Command, &[u8]),
    ) -> Option<()> {
        let Command { id, start, len, arguments } = command;
        let at = Remote::from_wire(start);
        let (len, arguments) = (usize::try_from(len.get()).ok()?, arguments.map(U64::get));
        let reply = match tag {
            wire::PUT => {
                let offset = usize::try_from(arguments[0]).ok()?;
                let left = len.checked_sub(offset)?.checked_sub(piece.len())?;
                // SAFETY: the piece lies within the range, which lies within a region.
                let write =
                    |to: *mut u8| unsafe { sys::copy(piece.as_ptr(), to.add(offset), piece.len()) };
                let value = self.0.with(at, len, write).map(|()| 0);
                if left > 0 {
                    return Some(());
                }
                Reply::Outcome { id, value }
            }
            wire::GET => Reply::Data { id, from: at, len, sent: 0, tag: wire::DATA },
            // It waits for the next poll, since a stop may be right behind it.
            wire::PIPELINED_GET => {
                messenger.transports.shm.stops_from(peer)?;
                let reply = Reply::Data { id, from: at, len, sent: 0, tag: wire::PIECE };
                messenger.peers[peer].replies.push_back(reply);
                messenger.peers.list(peer);
                return Some(());
            }
            wire::STOP => {
                let is_it = |it: &Reply| matches!(*it, Reply::Data { id: its, .. } if its == id);
                messenger.peers[peer].replies.retain(|reply| !is_it(reply));
                messenger.transports.shm.stops_from(peer)?.acknowledge();
                return Some(());
            }
            _ => {
                let width =
                    [Width::U32, Width::U64].into_iter().find(|&width| width as usize == len)?;
                let atomic = Atomic { op: wire::atomic_from_wire(tag, arguments)?, width };
                at.address.is_multiple_of(len as u64).then_some(())?;
                // SAFETY: the word is aligned, and lies within a region.
                let apply = |word| unsafe { atomic.apply(word) };
                Reply::Outcome { id, value: self.0.with(at, len, apply) }
            }
        };
        self.reply(messenger, peer, reply);
        Some(())
    }

    pub(super) fn reply(&self, messenger: &mut Messenger, peer: Peer, reply: Reply) {
        messenger.peers[peer].replies.push_back(reply);
        if !self.drain_replies(messenger, peer) {
            messenger.peers.list(peer);
        }
    }

    /// True if none is left.
    pub(super) fn drain_replies(&self, messenger: &mut Messenger, peer: Peer) -> bool {
        let is_pipelined = messenger.peers[peer].replies.front().is_some_and(Reply::is_pipelined);
        for _ in 0..if is_pipelined { PIECES_PER_TURN } else { BATCH } {
            let Some(reply) = messenger.peers[peer].replies.front().cloned() else { return true };
            let sent = match reply.is_pipelined() {
                true => self.send_unless_stopped(messenger, peer, reply),
                false => self.send_reply(messenger, peer, reply),
            };
            let Some(rest) = sent else { break };
            match rest {
                Some(rest) => messenger.peers[peer].replies[0] = rest,
                None => _ = messenger.peers[peer].replies.pop_front(),
            }
        }
        false
    }

    /// As [`send_reply`](Self::send_reply), for memory that may be freed once a stop is announced.
    fn send_unless_stopped(
        &self,
        messenger: &mut Messenger,
        peer: Peer,
        reply: Reply,
    ) -> Option<Option<Reply>> {
        messenger.transports.shm.stops_from(peer)?.begin_copy().then_some(())?;
        let sent = self.send_reply(messenger, peer, reply);
        messenger.transports.shm.stops_from(peer)?.end_copy();
        sent
    }

    /// Sends one message of `reply`, and returns what is left of it; or nothing if there is no room.
    fn send_reply(
        &self,
        messenger: &mut Messenger,
        peer: Peer,
        reply: Reply,
    ) -> Option<Option<Reply>> {
        let mut send_last = |tag, id, value: u64, reason: &[u8]| {
            let answer = Answer { id, value: value.into() };
            let reason = &reason[..reason.len().min(MIN_MESSAGE - size_of::<Answer>())];
            messenger
                .transmit(peer, &Outgoing::new(label(tag), answer.as_bytes(), reason))
                .then_some(None)
        };
        match reply {
            Reply::Outcome { id, value: Some(value) } => send_last(wire::DONE, id, value, &[]),
            Reply::Outcome { id, value: None } => send_last(wire::DENIED, id, 0, &[]),
            Reply::Refusal { id, tag, reason } => send_last(tag, id, 0, reason.as_bytes()),
            Reply::Data { id, from, len, sent, tag } => {
                let piece_len = wire::piece_len(&messenger.peers[peer].route).min(len - sent);
                let piece_len = piece_len.min(sent.max(FIRST_PIECE));
                let answer = Answer { id, value: (sent as u64).into() };
                let Some(went) = self.0.with(from, len, |start| {
                    let piece = slice_from_raw_parts(start.wrapping_add(sent), piece_len);
                    // SAFETY: the piece lies within a region, which outlasts this closure.
                    messenger.transport(peer).send(peer, &unsafe {
                        Outgoing::from_raw(label(tag), answer.as_bytes(), piece)
                    })
                }) else {
                    return Some(Some(Reply::Outcome { id, value: None }));
                };
                messenger.activity.moved |= went;
                let sent = sent + piece_len;
                went.then_some((sent < len).then_some(Reply::Data { id, from, len, sent, tag }))
            }
        }
    }
}
