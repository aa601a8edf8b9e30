//! The sending half of a link: a peer's segment, and our place in its rings.

use std::os::fd::OwnedFd;

use super::cma::Cma;
use super::copy_backoff::CopyBackoff;
use super::distance::Distance;
use super::packet::Introduction;
use super::reach::Reach;
use super::ring::{Cursor, Header, INLINE, Writer};
use super::segment::{Layout, Ring, Segment};
use super::{SWITCH, Shm, streaming};
use crate::memory::arena::View;
use crate::memory::heap;
use crate::sys::Doorbell;
use crate::transport::Outgoing;
use crate::{Peer, Result};

/// Tries at a held inbox turn. A turn is short unless its holder was descheduled.
const TURN_ATTEMPTS: usize = 64;

pub(super) struct Outbound {
    pub(super) segment: Segment,
    /// In a private ring the writer keeps the turn for good. Otherwise it is the last turn's.
    pub(super) writer: Writer,
    pub(super) private_ring: Option<usize>,
    /// Our number at the peer.
    pub(super) source: u16,
    refusal: Option<Refusal>,
    distance: Distance,
    doorbell: Doorbell,
    pub(super) reach: Reach,
    pub(super) copy_backoff: CopyBackoff,
}

#[derive(Clone, Copy)]
enum Refusal {
    /// With the credit at the time, since a later and shorter send may fetch more.
    Full(Cursor),
    /// Another writer had the inbox's turn, or the private ring has replaced the inbox since.
    Transient,
}

impl Outbound {
    pub(super) fn new(peer: Introduction<OwnedFd>, cma: Cma) -> Result<Self> {
        Ok(Self {
            segment: Segment::map(&peer.segment)?,
            writer: Writer::default(),
            private_ring: None,
            source: peer.info.source.get(),
            refusal: None,
            distance: Distance::default(),
            copy_backoff: CopyBackoff::default(),
            doorbell: Doorbell::from(peer.doorbell),
            reach: Reach {
                cma,
                arena: peer.arena.map(View::new),
                heap: peer.heap.and_then(heap::View::new),
            },
        })
    }

    pub(super) fn send(&mut self, message: &Outgoing<'_>) -> bool {
        match self.private_ring {
            Some(_) => self.send_privately(message, false),
            None => self.send_before_private_ring(message),
        }
    }

    /// Sends only through a private ring, and readies it if more messages are likely to follow.
    #[inline(always)]
    pub(super) fn send_privately(&mut self, message: &Outgoing<'_>, more_to_come: bool) -> bool {
        let Some(ring) = self.private_ring else { return false };
        let ring = &self.segment.rings[ring];
        let is_long = streaming::pays(message.len(), more_to_come);
        if is_long && !self.writer.has_credit(ring, message.len()) {
            self.distance.measure(|| self.writer.fetch_credit(ring));
        }
        let is_streamed = is_long && !self.distance.is_near();
        let sent = write(&mut self.writer, ring, self.source, message, is_streamed);
        if more_to_come {
            self.writer.claim_lines(ring);
        }
        if message.len() > INLINE && sent && !is_long {
            self.writer.claim_data(ring, message.len());
        }
        self.note(sent)
    }

    fn send_before_private_ring(&mut self, message: &Outgoing<'_>) -> bool {
        let Some(ring) = self.segment.granted_to(self.source) else {
            return self.send_to_inbox(message);
        };
        let Some(writer) = self.segment.rings[ring].take_turn(self.source) else {
            return self.send_to_inbox(message);
        };
        // The peer reads the private ring only after this, so nothing overtakes the inbox.
        if !self.send_to_inbox(&Outgoing::new(SWITCH, &[], &[])) {
            self.segment.rings[ring].end_turn(&writer);
            return false;
        }
        self.segment.prefault(ring);
        self.writer = writer;
        self.private_ring = Some(ring);
        self.refusal = self.refusal.take().map(|_| Refusal::Transient);
        self.send(message)
    }

    fn send_to_inbox(&mut self, message: &Outgoing<'_>) -> bool {
        let inbox = &self.segment.rings[Layout::inbox_of(self.source)];
        let Some(writer) = (0..TURN_ATTEMPTS).find_map(|_| inbox.take_turn(self.source)) else {
            self.refusal = Some(Refusal::Transient);
            return false;
        };
        self.writer = writer;
        let is_streamed = streaming::pays(message.len(), false);
        let sent = write(&mut self.writer, inbox, self.source, message, is_streamed);
        inbox.end_turn(&self.writer);
        self.note(sent)
    }

    #[inline(always)]
    fn note(&mut self, sent: bool) -> bool {
        if sent {
            self.wake();
        } else {
            self.refusal = Some(Refusal::Full(self.writer.credit()));
        }
        sent
    }

    /// Wakes the peer's owner, if it sleeps.
    #[inline(always)]
    pub(super) fn wake(&self) {
        if self.segment.claim_wake_up() {
            self.doorbell.ring();
        }
    }

    /// Has the peer wake us when the last refused send is worth trying again. False if it is now.
    pub(super) fn await_room(&mut self) -> bool {
        let ring = self.private_ring.unwrap_or(Layout::inbox_of(self.source));
        match self.refusal.take() {
            None => true,
            Some(Refusal::Full(credit)) => self.segment.rings[ring].await_room(credit),
            Some(Refusal::Transient) => false,
        }
    }

    pub(super) fn describe(&self) -> String {
        let queue = if self.private_ring.is_some() { "private ring" } else { "shared inbox" };
        let buffers = if self.reach.arena.is_some() { "mapped buffers, " } else { "" };
        let heap = if self.reach.heap.is_some() { "mapped heap, " } else { "" };
        format!("{queue}, {buffers}{heap}{}", self.reach.cma.describe())
    }
}

impl Shm {
    /// Sends a message if `peer` has granted a private ring, and that has room.
    #[inline(always)]
    pub(crate) fn send_privately(&mut self, peer: Peer, message: &Outgoing<'_>) -> bool {
        let streaming = std::mem::replace(&mut self.streaming, true);
        self.links.outbound(peer).is_some_and(
            #[inline(always)]
            |outbound| outbound.send_privately(message, streaming),
        )
    }
}

#[inline(always)]
fn write(
    writer: &mut Writer,
    ring: &Ring,
    source: u16,
    message: &Outgoing<'_>,
    is_streamed: bool,
) -> bool {
    let len = message.len().try_into().expect("the engine keeps to max_message");
    let header = Header { label: message.label().to_bits(), source, len };
    writer.write(
        ring,
        header,
        #[inline(always)]
        |place| {
            // SAFETY: the ring supplies room for `len` bytes.
            unsafe {
                if is_streamed {
                    streaming::copy(message.spill(), place)
                } else {
                    message.copy_to(place)
                }
            }
        },
    )
}
