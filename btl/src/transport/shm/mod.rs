//! The transport between devices of one node.
//!
//! Each device reads rings in a [`segment`] of its own, which its peers find through the [`node`].
//! They enter themselves among its [`writers`], write to a shared inbox at first, and get one of its
//! [`private_rings`] while they are busy. Puts and gets are direct [`copies`] wherever the peer's
//! memory is within [`reach`].

mod burst;
mod cma;
mod copies;
mod copy_backoff;
mod inbound;
mod link;
#[cfg(test)]
mod malformed;
mod node;
mod numa;
mod outbound;
mod pieces;
mod private_rings;
mod reach;
mod ring;
mod segment;
mod shared_copy;
mod stops;
mod streaming;
mod writers;

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::time::{Duration, Instant};

use zerocopy::FromBytes;

pub(crate) use self::burst::{ReceiveBurst, SendBurst};
pub(crate) use self::node::{
    Calls, Listener, Mail, Monitor, Node, WakeSocket, network_namespace_of,
};
pub(crate) use self::pieces::PIECES_FROM;
pub(crate) use self::ring::INLINE;

use self::copies::Copies;
use self::inbound::{Found, Inbound};
use self::link::Links;
use self::node::{Contact, SocketName};
use self::private_rings::PrivateRings;
use self::ring::{Cursor, Record};
use self::segment::{INBOXES, Ring, inbox_of};
use self::writers::Identity;
use super::{
    Arrival, Capabilities, Host, Label, Operation, OperationId, Outgoing, Started, Transport,
};
use crate::memory::arena::View;
use crate::memory::regions::Regions;
use crate::settings::Values;
use crate::{Address, DeviceName, Error, Peer, Result};

pub(crate) const NAME: &str = "shm";
pub(crate) const MAX_MESSAGE: usize = Ring::MAX_MESSAGE;

const CONTROL: u8 = Label::TRANSPORT_CHANNEL;
/// The sender's later messages are in the private ring that it was granted.
const SWITCH: Label = Label { channel: CONTROL, tag: 0 };
/// The sender would like help with a copy.
const INVITATION: Label = Label { channel: CONTROL, tag: 1 };

/// Long enough for a message that was being written as we fell asleep to become visible.
const IN_FLIGHT: Duration = Duration::from_micros(2);

/// Where in a slot token the ring's index lies, above the cursor.
const RING_SHIFT: u32 = 48;

/// What [`Shm::glance`] saw.
pub(crate) enum Peek {
    Nothing,
    Message(Arrival),
    /// Something that only [`Transport::receive`] can take.
    Other,
}

/// Time for a writer to fill several slots.
const PAUSES: usize = 8;

pub(crate) struct Shm {
    inbound: Inbound,
    links: Links,
    private_rings: PrivateRings,
    copies: Copies,
    wake_socket: Arc<WakeSocket>,
    /// Where the segment lies in the process's file, unless it is part of the directory.
    pub(crate) offset: Option<usize>,
    is_enabled: bool,
    /// A refused send may succeed now, and nothing else will say so.
    must_retry: bool,
    /// Nothing has been received since the last send.
    streaming: bool,
}

impl Shm {
    pub(crate) fn new(
        name: DeviceName,
        node: Arc<Node>,
        wake_socket: Arc<WakeSocket>,
        regions: Arc<Regions>,
        settings: &Values,
    ) -> Result<Self> {
        let copies = Copies::new(node.own_arena.clone().map(View::new), regions);
        let (offset, segment) = node.segment(name.index)?;
        Ok(Self {
            inbound: Inbound::new(segment),
            links: Links::new(name, node),
            private_rings: PrivateRings::new(settings.private_rings),
            copies,
            wake_socket,
            offset,
            is_enabled: settings.shared_memory,
            must_retry: false,
            streaming: false,
        })
    }

    /// Whether [`Transport::progress`] has anything to do.
    #[inline(always)]
    pub(crate) fn needs_progress(&self) -> bool {
        self.is_copying() || !self.links.ended.is_empty()
    }

    #[inline(always)]
    pub(crate) fn is_copying(&self) -> bool {
        !self.copies.is_idle()
    }

    /// Whether this device has helped with a copy since the last call.
    pub(crate) fn take_invited(&mut self) -> bool {
        std::mem::take(&mut self.copies.invited)
    }

    /// Acts on peers' answers, recalls and exits.
    pub(crate) fn review_links(&mut self) {
        self.must_retry = true;
        self.links.review();
        self.copies.sweep();
    }

    /// Whether [`Transport::receive`] has anything to do.
    #[inline(always)]
    pub(crate) fn has_message(&self) -> bool {
        self.inbound.has_new_writers() || self.inbound.peek().is_some()
    }

    /// The next message if it `is_wanted`, and in a private ring.
    #[inline(always)]
    pub(crate) fn glance(&mut self, is_wanted: impl FnOnce(&Arrival) -> bool) -> Peek {
        if self.inbound.has_new_writers() {
            return Peek::Other;
        }
        let Some(found) = self.inbound.peek() else { return Peek::Nothing };
        match self.links.heeded(found.header.source) {
            Some(peer)
                if found.ring >= INBOXES
                    && is_wanted(&arrival(peer, found.ring, &self.inbound.preview(found))) =>
            {
                self.streaming = false;
                Peek::Message(arrival(peer, found.ring, &self.inbound.read(found)))
            }
            _ => {
                self.inbound.keep_first(found);
                Peek::Other
            }
        }
    }

