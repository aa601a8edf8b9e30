//! The posted queue: receives that wait for their messages.
//!
//! Each is filed under its pattern. At most four patterns accept an envelope, so the receive for a
//! message is the oldest of four fronts.

use slotmap::SecondaryMap;

use super::pattern::SHAPES;
use super::queues::{Index, Queue};
use super::{Pattern, Receive};
use crate::Peer;
use crate::base::envelope::Envelope;
use crate::messaging::RequestId;

struct Entry {
    pattern: Pattern,
    peer: Option<Peer>,
    /// How many were posted before it.
    order: u64,
    receive: Receive,
}

#[derive(Default)]
pub(super) struct Posted {
    entries: SecondaryMap<RequestId, Entry>,
    by_age: Queue<RequestId>,
    by_pattern: Index<RequestId>,
    /// How many there are of each shape, so that unused shapes cost nothing.
    shapes: [usize; SHAPES],
    next_order: u64,
}

impl Posted {
    pub(super) fn insert(&mut self, pattern: Pattern, peer: Option<Peer>, receive: Receive) {
        self.entries
            .insert(receive.request, Entry { pattern, peer, order: self.next_order, receive });
        self.by_age.push(receive.request);
        self.by_pattern.push(pattern, receive.request);
        self.shapes[pattern.shape()] += 1;
        self.next_order += 1;
    }

    /// Removes the oldest receive that accepts `envelope`.
    #[inline]
    pub(super) fn take(&mut self, envelope: Envelope) -> Option<Receive> {
        let oldest = self.by_age.front()?;
        // Most programs receive in the order in which they posted.
        if self.entries[oldest].pattern.accepts(envelope) {
            return self.remove(oldest);
        }
        let shapes = (0..SHAPES).filter(|&shape| self.shapes[shape] > 0);
        let fronts =
            shapes.filter_map(|it| self.by_pattern.front(Pattern::accepting(envelope, it)?));
        self.remove(fronts.min_by_key(|&request| self.entries[request].order)?)
    }

    pub(super) fn remove(&mut self, request: RequestId) -> Option<Receive> {
        let Entry { pattern, receive, .. } = self.entries.remove(request)?;
        self.by_age.remove(request);
        self.by_pattern.remove(pattern, request);
        self.shapes[pattern.shape()] -= 1;
        Some(receive)
    }

    pub(super) fn remove_those_from(&mut self, peer: Peer) -> Vec<RequestId> {
        let its =
            Vec::from_iter(self.by_age.iter().filter(|&it| self.entries[it].peer == Some(peer)));
        its.iter().for_each(|&request| _ = self.remove(request));
        its
    }
}
