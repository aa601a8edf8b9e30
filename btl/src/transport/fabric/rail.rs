//! A port's endpoint at one address, and the operations that the provider holds for it.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::fd::BorrowedFd;
use std::pin::Pin;
use std::ptr::slice_from_raw_parts;

use bytelane_fabric::tcp::{self, Listener};
use bytelane_fabric::{
    self as fabric, AddressVector, Code, CompletionQueue, Connections, Context, Domain, Endpoint,
    Offer, Polled, Posted, Waiting,
};

use super::at_exit::Gate;
use super::chunks::Chunk;
use super::link::LinkId;
use super::slots::{SlotIndex, Slots};
use super::wire::MAX_FRAME;
use crate::memory::heap;
use crate::{Error, Result, sys};

/// A frame is copied out as soon as it is seen, so these need only cover the time between polls.
const RECEIVES: usize = 16;

/// Beyond the shared ones, a link gets only what keeps it moving, so that peers which have stopped
/// cannot starve the others.
const SHARED_OPERATIONS: usize = 128;
const MOST_OPERATIONS: usize = 1024;

/// What a slot is in use for.
#[derive(Clone, Copy)]
pub(super) enum Work {
    Receive,
    Frame(LinkId),
    Chunk(Chunk),
    /// A keepalive or a rejection, with the link and the path that want to know of its end.
    OutOfBand(Option<(LinkId, usize)>),
}

/// An operation that the provider has let go of. Its slot is still taken.
pub(super) struct Completion {
    pub(super) slot: SlotIndex,
    pub(super) work: Work,
    /// The length of what a receive got.
    pub(super) result: Result<usize, Code>,
}

pub(super) struct Rail {
    /// Tells a fork that the NIC's descriptors are bytelane's. Dropped before the endpoint.
    _heap_entry: Option<heap::Entry>,
    pub(super) endpoint: Endpoint,
    pub(super) name: Vec<u8>,
    pub(super) interface: String,
    /// Frames travel here, and not only the chunks of striped transfers.
    pub(super) carries_frames: bool,
    /// Chunks or challenges may.
    pub(super) is_used: bool,
    pub(super) gate: Gate,
    queue: CompletionQueue,
    table: AddressVector,
    addresses: HashMap<Vec<u8>, fabric::Peer>,
    /// Where this endpoint and its peers' listen, if the provider has connections.
    socket: Option<tcp::Address>,
    sockets: HashMap<fabric::Peer, tcp::Address>,
    listener: Option<Listener>,
    /// By slot, while the provider has it.
    work: Vec<Option<Work>>,
    /// Receives that the provider has had no room for.
    unposted: Vec<SlotIndex>,
    pub(super) slots: Slots,
}

impl Rail {
    /// Listens at one of the `ports`, if they are given and it runs over TCP.
    pub(super) fn open_within(offer: &Offer, ports: Option<&RangeInclusive<u16>>) -> Result<Self> {
        let Some(ports) = ports.filter(|_| offer.limits().connections == Connections::Tcp) else {
            return Self::open(offer, Self::parts(offer)?);
        };
        // A host's ranks start at different ones, so that few of them collide.
        let start = std::process::id() as usize % ports.len();
        for port in ports.clone().cycle().skip(start).take(ports.len()) {
            match Self::parts(&offer.with_port(port)?) {
                Err(fabric::Error::Call { code: Code::PORT_IN_USE, .. }) => {}
                parts => return Self::open(offer, parts?),
            }
        }
        let (first, last, interface) = (ports.start(), ports.end(), offer.domain());
        Err(Error::Network(format!(
            "every port from {first} to {last} is taken on {interface}; give a range with a port for \
             each rank of the host, and for each of Open MPI's tcp BTL if that is loaded"
        )))
    }

    fn parts(offer: &Offer) -> fabric::Result<(AddressVector, Opened)> {
        let domain = Domain::open(offer)?;
        let table = AddressVector::open(&domain)?;
        open_endpoint(&domain, &table, slot_counts(offer).1).map(|opened| (table, opened))
    }

    fn open(
        offer: &Offer,
        (table, (queue, endpoint, listener)): (AddressVector, Opened),
    ) -> Result<Self> {
        let limits = offer.limits();
        let (receives, slots) = slot_counts(offer);
        let name = endpoint.name()?;
        let mut rail = Self {
            _heap_entry: (limits.connections == Connections::Rdma)
                .then(heap::Entry::endpoint)
                .flatten(),
            socket: socket_of(&endpoint, &name),
            sockets: HashMap::new(),
            listener,
            gate: Gate::default(),
            name,
            endpoint,
            interface: offer.domain().into(),
            carries_frames: false,
            is_used: false,
            queue,
            table,
            addresses: HashMap::new(),
            work: vec![None; slots],
            unposted: Vec::new(),
            slots: Slots::new(slots),
        };
        // One more than the receives, so that there is always a slot to send with.
        for _ in 0..=receives {
            rail.unposted.extend(rail.slots.take(&rail.endpoint)?);
        }
        rail.slots.give_back(rail.unposted.pop().expect("a slot was just taken"));
        rail.post_receives()?;
        Ok(rail)
    }

