//! The sending ends of a port's connections.

use std::collections::{HashMap, VecDeque};

use bytelane::Peer;
use bytelane::raw::{Device, Posted};
use bytelane::transport::Operation;
use zerocopy::IntoBytes;

use super::control::{blame, tell};
use super::dispatcher::abandoned;
use super::memory::{Buffer, MemoryId};
use super::requests::{MAX_GROUP, MAX_SENDS, Requests, Sizes, Slot, fit};
use super::wire::{Delivery, Head, Hello, Offer, SenderClosed};
use crate::error::{Error, Result};

/// Never reused, so that a late message finds nothing.
pub(super) type SenderId = u64;

pub(super) struct Senders {
    all: HashMap<SenderId, Sender>,
    next_id: SenderId,
    longest_copy: usize,
}

struct Sender {
    id: SenderId,
    peer: Peer,
    longest_copy: usize,
    requests: Requests<Send>,
    /// The sends that have no offer yet, oldest first, with their tags.
    unmatched: VecDeque<(Slot, i32)>,
    /// The offers that have no send yet, oldest first.
    offers: VecDeque<Offer>,
    /// How many buffers of the oldest unfinished receive have been matched.
    matched_parts: u8,
}

struct Send {
    buffer: Buffer,
    stage: Stage,
}

/// In all but the first, the engine has an operation for the send.
#[derive(Clone, Copy)]
enum Stage {
    Unmatched,
    Putting(Offer),
    Announcing(Offer),
}

impl Senders {
    pub(super) fn new(longest_copy: usize) -> Self {
        Self { all: HashMap::new(), next_id: 0, longest_copy }
    }

    /// None until the peer's engine has answered, which needs no call from its program.
    pub(super) fn open(
        &mut self,
        device: &mut Device,
        peer: Peer,
        listener: u64,
    ) -> Result<Option<SenderId>> {
        let id = self.next_id;
        let hello = Hello { connection: id.into(), listener: listener.into() };
        match device.send(peer, Hello::TAG, hello.as_bytes(), &[]) {
            Err(bytelane::Error::Full) => return Ok(None),
            sent => sent.map_err(|error| blame(device, peer, error))?,
        }
        let (longest_copy, (requests, unmatched, offers)) = (self.longest_copy, Default::default());
        let sender =
            Sender { id, peer, longest_copy, requests, unmatched, offers, matched_parts: 0 };
        self.all.insert(id, sender);
        self.next_id += 1;
        Ok(Some(id))
    }

    fn get(&mut self, id: SenderId) -> &mut Sender {
        self.all.get_mut(&id).expect("a sender outlasts its handle and its operations")
    }

    pub(super) fn post(
        &mut self,
        device: &mut Device,
        id: SenderId,
        (buffer, tag): (Buffer, i32),
    ) -> Option<Slot> {
        let sender = self.get(id);
        let slot = sender.requests.add(Send { buffer, stage: Stage::Unmatched }, MAX_SENDS)?;
        if sender.requests.open(slot).is_some() {
            sender.unmatched.push_back((slot, tag));
            sender.start_matches(device);
        }
        Some(slot)
    }

    pub(super) fn collect(&mut self, id: SenderId, slot: Slot) -> Result<Option<Sizes>> {
        self.get(id).requests.collect(slot)
    }

    /// None if it makes no sense.
    pub(super) fn take_offer(&mut self, device: &mut Device, offer: Offer) -> Option<()> {
        (1..=MAX_GROUP).contains(&usize::from(offer.parts)).then_some(())?;
        if let Some(sender) = self.all.get_mut(&offer.buffer.connection.get()) {
            sender.offers.push_back(offer);
            sender.start_matches(device);
        }
        Some(())
    }

    /// Takes the end of the operation that was posted with `context`.
    pub(super) fn advance(&mut self, device: &mut Device, context: u64, end: bytelane::Result<()>) {
        self.get(context >> Slot::BITS).advance(device, context as Slot, end);
    }

    pub(super) fn fail(&mut self, id: SenderId, why: &Error) {
        self.all.get_mut(&id).map(|sender| sender.fail(why));
    }

    pub(super) fn lose(&mut self, peer: Peer, why: &Error) {
        self.all.values_mut().filter(|it| it.peer == peer).for_each(|it| _ = it.fail(why));
    }

    pub(super) fn withdraw(&mut self, device: &mut Device, memory: MemoryId) {
        let is_waiting = |send: &Send| send.is_unmatched() && send.buffer.memory == memory;
        for sender in self.all.values_mut().filter(|sender| sender.has(is_waiting)) {
            sender.hang_up(device, &abandoned());
        }
    }

    pub(super) fn are_reading(&self, memory: MemoryId) -> bool {
        self.all.values().any(|sender| sender.has(|send| send.buffer.memory == memory))
    }

