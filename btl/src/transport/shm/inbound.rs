//! The receiving half of a device: its own segment, and which of its rings to poll.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;

use super::ring::{Cursor, Header, INLINE, Record};
use super::segment::{INBOXES, Layout, Reader, Segment};
use crate::Result;
use crate::settings::PRIVATE_RINGS;
use crate::sys;
use crate::sys::mapping;

/// Messages read from one ring before the others get a look.
const TURN: u32 = 32;

/// How many slots ahead to fetch. Much further, and the reader takes lines from under the writer.
const PREFETCH: u32 = 3;

pub(super) struct Inbound {
    pub(super) segment: Segment,
    pub(super) file: OwnedFd,
    pub(super) readers: [Reader; INBOXES + PRIVATE_RINGS],
    /// The inboxes and the private rings in use. The first is the one that last had a message.
    polled: Vec<usize>,
    in_turn: u32,
    /// The sources that may write an inbox.
    inbox_writers: BTreeSet<u16>,
    ungranted: Vec<usize>,
}

/// A message that is ready to be read.
#[derive(Clone, Copy)]
pub(super) struct Found {
    pub(super) ring: usize,
    pub(super) header: Header,
    position: usize,
}

impl Inbound {
    pub(super) fn new(private_rings: usize) -> Result<Self> {
        let (segment, file) = Segment::create()?;
        Ok(Self {
            segment,
            file,
            readers: std::array::from_fn(|_| Reader::new()),
            polled: Vec::with_capacity(INBOXES + private_rings),
            in_turn: 0,
            inbox_writers: BTreeSet::new(),

            ungranted: (INBOXES..INBOXES + private_rings).rev().collect(),
        })
    }

    /// Finds the next message, and leaves it where it is.
    #[inline(always)]
    pub(super) fn peek(&self) -> Option<Found> {
        self.polled.iter().enumerate().find_map(|(position, &ring)| {
            let header = self.readers[ring].peek(&self.segment.rings[ring])?;
            Some(Found { ring, header, position })
        })
    }

    #[inline(always)]
    pub(super) fn read(&mut self, Found { ring, header, position }: Found) -> Record {
        self.in_turn += 1;
        if position != 0 || self.in_turn == TURN {
            self.take_turns(position);
        }
        let (reader, ring) = (&mut self.readers[ring], &self.segment.rings[ring]);
        sys::prefetch(reader.coming_slot(ring, PREFETCH).cast());
        let record = reader.read(ring, header);
        if record.bytes.len() > INLINE {
            prefetch_start(record.bytes);
        }
        record
    }

    /// Lets the other rings go first, if this one would.
    pub(super) fn yield_turn(&mut self, ring: usize) {
        if self.polled.len() > 1 && self.polled[0] == ring {
            self.polled.rotate_left(1);
        }
    }

    /// Keeps the rings' cyclic order, so that each has its turn.
    #[cold]
    fn take_turns(&mut self, position: usize) {
        self.polled.rotate_left(position + usize::from(self.in_turn == TURN));
        self.in_turn %= TURN;
    }

    /// True if the ring's sleeping writers must be woken.
    #[inline(always)]
    pub(super) fn release(&mut self, ring: usize, after: Cursor) -> bool {
        self.readers[ring].release(&self.segment.rings[ring], after)
    }

    /// Offers `source` a private ring, if one is left and there is memory for it.
    pub(super) fn grant(&mut self, source: u16) -> Option<usize> {
        mapping::reserve(&self.file, Segment::extent(*self.ungranted.last()?)).ok()?;
        let ring = self.ungranted.pop()?;
        self.segment.prefault(ring);
        self.segment.grant(ring, Some(source));
        Some(ring)
    }

    /// Polls the inbox of a peer that has been told its number.
    pub(super) fn expect(&mut self, source: u16) {
        self.inbox_writers.insert(source);
        self.start_polling(Layout::inbox_of(source));
    }

    /// Follows `source` from its inbox to its private ring.
    pub(super) fn follow(&mut self, source: u16, ring: usize) {
        let inbox = Layout::inbox_of(source);
        self.inbox_writers.remove(&source);
        if self.inbox_writers.iter().all(|&other| Layout::inbox_of(other) != inbox) {
            self.polled.retain(|&polled| polled != inbox);
        }
        self.start_polling(ring);
    }

    fn start_polling(&mut self, ring: usize) {
        if !self.polled.contains(&ring) {
            self.polled.push(ring);
        }
    }

    /// Frees the inbox of a writer that has gone, perhaps in the middle of a message.
    pub(super) fn evict(&self, source: u16) {
        let inbox = Layout::inbox_of(source);
        self.readers[inbox].evict(&self.segment.rings[inbox], source);
    }

    pub(super) fn has_message_from(&self, source: u16, private_ring: Option<usize>) -> bool {
        let inbox = self.inbox_writers.contains(&source).then(|| Layout::inbox_of(source));
        let mut rings = private_ring.into_iter().chain(inbox);
        rings.any(|ring| self.readers[ring].has_message_from(&self.segment.rings[ring], source))
    }

    /// Takes back the drained ring of a writer that has gone.
    pub(super) fn revoke(&mut self, ring: usize, source: u16) {
        self.segment.grant(ring, None);
        self.readers[ring].evict(&self.segment.rings[ring], source);
        self.polled.retain(|&polled| polled != ring);
        self.ungranted.push(ring);
    }
}

/// Has a message's lines travel together, while the program is still finding out where it goes.
#[inline(never)]
fn prefetch_start(bytes: *const [u8]) {
    for offset in (0..bytes.len().min(4 << 10)).step_by(64) {
        sys::prefetch(bytes.cast::<u8>().wrapping_add(offset));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_inbox_is_polled_while_a_peer_may_write_it() {
        let mut inbound = Inbound::new(2).unwrap();
        let sharers = [1, 1 + INBOXES as u16];
        sharers.into_iter().for_each(|source| inbound.expect(source));
        assert_eq!(inbound.polled, [1]);
        let rings = sharers.map(|source| inbound.grant(source).unwrap());
        inbound.follow(sharers[0], rings[0]);
        assert_eq!(inbound.polled, [1, rings[0]]);
        inbound.follow(sharers[1], rings[1]);
        assert_eq!(inbound.polled, rings);
    }
}