    pub(super) fn address_of(&mut self, endpoint: &[u8]) -> Result<fabric::Peer> {
        if let Some(&address) = self.addresses.get(endpoint) {
            return Ok(address);
        }
        let address = self.table.insert(endpoint)?;
        self.addresses.insert(endpoint.to_vec(), address);
        self.sockets.extend(socket_of(&self.endpoint, endpoint).map(|socket| (address, socket)));
        Ok(address)
    }

    pub(super) fn socket(&self) -> Option<SocketAddr> {
        self.socket.as_ref().map(tcp::Address::get)
    }

    pub(super) fn socket_of(&self, peer: fabric::Peer) -> Option<SocketAddr> {
        self.sockets.get(&peer).map(tcp::Address::get)
    }

    pub(super) fn ip_of(&self, peer: fabric::Peer) -> Option<IpAddr> {
        self.socket_of(peer).map(|socket| socket.ip())
    }

    /// Puts a new endpoint in this one's place, and returns the operations that this one held. None
    /// if that cannot be done.
    pub(super) fn reopen(&mut self) -> Option<Vec<Completion>> {
        let limits = self.endpoint.limits();
        (limits.connections == Connections::None && !limits.binds_regions && self.gate.is_open())
            .then_some(())?;
        let endpoint = Endpoint::open(self.endpoint.domain(), &self.table, &self.queue).ok()?;
        (self.name, self.endpoint) = (endpoint.name().ok()?, endpoint);
        // Later they would be taken for those of the slots' next operations.
        while !matches!(self.queue.read(), Ok(Polled::Completed([])) | Err(_)) {}
        let held = self.work.iter_mut().enumerate();
        let end = |slot, work| Completion { slot, work, result: Err(Code::CANCELED) };
        Some(held.filter_map(|(slot, work)| Some(end(slot, work.take()?))).collect())
    }

    /// Empties what would otherwise grow.
    pub(super) fn drain_events(&self) {
        self.listener.iter().for_each(Listener::drain);
        while let Some(code) = self.gate.is_open().then(|| self.endpoint.take_error()).flatten() {
            tracing::info!("the provider reports an error on {}: {code}", self.interface);
        }
    }

    /// A slot for a link that has `held` others for the same purpose; or none until an operation has
    /// ended. A rail that cannot register more makes do with fewer.
    pub(super) fn take_slot(&mut self, held: usize) -> Option<SlotIndex> {
        let has_room = held == 0 || self.slots.in_use() < RECEIVES + SHARED_OPERATIONS;
        (has_room && self.gate.is_open()).then_some(())?;
        self.slots.take(&self.endpoint).inspect_err(|error| tracing::info!("{error}")).ok()?
    }

    /// Hands a slot to the provider through `post`. Unless that gives true, the slot is free again.
    pub(super) fn post(
        &mut self,
        slot: SlotIndex,
        work: Work,
        post: impl FnOnce(&Endpoint, Pin<&Context>) -> fabric::Result<Posted>,
    ) -> Result<bool> {
        let posted = post(&self.endpoint, self.slots.context(slot));
        match posted {
            Ok(Posted::Accepted) => self.work[slot] = Some(work),
            _ => self.slots.give_back(slot),
        }
        Ok(posted? == Posted::Accepted)
    }

    /// Sends the start of a slot's frame, and frees the slot. False if the provider has no room.
    ///
    /// # Safety
    /// `len` bytes must have been written, and `to` must be this rail's.
    pub(super) unsafe fn inject(
        &mut self,
        slot: SlotIndex,
        len: usize,
        to: fabric::Peer,
    ) -> Result<bool> {
        self.slots.give_back(slot);
        // SAFETY: the caller's promise.
        let posted = unsafe { self.endpoint.inject(to, &*self.bytes(slot, len)) };
        Ok(posted? == Posted::Accepted)
    }

