//! Which way a payload takes to a local peer. These are the best for one that is written before and
//! read after:
//!
//! | Length | Way |
//! |---|---|
//! | Below [`PIECES_FROM`] | Whole, through the ring |
//! | From there, if it is eager | Through the ring in pieces, so that both ends copy at once |
//! | Longer, in memory that the receiver maps | One `memcpy`, which both ends [share](super::copies) |
//! | Longer | Through the ring while the sender helps, and by the kernel while it does not |
//!
//! For a far reader, what goes through the ring is [streamed](super::streaming) past the caches.

use std::ptr::slice_from_raw_parts;

use super::Shm;
use super::cma::Direction;
use super::stops::Stops;
use crate::Peer;
use crate::transport::{Outgoing, Remote};

/// Each piece costs a further crossing of a cache line, which only a long copy makes up for.
pub(crate) const PIECES_FROM: usize = 32 << 10;

fn piece_len(len: usize) -> usize {
    if len <= 64 << 10 { 16 << 10 } else { 32 << 10 }
}

impl Shm {
    /// Whether pieces pay for an eager payload of `len` bytes, and there is room for all of them.
    pub(crate) fn takes_pieces(&mut self, peer: Peer, len: usize) -> bool {
        len >= PIECES_FROM
            && self.links.outbound(peer).is_some_and(|outbound| {
                let piece = piece_len(len);
                // One piece may not fit at the end of the data area.
                outbound.has_room(1 + len.div_ceil(piece), len + piece + 64)
            })
    }

    /// Right after [`takes_pieces`](Self::takes_pieces).
    pub(crate) fn send_in_pieces(&mut self, peer: Peer, head: &Outgoing<'_>, body: &Outgoing<'_>) {
        self.streaming = true;
        let outbound = self.links.outbound(peer).expect("it has room");
        let (start, len) = (body.parts().1.cast::<u8>(), body.len());
        let mut sent = outbound.send_privately(head, false);
        for offset in (0..len).step_by(piece_len(len)) {
            let piece =
                slice_from_raw_parts(start.wrapping_add(offset), piece_len(len).min(len - offset));
            // SAFETY: the piece is part of the body.
            sent &= outbound
                .send_privately(&unsafe { Outgoing::from_raw(body.label(), &[], piece) }, true);
        }
        assert!(sent, "the ring had room");
    }

    /// Whether a range that could be read with the kernel's help had better come through the ring.
    pub(crate) fn prefers_ring(&mut self, peer: Peer, from: Remote, len: usize) -> bool {
        len >= PIECES_FROM
            && self.links.outbound(peer).is_some_and(|outbound| {
                let reach = &mut outbound.reach;
                !reach.maps(from, len) && reach.allows(Direction::Read, from, len)
            })
    }

    /// Nothing if the peer has gone.
    pub(crate) fn stops_to(&self, peer: Peer) -> Option<&Stops> {
        Some(&self.links.get(peer)?.outbound.as_ref()?.entry().stops)
    }

    /// Nothing if it has gone, or is not local.
    pub(crate) fn stops_from(&self, peer: Peer) -> Option<&Stops> {
        Some(&self.inbound.segment.writers.entry(self.links.get(peer)?.source?).stops)
    }

    /// Copies from a peer's memory, or returns false.
    ///
    /// # Safety
    /// `to` must be writable for `len` bytes, and the peer must expect its memory to be read.
    pub(crate) unsafe fn read(
        &mut self,
        peer: Peer,
        from: Remote,
        to: *mut u8,
        len: usize,
    ) -> bool {
        // SAFETY: the caller's promise.
        self.links
            .outbound(peer)
            .is_some_and(|it| unsafe { it.reach.copy(Direction::Read, to, from, len) })
    }
}
