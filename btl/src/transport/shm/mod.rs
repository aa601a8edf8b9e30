//! The transport between devices of one node.
//!
//! Each device reads rings in a [`segment`] of its own. Peers get that memory over a Unix socket
//! ([`link`]), write to a shared inbox at first, and are granted a private [`ring`] once they prove
//! busy. Puts and gets are direct [`copies`] wherever the peer's memory is within [`reach`].

mod burst;
mod cma;
mod copies;
mod copy_backoff;
mod distance;
mod file_limit;
mod handshake;
mod inbound;
mod link;
mod listener;
#[cfg(test)]
mod malformed;
mod numa;
mod outbound;
mod packet;
mod reach;
mod retry;
mod ring;
mod segment;
mod shared_copy;
mod socket;
mod streaming;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::time::{Duration, Instant};

use rustix::io::Errno;

pub(crate) use self::burst::{ReceiveBurst, SendBurst};
pub(crate) use self::listener::{Caller, Listener};
pub(crate) use self::ring::INLINE;
pub(crate) use self::socket::network_namespace_of;

use self::copies::Copies;
use self::handshake::Identity;
use self::inbound::Inbound;
use self::link::{Links, Reminded};
use self::packet::Packet;
use self::ring::{Cursor, Record};
use self::segment::{INBOXES, Layout, Ring};
use self::socket::SocketName;
use super::{
    Arrival, Capabilities, Host, Label, Operation, OperationId, Outgoing, Started, Transport,
};
use crate::base::error::Doing;
use crate::base::stalls::StallReporter;
use crate::memory::arena::{Arena, View};
use crate::memory::regions::Regions;
use crate::settings::Values;
use crate::sys::{Doorbell, host_name};
use crate::{Address, DeviceName, Error, Peer, Result};

pub(crate) const NAME: &str = "shm";
pub(crate) const MAX_MESSAGE: usize = Ring::MAX_MESSAGE;

const CONTROL: u8 = Label::TRANSPORT_CHANNEL;
/// The sender's later messages are in the private ring that it was granted.
const SWITCH: Label = Label { channel: CONTROL, tag: 0 };
/// The sender would like help with a copy.
const INVITATION: Label = Label { channel: CONTROL, tag: 1 };

/// A peer is offered a private ring at every multiple of this many inbox messages, until it has one.
const BUSY_PEER: u32 = 8;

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

pub(crate) struct Shm {
    inbound: Inbound,
    links: Links,
    copies: Copies,
    doorbell: Arc<Doorbell>,
    is_enabled: bool,
    /// A refused send may succeed now, and nothing else will say so.
    must_retry: bool,
    /// Nothing has been received since the last send.
    streaming: bool,
}

impl Shm {
    pub(crate) fn new(
        name: DeviceName,
        doorbell: Arc<Doorbell>,
        arena: Option<Arc<Arena>>,
        regions: Arc<Regions>,
        settings: &Values,
        stalls: Arc<StallReporter>,
    ) -> Result<Self> {
        if settings.single_copy {
            cma::admit_siblings();
        }
        let inbound = Inbound::new(settings.private_rings)?;
        let file = inbound.file.try_clone().doing("share the queues")?;
        let own_arena = arena.as_ref().map(|arena| arena.as_fd().try_clone_to_owned());
        let own_arena = own_arena.transpose().doing("share the buffers")?;
        let copies = Copies::new(own_arena.map(View::new), regions);
        let own = Identity::new(name, file, doorbell.clone(), arena, settings.single_copy)?;
        let links = Links::new(own, stalls)?;
        let is_enabled = settings.shared_memory;
        Ok(Self {
            inbound,
            links,
            copies,
            doorbell,
            is_enabled,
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

    /// Readable when [`read_sockets`](Self::read_sockets) has something to do.
    pub(crate) fn sockets(&self) -> BorrowedFd<'_> {
        self.links.as_fd()
    }

    pub(crate) fn accept(&mut self, caller: Caller, host: &mut Host<'_>) {
        let peer = host.admit(caller.introduction.info.name.into());
        host.locate(peer, host_name());
        self.links.accept(peer, caller);
        self.expect(peer);
        self.must_retry = true;
    }

    /// Finishes handshakes and notices exits.
    pub(crate) fn read_sockets(&mut self) -> Reminded {
        self.must_retry = true;
        self.links.read_sockets(|source| self.inbound.evict(source))
    }

    pub(crate) fn has_message(&self) -> bool {
        self.inbound.peek().is_some()
    }

    /// The next message if it is the program's, and in a private ring.
    #[inline(always)]
    pub(crate) fn glance(&mut self) -> Peek {
        let Some(found) = self.inbound.peek() else { return Peek::Nothing };
        match self.links.peer_of(found.header.source) {
            Some(peer)
                if found.ring >= INBOXES && Label::from_bits(found.header.label).is_plain() =>
            {
                self.streaming = false;
                Peek::Message(arrival(peer, found.ring, &self.inbound.read(found)))
            }
            _ => Peek::Other,
        }
    }

    /// Has peers ring the doorbell for a message, or for room after a refused send. False if there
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
            self.doorbell.ring();
        }
        was_asleep
    }

