//! Bursts of short plain messages through a private ring.

use std::ptr::NonNull;

use super::inbound::Queue;
use super::ring::Burst;
use super::segment::{INBOXES, Segment};
use super::{RING_SHIFT, Shm, slot_of};
use crate::{Peer, sys};

/// Other peers, and the network, wait for no more messages than this.
const LONGEST: usize = 128;

/// How many slots ahead each end fetches cache lines.
const WRITE_AHEAD: usize = 24;
const READ_AHEAD: usize = 16;

/// Room in a peer's ring.
pub(crate) struct SendBurst {
    slots: Burst<'static>,
    segment: NonNull<Segment>,
}

// SAFETY: it points to shared memory, which belongs to the device and not to a thread.
unsafe impl Send for SendBurst {}

impl SendBurst {
    /// False if the message is too long, or the burst has no room left.
    #[inline(always)]
    pub(crate) fn send(&mut self, tag: u16, bytes: &[u8]) -> bool {
        sys::prefetch_for_write(self.slots.coming_slot(WRITE_AHEAD));
        // SAFETY: the slot has room for that many.
        let fill = |place| unsafe { sys::copy(bytes.as_ptr(), place, bytes.len()) };
        self.slots.write(tag, bytes.len(), fill)
    }

    /// Whether it is time to end the burst, which wakes the peer.
    #[inline(always)]
    pub(crate) fn is_peer_asleep(&self) -> bool {
        // SAFETY: the peer's segment stays mapped until the burst has ended.
        unsafe { self.segment.as_ref() }.is_asleep()
    }
}

/// Messages that follow one which has been received.
pub(crate) struct ReceiveBurst {
    slots: Burst<'static>,
    ring: usize,
}

impl ReceiveBurst {
    /// The next message's tag and bytes. That gives up the one before it.
    #[inline(always)]
    pub(crate) fn receive(&mut self) -> Option<(u16, *const [u8])> {
        sys::prefetch(self.slots.coming_slot(READ_AHEAD));
        self.slots.read()
    }
}

impl Shm {
    /// Room for at most `most` messages to `peer`, if it has granted a private ring.
    ///
    /// # Safety
    /// The burst must be ended before this transport is used again, and not be used after it is dropped.
    pub(crate) unsafe fn begin_sending(&mut self, peer: Peer, most: usize) -> Option<SendBurst> {
        let outbound = self.links.outbound(peer)?;
        let segment = NonNull::from(&*outbound.segment);
        // SAFETY: by the caller's promise, the mapping outlasts the burst.
        let ring = unsafe { NonNull::from(outbound.private_ring.as_deref()?).as_ref() };
        let slots =
            outbound.writer.begin_burst(ring, outbound.source, (most.min(LONGEST), WRITE_AHEAD));
        Some(SendBurst { slots, segment })
    }

    /// Returns how many messages it sent, and their bytes.
    pub(crate) fn end_sending(&mut self, peer: Peer, burst: SendBurst) -> (u32, u64) {
        let outbound = self.links.outbound(peer).expect("no link ends during a burst");
        outbound.writer.end_burst(&burst.slots);
        outbound.wake();
        (burst.slots.messages(), burst.slots.bytes())
    }

    /// Messages that follow the one with this `slot`, which has just been received
    /// from `peer` and is unreleased. Nothing unless many have arrived.
    ///
    /// # Safety
    /// As for [`begin_sending`](Self::begin_sending).
    pub(crate) unsafe fn begin_receiving(&mut self, peer: Peer, slot: u64) -> Option<ReceiveBurst> {
        let (ring, source) = ((slot >> RING_SHIFT) as usize, self.links.get(peer)?.source?);
        let queue = self.inbound.queue(ring);
        // SAFETY: by the caller's promise, the mapping outlasts the burst.
        let memory = unsafe { NonNull::from(&*queue.ring).as_ref() };
        let slots = queue.reader.begin_burst(memory, source, LONGEST)?;
        (ring >= INBOXES).then_some(ReceiveBurst { slots, ring })
    }

    /// Returns how many messages it received and their bytes, and the slot of the one that is left to release.
    pub(crate) fn end_receiving(
        &mut self,
        ReceiveBurst { slots, ring }: ReceiveBurst,
    ) -> ((u32, u64), u64) {
        let Queue { ring: memory, reader } = self.inbound.queue_mut(ring);
        let (after, wakes) = reader.end_burst(memory, &slots);
        self.inbound.yield_turn(ring);
        if wakes {
            self.wake_writers(ring);
        }
        ((slots.messages(), slots.bytes()), slot_of(ring, after))
    }
}