    /// Sends a few bytes whose loss does no harm. False if the provider does not take them.
    pub(super) fn send_out_of_band(
        &mut self,
        to: fabric::Peer,
        bytes: &[u8],
        path: Option<(LinkId, usize)>,
    ) -> bool {
        // Replies to unknown senders get no slot beyond the shared ones.
        let Some(slot) = self.take_slot(path.is_none().into()) else { return false };
        let (buffer, frame) = (self.slots.buffer(slot, bytes.len()), self.slots.frame(slot));
        // SAFETY: the bytes fit the slot, which is the provider's until its end is read. Every
        // address that a port has for a rail is from that rail's table.
        let posted = self.post(slot, Work::OutOfBand(path), |endpoint, context| unsafe {
            sys::copy(bytes.as_ptr(), frame.cast(), bytes.len());
            endpoint.send(to, buffer, context)
        });
        posted.unwrap_or(false)
    }

    pub(super) fn bytes(&self, slot: SlotIndex, len: usize) -> *const [u8] {
        slice_from_raw_parts(self.slots.frame(slot).cast(), len.min(MAX_FRAME))
    }

    /// Takes back the slot of a receive that has ended.
    pub(super) fn receive_again(&mut self, slot: SlotIndex) {
        self.unposted.push(slot);
    }

    fn post_receives(&mut self) -> Result<()> {
        while let Some(&slot) = self.unposted.last() {
            let (buffer, context) = (self.slots.buffer(slot, MAX_FRAME), self.slots.context(slot));
            // SAFETY: the slot is the provider's until its end is read, and outlasts the endpoint.
            if unsafe { self.endpoint.receive(buffer, context) }? == Posted::Again {
                break;
            }
            self.work[slot] = Some(Work::Receive);
            self.unposted.pop();
        }
        Ok(())
    }

    /// Lets the provider work, and adds a batch to `completions`.
    pub(super) fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<()> {
        if !self.gate.is_open() {
            return Ok(());
        }
        // Here, and not as each ends, so that a message does not wait for this.
        self.post_receives()?;
        let mut end = |slot: SlotIndex, result| {
            completions.extend(self.work[slot].take().map(|work| Completion {
                slot,
                work,
                result,
            }));
        };
        match self.queue.read()? {
            Polled::Completed(batch) => {
                for completion in batch.iter().filter(|completion| !completion.context().is_null())
                {
                    // SAFETY: every operation is posted with one of the slots.
                    let slot = unsafe { Slots::index_of(completion.context()) };
                    end(slot, Ok(completion.received().unwrap_or(0)));
                }
            }
            Polled::Failed(failure) => {
                match failure.context.and_then(|context| self.slots.find(context.as_ptr())) {
                    Some(slot) => end(slot, Err(failure.code)),
                    // Its link will show the loss, by the gap or by a keepalive.
                    None => {
                        tracing::info!("a frame on {} failed: {}", self.interface, failure.code)
                    }
                }
            }
        }
        Ok(())
    }

    pub(super) fn wait_fd(&self) -> Option<BorrowedFd<'_>> {
        self.queue.wait_fd()
    }

    /// Whether there is nothing to poll for until [`wait_fd`](Self::wait_fd) is readable.
    pub(super) fn may_sleep(&mut self) -> bool {
        !self.gate.is_open()
            || self.post_receives().is_ok()
                && (self.wait_fd().is_none() || self.queue.try_wait().unwrap_or(true))
    }
}

/// Its receives, and all its operations.
fn slot_counts(offer: &Offer) -> (usize, usize) {
    let receives = RECEIVES.min(offer.limits().receive_depth);
    (receives, receives + MOST_OPERATIONS.min(offer.limits().transmit_depth))
}

type Opened = (CompletionQueue, Endpoint, Option<Listener>);

fn socket_of(endpoint: &Endpoint, name: &[u8]) -> Option<tcp::Address> {
    (endpoint.limits().connections != Connections::None).then(|| tcp::Address::of(name))?
}

/// An RDMA endpoint gets a port whose number is free for TCP too, if a few tries find one.
fn open_endpoint(domain: &Domain, table: &AddressVector, depth: usize) -> fabric::Result<Opened> {
    let mut tries = 0..8;
    loop {
        // rxm leaves a closed endpoint among what its queue waits on, so each try has its own.
        let queue = CompletionQueue::open(domain, depth, Waiting::Sleep)?;
        let endpoint = Endpoint::open(domain, table, &queue)?;
        if endpoint.limits().connections != Connections::Rdma {
            return Ok((queue, endpoint, None));
        }
        let socket = tcp::Address::of(&endpoint.name()?);
        let listener = socket.and_then(|socket| Listener::bind(socket.get()).ok());
        if listener.is_some() || tries.next().is_none() {
            return Ok((queue, endpoint, listener));
        }
    }
}