    /// The first step of closing.
    pub(super) fn hang_up(&mut self, device: &mut Device, id: SenderId) {
        self.get(id).hang_up(device, &abandoned());
    }

    pub(super) fn is_idle(&self, id: SenderId) -> bool {
        !self.all[&id].has(|_| true)
    }

    /// The last step of closing, once the sender is idle.
    pub(super) fn remove(&mut self, id: SenderId) {
        self.all.remove(&id);
    }
}

impl Send {
    fn is_unmatched(&self) -> bool {
        matches!(self.stage, Stage::Unmatched)
    }
}

impl Sender {
    fn has(&self, is_wanted: impl Fn(&Send) -> bool) -> bool {
        self.requests.all_open().any(|(_, send)| is_wanted(send))
    }

    fn fail(&mut self, why: &Error) -> bool {
        self.unmatched.clear();
        self.requests.fail(why, Send::is_unmatched)
    }

    fn hang_up(&mut self, device: &mut Device, why: &Error) {
        if self.fail(why) {
            tell(device, self.peer, &SenderClosed { connection: self.id.into() });
        }
    }

    fn start_matches(&mut self, device: &mut Device) {
        while let Some((slot, offer)) = self.next_match() {
            self.start(device, slot, offer);
        }
    }

    /// A tag only chooses among the buffers of the oldest unfinished receive.
    fn next_match(&mut self) -> Option<(Slot, Offer)> {
        // A peer that miscounts must not leave the receive with no parts.
        let parts = self.offers.front()?.parts.max(self.matched_parts + 1);
        let oldest = self.offers.iter().take((parts - self.matched_parts).into());
        let (send, offer) = oldest.enumerate().find_map(|(at, offer)| {
            Some((self.unmatched.iter().position(|&(_, tag)| tag == offer.tag.get())?, at))
        })?;
        self.matched_parts = (self.matched_parts + 1) % parts;
        Some((self.unmatched.remove(send)?.0, self.offers.remove(offer)?))
    }

    fn start(&mut self, device: &mut Device, slot: Slot, offer: Offer) {
        let buffer = self.send(slot).buffer;
        let can_be_copied = buffer.is_on_host && offer.is_on_host != 0;
        if buffer.len == 0 || buffer.len > offer.capacity.get() as usize {
            self.announce(device, slot, offer, Buffer::EMPTY);
        } else if can_be_copied && buffer.len <= self.longest_copy {
            self.announce(device, slot, offer, buffer);
        } else {
            let (from, local_key) = (buffer.bytes().cast_const(), buffer.start.key);
            let put = Operation::Put { from, local_key, to: offer.place() };
            // SAFETY: the memory is not released while its send is open, and the peer offered room.
            let posted = unsafe { device.post(self.peer, put, self.context(slot)) };
            self.enter(device, slot, Stage::Putting(offer), posted);
        }
    }

    fn announce(&mut self, device: &mut Device, slot: Slot, offer: Offer, body: Buffer) {
        let len = self.send(slot).buffer.len as u32;
        let head = Delivery { buffer: offer.buffer, len: len.into() };
        // SAFETY: the body is host memory, which is not released while its send is open.
        let posted = unsafe {
            let context = self.context(slot);
            device.post_send(self.peer, Delivery::TAG, head.as_bytes(), body.bytes(), context)
        };
        self.enter(device, slot, Stage::Announcing(offer), posted);
    }

    fn enter(
        &mut self,
        device: &mut Device,
        slot: Slot,
        stage: Stage,
        posted: bytelane::Result<Posted>,
    ) {
        self.send(slot).stage = stage;
        if !matches!(posted, Ok(Posted::Pending)) {
            self.advance(device, slot, posted.map(drop));
        }
    }

    fn advance(&mut self, device: &mut Device, slot: Slot, end: bytelane::Result<()>) {
        let &mut Send { buffer: Buffer { len, .. }, stage } = self.send(slot);
        match (end, stage) {
            (Err(error), _) => {
                let why = blame(device, self.peer, error);
                self.hang_up(device, &why);
                self.requests.end(slot, Err(why));
            }
            (Ok(()), Stage::Putting(offer)) => self.announce(device, slot, offer, Buffer::EMPTY),
            (Ok(()), Stage::Announcing(offer)) => {
                let size = fit(len, offer.capacity.get() as usize);
                self.requests.end(slot, [size].into_iter().collect());
            }
            (Ok(()), Stage::Unmatched) => unreachable!("it has no operation"),
        }
    }

    fn send(&mut self, slot: Slot) -> &mut Send {
        self.requests.open(slot).expect("a send stays open while the engine has it")
    }

    fn context(&self, slot: Slot) -> u64 {
        self.id << Slot::BITS | u64::from(slot)
    }
}