    /// For a reader that has caught up with a stream. Each look takes the line that is being written, which
    /// slows the writer. One that has sent since its last message awaits an answer, and does not pause.
    #[inline(always)]
    pub(crate) fn let_writer_get_ahead(&self) {
        if !self.streaming {
            (0..PAUSES).for_each(|_| std::hint::spin_loop());
        }
    }

    /// Has peers wake the owner for a message, or for room after a refused send. False if there
    /// is something to do already.
    pub(crate) fn arm(&mut self) -> bool {
        self.inbound.segment.set_asleep(true);
        // Pairs with the fence before a reader wakes its writers, in `Reader::publish`.
        fence(Ordering::SeqCst);
        let mut idle = !std::mem::take(&mut self.must_retry) && !self.needs_progress();
        for outbound in self.links.iter_mut().filter_map(|link| link.outbound.as_mut()) {
            idle &= outbound.await_room();
        }
        let start = Instant::now();
        while idle && start.elapsed() < IN_FLIGHT {
            idle = !self.has_message();
        }
        if !idle {
            self.inbound.segment.set_asleep(false);
        }
        idle
    }

    /// Wakes this device's owner, if it sleeps, and says whether it did.
    pub(crate) fn wake_owner(&self) -> bool {
        let was_asleep = self.inbound.segment.claim_wake_up();
        if was_asleep {
            self.wake_socket.ring();
        }
        was_asleep
    }

    /// Wakes a peer's owner, if it sleeps.
    pub(crate) fn wake(&mut self, peer: Peer) {
        self.links.opened(peer).inspect(|outbound| outbound.wake());
    }

    /// Tells the peers that what follows is no crash.
    pub(crate) fn say_goodbye(&mut self) {
        self.links.node.mark_left();
        // For those that never map this process's directory.
        let outbounds = self.links.iter_mut().filter_map(|link| link.outbound.as_ref());
        outbounds.for_each(|outbound| outbound.entry().mark_left());
    }

    /// Takes on the peers that have entered themselves.
    pub(crate) fn admit_writers(&mut self, host: &mut Host<'_>) {
        if !self.inbound.has_new_writers() {
            return;
        }
        self.inbound.note_new_writers();
        for (source, identity) in self.new_writers() {
            let peer = host.admit(identity.name.into());
            host.locate(peer, self.links.node.host.clone());
            self.inbound.expect(source);
            if !self.links.admit(peer, source, identity) {
                self.inbound.segment.writers.entry(source).refuse();
                let name = DeviceName::from(identity.name);
                self.links.node.post(identity.contact.name, Mail::Review(name.index));
            }
        }
    }

    fn new_writers(&self) -> Vec<(u16, Identity)> {
        let writers = &self.inbound.segment.writers;
        let unknown = writers.sources().filter(|&source| self.links.peer_of(source).is_none());
        unknown.filter_map(|source| Some((source, writers.entry(source).identity()?))).collect()
    }

    /// The next message in its sender's order. One that has let go of its private ring may have left
    /// earlier messages there.
    fn find_message(&mut self, host: &mut Host<'_>) -> Option<Found> {
        let mut found = self.inbound.peek();
        // Afterwards, since a writer enters itself before it writes.
        while self.inbound.has_new_writers() {
            self.admit_writers(host);
            found = self.inbound.peek();
        }
        let found = found?;
        let peer = self.links.peer_of(found.header.source).filter(|_| found.ring < INBOXES);
        let ring = peer.and_then(|peer| self.links[peer].private_ring);
        ring.and_then(|ring| self.inbound.peek_in(ring)).or(Some(found))
    }

    /// Counts an inbox message, and takes the transport's own. Returns the sender of any other.
    fn inspect(&mut self, ring: usize, record: &Record, host: &mut Host<'_>) -> Option<Peer> {
        let source = record.header.source;
        let Some(peer) = self.links.peer_of(source) else {
            host.fault(Error::Malformed("sender number on a shared-memory message".into()));
            return None;
        };
        let label = Label::from_bits(record.header.label);
        if self.links.heeded(source).is_none() && label != SWITCH {
            // It has yet to hear that it was refused.
            self.links.prompt(peer);
            return None;
        }
        if ring < INBOXES && label != SWITCH {
            self.private_rings.count((peer, source), &mut self.inbound, &mut self.links);
        }
        let understood = match label {
            SWITCH => {
                let ring = self.links[peer].private_ring;
                ring.map(|ring| self.private_rings.follow(source, ring, &mut self.inbound))
                    .is_some()
            }
            // SAFETY: the record has not been released.
            INVITATION => self.copies.help(&mut self.links, peer, unsafe { &*record.bytes }),
            label if label.channel != CONTROL => return Some(peer),
            _ => false,
        };
        if !understood {
            host.fault(Error::Malformed("shared-memory control message".into()));
        }
        None
    }

