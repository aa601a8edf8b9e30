//! The sending half of a link: a peer's segment, and our place in its rings.

use std::sync::Arc;

use super::copy_backoff::CopyBackoff;
use super::node::{Memory, Node, Opened, SocketName};
use super::reach::Reach;
use super::ring::{Cursor, Header, INLINE, Writer};
use super::segment::{Ring, Segment, inbox_of};
use super::writers::{Entry, Grant, Identity, MAX_WRITERS};
use super::{SWITCH, Shm, streaming};
use crate::memory::{arena, heap};
use crate::sys::{Distance, Shared};
use crate::transport::Outgoing;
use crate::{DeviceName, Error, Peer, Result};

/// Tries at a held inbox turn. A turn is short unless its holder was descheduled.
const TURN_ATTEMPTS: usize = 64;

pub(super) struct Outbound {
    pub(super) segment: Shared<Segment>,
    /// Our place in the private ring, or else in the inbox at our last turn.
    pub(super) writer: Writer,
    pub(super) private_ring: Option<Shared<Ring>>,
    /// The ring that has been offered, until we have switched to it. An error if it cannot be mapped.
    offered_ring: Option<Result<Shared<Ring>>>,
    /// Our number at the peer.
    pub(super) source: u16,
    refusal: Option<Refusal>,
    distance: Distance,
    node: Arc<Node>,
    /// The peer's process, and its index there.
    address: (SocketName, u16),
    memory: Arc<Memory>,
    pub(super) reach: Reach,
    pub(super) copy_backoff: CopyBackoff,
}

#[derive(Clone, Copy)]
enum Refusal {
    /// With the credit at the time, since a later and shorter send may fetch more.
    Full(Cursor),
    /// Another writer had the inbox's turn, or we have changed rings since.
    Transient,
}

impl Outbound {
    /// Enters `own` among the peer's writers.
    pub(super) fn new(
        node: Arc<Node>,
        own: DeviceName,
        address: (SocketName, u16),
        (segment, memory): Opened,
    ) -> Result<Self> {
        let identity = Identity { name: own.into(), contact: node.contact() };
        let source = segment.writers.enter(identity).ok_or_else(|| {
            let limit = format!("a device can have at most {MAX_WRITERS} peers on its node");
            Error::Invalid(format!("{limit} at a time; use fewer devices"))
        })?;
        let outbound = Self {
            segment,
            writer: Writer::default(),
            private_ring: None,
            offered_ring: None,
            source,
            refusal: None,
            distance: Distance::default(),
            copy_backoff: CopyBackoff::default(),
            node,
            address,
            reach: Reach {
                cma: memory.cma.clone(),
                arena: memory.arena.clone().map(arena::View::new),
                heap: memory.heap.clone().map(heap::View::new),
            },
            memory,
        };
        outbound.wake();
        Ok(outbound)
    }

    /// Ours, in the peer's segment.
    pub(super) fn entry(&self) -> &Entry {
        self.segment.writers.entry(self.source)
    }

    pub(super) fn is_refused(&self) -> bool {
        self.entry().is_refused()
    }

    /// Lets go of what the peer wants back: its private ring, and the extents that it has released.
    pub(super) fn review(&mut self) {
        if self.entry().grant() == Grant::Recalled {
            (self.private_ring, self.offered_ring) = (None, None);
            self.refusal = self.refusal.take().map(|_| Refusal::Transient);
            self.entry().set_grant(Grant::None);
        }
        self.reach.arena.iter_mut().for_each(arena::View::sweep);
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
        let Some(ring) = self.private_ring.as_deref() else { return false };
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

    /// Whether there is a private ring, with room for so many messages and bytes.
    pub(super) fn has_room(&mut self, slots: usize, bytes: usize) -> bool {
        let Some(ring) = self.private_ring.as_deref() else { return false };
        if !self.writer.has_room(ring, slots, bytes) {
            self.distance.measure(|| self.writer.fetch_credit(ring));
        }
        self.writer.has_room(ring, slots, bytes)
    }

    fn send_before_private_ring(&mut self, message: &Outgoing<'_>) -> bool {
        if self.offered_ring.is_none()
            && let Grant::Offered(offset) = self.entry().grant()
        {
            let ring = self.memory.queues.map(offset, size_of::<Ring>());
            self.offered_ring = Some(ring.map(Shared::new));
        }
        if !matches!(self.offered_ring, Some(Ok(_))) {
            return self.send_to_inbox(message);
        }
        // The peer reads the private ring only after this, so nothing overtakes the inbox.
        if !self.send_to_inbox(&Outgoing::new(SWITCH, &[], &[])) {
            return false;
        }
        self.writer = Writer::default();
        self.private_ring = self.offered_ring.take().and_then(Result::ok);
        self.refusal = self.refusal.take().map(|_| Refusal::Transient);
        self.send(message)
    }

    fn send_to_inbox(&mut self, message: &Outgoing<'_>) -> bool {
        let inbox = &self.segment.inboxes[inbox_of(self.source)];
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
        if self.segment.claim_wake_up() && !self.node.wake(self.address.0, self.address.1) {
            self.segment.set_asleep(true);
        }
    }

    /// Has the peer wake us when the last refused send is worth trying again. False if it is now.
    pub(super) fn await_room(&mut self) -> bool {
        let inbox = &self.segment.inboxes[inbox_of(self.source)];
        match self.refusal.take() {
            None => true,
            Some(Refusal::Full(credit)) => {
                self.private_ring.as_deref().unwrap_or(inbox).await_room(credit)
            }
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
