//! Which peers have a private ring. Busy ones get them, and idle ones give them up for busy ones.
//!
//! A writer may be in the middle of a message at any time, so only it can let go of a ring. Its
//! service thread does that when the ring is recalled. The busy peer does not wait for that.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::inbound::{Inbound, Queue};
use super::link::Links;
use super::ring::Cursor;
use super::writers::Grant;
use crate::Peer;

/// A peer is offered a free ring at every multiple of this many inbox messages.
const BUSY: u32 = 8;

/// It takes the place of one that has been silent while it sent this many.
const BUSIER: u32 = 64;

/// An exchange of rings costs as much as hundreds of messages, so they are no closer than this.
const BETWEEN_RECALLS: Duration = Duration::from_millis(10);

/// A peer's use of its inbox.
#[derive(Default)]
pub(super) struct Demand {
    messages: u32,
    /// The census at its last multiple of [`BUSIER`] messages.
    last_census: u64,
}

struct PrivateRing {
    /// Among the [`Inbound`]'s.
    index: usize,
    /// In the file.
    range: Range<usize>,
    /// None once it has gone.
    writer: Option<(Peer, u16)>,
    is_recalled: bool,
    /// Where its reader was at the last census, and the census that last found that changed.
    cursor: Cursor,
    last_active: u64,
}

pub(super) struct PrivateRings {
    rings: Vec<PrivateRing>,
    /// The `private_rings` setting. Recalled ones do not count.
    most: usize,
    /// How often the rings' activity has been looked at.
    census: u64,
    last_recall: Option<Instant>,
}

impl PrivateRings {
    pub(super) fn new(most: usize) -> Self {
        Self { rings: Vec::with_capacity(2 * most), most, census: 0, last_recall: None }
    }

    /// Counts an inbox message from `peer`, whose number is `source`.
    pub(super) fn count(
        &mut self,
        (peer, source): (Peer, u16),
        inbound: &mut Inbound,
        links: &mut Links,
    ) {
        let demand = &mut links[peer].demand;
        demand.messages = demand.messages.wrapping_add(1);
        let messages = demand.messages;
        if !messages.is_multiple_of(BUSY) {
            return;
        }
        self.collect(inbound, links);
        let Some(index) = inbound.vacancy() else { return };
        let has_room = self.rings.iter().filter(|ring| !ring.is_recalled).count() < self.most;
        if links[peer].private_ring.is_none()
            && links[peer].is_open()
            && (has_room
                || (messages.is_multiple_of(BUSIER) && self.make_room(peer, inbound, links)))
            && let Ok((range, ring)) = links.node.take()
        {
            inbound.add_ring(index, ring);
            inbound.segment.writers.entry(source).set_grant(Grant::Offered(range.start));
            links[peer].private_ring = Some(index);
            self.rings.push(PrivateRing {
                index,
                range,
                writer: Some((peer, source)),
                is_recalled: false,
                cursor: Cursor::default(),
                last_active: self.census + 1,
            });
        }
    }

    /// Recalls the ring that has been idle longest, if it was so since `peer` last asked.
    fn make_room(&mut self, peer: Peer, inbound: &mut Inbound, links: &mut Links) -> bool {
        self.census += 1;
        for ring in &mut self.rings {
            let cursor = inbound.queue(ring.index).reader.cursor();
            if std::mem::replace(&mut ring.cursor, cursor) != cursor {
                ring.last_active = self.census;
            }
        }
        let since = std::mem::replace(&mut links[peer].demand.last_census, self.census);
        let idle = self.rings.iter_mut().filter(|it| !it.is_recalled && it.last_active <= since);
        let Some(ring) = idle.min_by_key(|ring| ring.last_active) else { return false };
        if self.last_recall.is_some_and(|last| last.elapsed() < BETWEEN_RECALLS) {
            return false;
        }
        let (_, source) = ring.writer.expect("a ring without one counts as recalled");
        (ring.is_recalled, self.last_recall) = (true, Some(Instant::now()));
        inbound.expect(source);
        inbound.segment.writers.entry(source).set_grant(Grant::Recalled);
        // All of them, since an earlier datagram may have been lost.
        let recalled = self.rings.iter().filter(|ring| ring.is_recalled);
        recalled.filter_map(|ring| ring.writer).for_each(|(peer, _)| links.prompt(peer));
        true
    }

    /// Follows `source` from its inbox to its ring.
    pub(super) fn follow(&self, source: u16, index: usize, inbound: &mut Inbound) {
        if self.rings.iter().any(|ring| ring.index == index && !ring.is_recalled) {
            inbound.dismiss(source);
        }
        inbound.start_polling(index);
    }

    /// Takes back the ring of a writer that has gone.
    pub(super) fn abandon(&mut self, index: usize) {
        for ring in self.rings.iter_mut().filter(|ring| ring.index == index) {
            (ring.writer, ring.is_recalled) = (None, true);
        }
    }

    /// Frees the rings that their writers and the program have both let go of.
    pub(super) fn collect(&mut self, inbound: &mut Inbound, links: &mut Links) {
        self.rings.retain(|private| {
            let has_let_go =
                |(_, source)| inbound.segment.writers.entry(source).grant() == Grant::None;
            let Queue { ring, reader } = inbound.queue(private.index);
            let is_free = private.is_recalled
                && private.writer.is_none_or(has_let_go)
                && reader.is_drained(ring);
            if is_free {
                private.writer.inspect(|&(peer, _)| links[peer].private_ring = None);
                inbound.remove_ring(private.index);
                links.node.give_back(private.range.clone());
            }
            !is_free
        });
    }
}