    /// Tells the peers that what follows is no crash.
    pub(crate) fn say_goodbye(&mut self) {
        self.links.iter_mut().for_each(|link| link.tell(&Packet::Goodbye));
    }

    /// Counts an inbox message, and takes the transport's own. Returns the sender of any other.
    fn inspect(&mut self, ring: usize, record: &Record, host: &mut Host<'_>) -> Option<Peer> {
        let Some(peer) = self.links.peer_of(record.header.source) else {
            host.fault(Error::Malformed("sender number on a shared-memory message".into()));
            return None;
        };
        let link = self.links.get_mut(peer).expect("every source has a link");
        if ring < INBOXES && link.private_ring.is_none() {
            link.inbox_messages = link.inbox_messages.wrapping_add(1);
            if link.inbox_messages.is_multiple_of(BUSY_PEER) {
                link.private_ring = self.inbound.grant(link.source);
            }
        }
        let understood = match Label::from_bits(record.header.label) {
            SWITCH => {
                link.private_ring.map(|ring| self.inbound.follow(link.source, ring)).is_some()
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
        for link in self.links.iter_mut() {
            if link.private_ring == Some(ring) || Layout::inbox_of(link.source) == ring {
                link.outbound.as_ref().inspect(|outbound| outbound.wake());
            }
        }
    }

    #[cold]
    fn dial(&mut self, peer: Peer) {
        self.must_retry |= !self.links.dial(peer);
        self.expect(peer);
    }

    fn expect(&mut self, peer: Peer) {
        self.links.get(peer).inspect(|link| self.inbound.expect(link.source));
    }

    /// Reports the peers that have gone, each after its last message.
    fn report_ended_links(&mut self, host: &mut Host<'_>) {
        for peer in std::mem::take(&mut self.links.ended) {
            let link = self.links.get_mut(peer).expect("only links end");
            if self.inbound.has_message_from(link.source, link.private_ring) {
                self.links.ended.push(peer);
                continue;
            }
            if let Some(ring) = link.private_ring.take() {
                self.inbound.revoke(ring, link.source);
            }
            host.lost(peer, link.error());
        }
    }
}

// SAFETY: a record's room is not written again until it is released. A shared copy finishes only
// when its helper has let go or closed its socket, and `drop` waits for the same.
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
        let name = address.transport(NAME).and_then(|name| name.try_into().ok());
        let name = SocketName(name.ok_or("the peer does not offer it")?);
        match name.find_beacon() {
            Err(Errno::CONNREFUSED) => {
                Err("it is on another node or in another network namespace, or has exited".into())
            }
            found => found
                .doing("look for a local peer")
                .and_then(|()| self.links.add(peer, address.device(), name, address.cookie()))
                .map_err(|error| error.to_string()),
        }
    }

    fn send(&mut self, peer: Peer, message: &Outgoing<'_>) -> bool {
        match self.links.outbound(peer) {
            Some(outbound) => outbound.send(message),
            None => {
                self.dial(peer);
                false
            }
        }
    }

    fn receive(&mut self, host: &mut Host<'_>) -> Option<Arrival> {
        loop {
            let found = self.inbound.peek()?;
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
        let Some(outbound) = self.links.outbound(peer) else {
            self.dial(peer);
            return Started::Busy;
        };
        // SAFETY: the caller's promise.
        match unsafe { self.copies.start(&self.inbound.segment, outbound, (peer, id), operation) } {
            Started::Unsupported => self
                .links
                .lacking(peer, operation.target())
                .map_or(Started::Unsupported, Started::Failed),
            started => started,
        }
    }

    /// Has `peer`'s service thread look at its rings, since its owner seems not to.
    fn remind(&mut self, peer: Peer) {
        self.links.get(peer).inspect(|link| link.tell(&Packet::Reminder));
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
        while !self.copies.abandon(&self.inbound.segment, &mut self.links) {
            std::thread::sleep(Duration::from_micros(100));
            self.read_sockets();
        }
    }
}