    #[inline(always)]
    fn release_record(&mut self, ring: usize, after: Cursor) {
        if self.inbound.release(ring, after) {
            self.wake_writers(ring);
        }
    }

    #[cold]
    fn wake_writers(&mut self, ring: usize) {
        self.links.wake_writers(ring);
        if ring < INBOXES && self.inbound.has_new_writers() {
            for (_, Identity { name, contact }) in self.new_writers() {
                self.links.node.wake(contact.name, DeviceName::from(name).index);
            }
        }
    }

    /// Reports the links that have ended, each after its peer's last message.
    fn report_ended_links(&mut self, host: &mut Host<'_>) {
        self.admit_writers(host);
        for peer in std::mem::take(&mut self.links.ended) {
            let (link, mut has_left) = (&self.links[peer], false);
            let is_gone = link.is_gone();
            if let Some(source) = link.source {
                let entry = self.inbound.segment.writers.entry(source);
                has_left = entry.has_left();
                if is_gone {
                    self.inbound.evict(source);
                } else if !entry.is_refused() {
                    entry.refuse();
                    self.links.prompt(peer);
                }
                if self.inbound.has_message_from(source, link.private_ring) {
                    self.links.ended.push(peer);
                    continue;
                }
            }
            self.links.report(peer, has_left).into_iter().for_each(|why| host.lost(peer, why));
            if is_gone {
                self.retire(peer);
            }
        }
    }

    /// Frees what a peer that has gone had here.
    fn retire(&mut self, peer: Peer) {
        let Some(source) = self.links.retire(peer) else { return };
        self.links[peer].private_ring.take().inspect(|&ring| self.private_rings.abandon(ring));
        self.private_rings.collect(&mut self.inbound, &mut self.links);
        self.inbound.dismiss(source);
        self.inbound.segment.writers.entry(source).free();
    }
}

// SAFETY: a record's room is not written again until it is released. A shared copy finishes only
// when its helper has let go or gone, and `drop` waits for the same.
unsafe impl Transport for Shm {
    #[inline(always)]
    fn max_message(&self) -> usize {
        MAX_MESSAGE
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::of_memory()
    }

    fn connect(&mut self, peer: Peer, address: &Address) -> Result<(), String> {
        if !self.is_enabled {
            return Err("the shared_memory setting is off".into());
        }
        let name = address.transport(NAME).and_then(|name| SocketName::read_from_bytes(name).ok());
        let name = name.ok_or("the peer does not offer it")?;
        if !self.links.node.finds(name) {
            return Err(
                "it is on another node or in another network namespace, or has exited".into()
            );
        }
        let contact = Contact { name, cookie: *address.cookie().as_bytes() };
        self.links.add(peer, address.device(), contact);
        Ok(())
    }

    fn send(&mut self, peer: Peer, message: &Outgoing<'_>) -> bool {
        self.links.opened(peer).is_some_and(|outbound| outbound.send(message))
    }

    fn receive(&mut self, host: &mut Host<'_>) -> Option<Arrival> {
        loop {
            let found = self.find_message(host)?;
            let record = self.inbound.read(found);
            if let Some(peer) = self.inspect(found.ring, &record, host) {
                return Some(arrival(peer, found.ring, &record));
            }
            self.release_record(found.ring, record.after);
        }
    }

    #[inline(always)]
    fn release(&mut self, slot: u64) {
        self.release_record((slot >> RING_SHIFT) as usize, Cursor::from_bits(slot));
    }

    unsafe fn start(&mut self, peer: Peer, operation: &Operation, id: OperationId) -> Started {
        let Some(outbound) = self.links.opened(peer) else { return Started::Busy };
        // SAFETY: the caller's promise.
        match unsafe { self.copies.start(&self.inbound.segment, outbound, (peer, id), operation) } {
            Started::Unsupported => self
                .links
                .lacking(peer, operation.target())
                .map_or(Started::Unsupported, Started::Failed),
            started => started,
        }
    }

    fn remind(&mut self, peer: Peer) {
        self.links.remind(peer);
    }

    fn progress(&mut self, host: &mut Host<'_>) {
        self.copies.progress(&self.inbound.segment, &mut self.links, host);
        if !self.links.ended.is_empty() {
            self.report_ended_links(host);
        }
    }

    fn describe(&self, peer: Peer) -> Option<String> {
        self.links.get(peer)?.describe()
    }
}

#[inline(always)]
fn slot_of(ring: usize, after: Cursor) -> u64 {
    (ring as u64) << RING_SHIFT | after.to_bits()
}

#[inline(always)]
fn arrival(peer: Peer, ring: usize, record: &Record) -> Arrival {
    let slot = slot_of(ring, record.after);
    Arrival::new(peer, Label::from_bits(record.header.label), record.bytes, slot)
}

impl Drop for Shm {
    fn drop(&mut self) {
        while !self.copies.abandon(&self.inbound.segment, &self.links) {
            std::thread::sleep(Duration::from_micros(100));
        }
    }
}
