//! The receiving half of a device: its segment and private rings, and which of them to poll.

use std::collections::BTreeSet;

use super::ring::{Cursor, Header, INLINE, Record};
use super::segment::{INBOXES, Reader, Ring, Segment, inbox_of};
use crate::settings::PRIVATE_RINGS;
use crate::sys::{self, Shared};

/// Messages read from one ring before the others get a look.
const TURN: u32 = 32;

/// How many slots ahead to fetch. Much further, and the reader takes lines from under the writer.
const PREFETCH: u32 = 3;

/// The inboxes, the private rings, and as many again that have been recalled.
const QUEUES: usize = INBOXES + 2 * PRIVATE_RINGS;

/// A ring, and this end's place in it.
pub(super) struct Queue {
    pub(super) ring: Shared<Ring>,
    pub(super) reader: Reader,
}

pub(super) struct Inbound {
    pub(super) segment: Shared<Segment>,
    /// The segment's count of writers when they were last admitted.
    admitted: u32,
    queues: [Option<Queue>; QUEUES],
    /// The inboxes and the private rings in use. The first is the one that last had a message.
    polled: Vec<usize>,
    in_turn: u32,
    /// By inbox: the sources that may write it.
    inbox_writers: [BTreeSet<u16>; INBOXES],
}

/// A message that is ready to be read.
#[derive(Clone, Copy)]
pub(super) struct Found {
    pub(super) ring: usize,
    pub(super) header: Header,
    position: usize,
}

impl Inbound {
    pub(super) fn new(segment: Shared<Segment>) -> Self {
        let inbox =
            |index| Queue { ring: segment.part(|it| &it.inboxes[index]), reader: Reader::new() };
        Self {
            queues: std::array::from_fn(|index| (index < INBOXES).then(|| inbox(index))),
            segment,
            admitted: 0,
            polled: Vec::with_capacity(QUEUES),
            in_turn: 0,
            inbox_writers: Default::default(),
        }
    }

    #[inline(always)]
    pub(super) fn queue(&self, ring: usize) -> &Queue {
        self.queues[ring].as_ref().expect("the ring is in use")
    }

    #[inline(always)]
    pub(super) fn queue_mut(&mut self, ring: usize) -> &mut Queue {
        self.queues[ring].as_mut().expect("the ring is in use")
    }

    #[inline(always)]
    pub(super) fn has_new_writers(&self) -> bool {
        self.segment.writers.count() != self.admitted
    }

    /// Call it before looking for them.
    pub(super) fn note_new_writers(&mut self) {
        self.admitted = self.segment.writers.count();
    }

    /// Finds the next message, and leaves it where it is.
    #[inline(always)]
    pub(super) fn peek(&self) -> Option<Found> {
        // `find_map` is not always inlined.
        for (position, &ring) in self.polled.iter().enumerate() {
            if let found @ Some(_) = self.peek_at(position, ring) {
                return found;
            }
        }
        None
    }

    /// Likewise in one ring, if that is polled.
    pub(super) fn peek_in(&self, ring: usize) -> Option<Found> {
        self.peek_at(self.polled.iter().position(|&polled| polled == ring)?, ring)
    }

    #[inline(always)]
    fn peek_at(&self, position: usize, ring: usize) -> Option<Found> {
        let queue = self.queue(ring);
        Some(Found { ring, header: queue.reader.peek(&queue.ring)?, position })
    }

    #[inline(always)]
    pub(super) fn preview(&self, Found { ring, header, .. }: Found) -> Record {
        let Queue { ring, reader } = self.queue(ring);
        reader.record(ring, header)
    }

    #[inline(always)]
    pub(super) fn read(&mut self, Found { ring, header, position }: Found) -> Record {
        self.in_turn += 1;
        if position != 0 || self.in_turn == TURN {
            self.take_turns(position);
        }
        let Queue { ring, reader } = self.queue_mut(ring);
        sys::prefetch(reader.coming_slot(ring, PREFETCH).cast());
        let record = reader.read(ring, header);
        if record.bytes.len() > INLINE {
            prefetch_start(record.bytes);
        }
        record
    }

    /// Has a message that was left where it is be found again, whatever comes meanwhile.
    #[inline(always)]
    pub(super) fn keep_first(&mut self, Found { position, .. }: Found) {
        if position != 0 {
            self.take_turns(position);
        }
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
        let Queue { ring, reader } = self.queue_mut(ring);
        reader.release(ring, after)
    }

    /// The index that a further private ring could have.
    pub(super) fn vacancy(&self) -> Option<usize> {
        self.queues.iter().position(Option::is_none)
    }

    pub(super) fn add_ring(&mut self, index: usize, ring: Shared<Ring>) {
        self.queues[index] = Some(Queue { ring, reader: Reader::new() });
    }

    pub(super) fn remove_ring(&mut self, index: usize) {
        self.stop_polling(index);
        self.queues[index] = None;
    }

    /// Polls the inbox of a peer that may write it.
    pub(super) fn expect(&mut self, source: u16) {
        self.inbox_writers[inbox_of(source)].insert(source);
        self.start_polling(inbox_of(source));
    }

    /// The reverse.
    pub(super) fn dismiss(&mut self, source: u16) {
        let writers = &mut self.inbox_writers[inbox_of(source)];
        writers.remove(&source);
        if writers.is_empty() {
            self.stop_polling(inbox_of(source));
        }
    }

    pub(super) fn start_polling(&mut self, ring: usize) {
        if !self.polled.contains(&ring) {
            self.polled.push(ring);
        }
    }

    fn stop_polling(&mut self, ring: usize) {
        self.polled.retain(|&polled| polled != ring);
    }

    /// Frees the inbox of a writer that has gone, perhaps in the middle of a message.
    pub(super) fn evict(&self, source: u16) {
        let Queue { ring, reader } = self.queue(inbox_of(source));
        reader.evict(ring, source);
    }

    pub(super) fn has_message_from(&self, source: u16, private_ring: Option<usize>) -> bool {
        let mut queues =
            private_ring.into_iter().chain([inbox_of(source)]).map(|it| self.queue(it));
        queues.any(|Queue { ring, reader }| reader.has_message_from(ring, source))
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
    use crate::memory::space::Space;
    use crate::sys::mapping;

    #[test]
    fn an_inbox_is_polled_while_a_peer_may_write_it() {
        let space = Space::new(mapping::create_file("test").unwrap());
        let mut inbound = Inbound::new(Shared::new(space.take(size_of::<Segment>()).unwrap().1));
        let sharers = [1, 1 + INBOXES as u16];
        sharers.into_iter().for_each(|source| inbound.expect(source));
        assert_eq!(inbound.polled, [1]);
        inbound.dismiss(sharers[0]);
        assert_eq!(inbound.polled, [1]);
        inbound.dismiss(sharers[1]);
        assert!(inbound.polled.is_empty());
    }
}
