//! A port's listeners, and the receiving ends of its connections.

use std::collections::{HashMap, HashSet, VecDeque};

use bytelane::Peer;
use bytelane::raw::Device;

use super::control::tell;
use super::dispatcher::abandoned;
use super::memory::{Buffer, MemoryId};
use super::requests::{MAX_GROUP, MAX_RECEIVES, Requests, Sizes, Slot, fit};
use super::sending::SenderId;
use super::wire::{BufferName, Delivery, Hello, MAX_MESSAGE, Offer, ReceiverClosed};
use crate::error::{Error, Result};

pub(super) type ReceiverId = (Peer, SenderId);

#[derive(Default)]
pub(super) struct Receivers {
    all: HashMap<ReceiverId, Requests<Receive>>,
    /// The connections that each listener has yet to accept.
    listeners: HashMap<u64, VecDeque<ReceiverId>>,
    next_listener: u64,
    /// The memory of receives that failed after their buffers were offered.
    still_offered: HashSet<MemoryId>,
}

struct Receive {
    /// Those beyond `count` are empty.
    buffers: [Buffer; MAX_GROUP],
    delivered: [Option<usize>; MAX_GROUP],
    count: usize,
}

impl Receivers {
    pub(super) fn listen(&mut self) -> u64 {
        self.next_listener += 1;
        self.listeners.insert(self.next_listener, VecDeque::new());
        self.next_listener
    }

    /// None if the connection is open already.
    pub(super) fn hear_hello(
        &mut self,
        device: &mut Device,
        peer: Peer,
        hello: Hello,
    ) -> Option<()> {
        let id = Some((peer, hello.connection.get())).filter(|id| !self.all.contains_key(id))?;
        self.all.insert(id, Requests::default());
        match self.listeners.get_mut(&hello.listener.get()) {
            Some(callers) => callers.push_back(id),
            None => self.close(device, id),
        }
        Some(())
    }

    pub(super) fn accept(&mut self, listener: u64) -> Option<ReceiverId> {
        self.listeners.get_mut(&listener)?.pop_front()
    }

    pub(super) fn stop_listening(&mut self, device: &mut Device, listener: u64) {
        self.listeners
            .remove(&listener)
            .into_iter()
            .flatten()
            .for_each(|id| self.close(device, id));
    }

    fn get(&mut self, id: ReceiverId) -> &mut Requests<Receive> {
        self.all.get_mut(&id).expect("a receiver outlasts its handle")
    }

    /// Takes 1 to [`MAX_GROUP`] buffers, each with its tag.
    pub(super) fn post(
        &mut self,
        device: &mut Device,
        id @ (peer, connection): ReceiverId,
        parts: &[(Buffer, i32)],
    ) -> Option<Slot> {
        let buffers = std::array::from_fn(|at| parts.get(at).map_or(Buffer::EMPTY, |part| part.0));
        let receive = Receive { buffers, delivered: [None; MAX_GROUP], count: parts.len() };
        let requests = self.get(id);
        let slot = requests.add(receive, MAX_RECEIVES)?;
        if requests.open(slot).is_some() {
            for (part, &(buffer, tag)) in (0..).zip(parts) {
                let offer = Offer {
                    buffer: BufferName { connection: connection.into(), receive: slot, part },
                    parts: parts.len() as u8,
                    is_on_host: buffer.is_on_host.into(),
                    tag: tag.into(),
                    capacity: (buffer.len.min(MAX_MESSAGE) as u32).into(),
                    key: buffer.start.key.to_bits().into(),
                    address: buffer.start.address.into(),
                };
                tell(device, peer, &offer);
            }
        }
        Some(slot)
    }

    pub(super) fn collect(&mut self, id: ReceiverId, slot: Slot) -> Result<Option<Sizes>> {
        self.get(id).collect(slot)
    }

    /// None if it makes no sense.
    pub(super) fn take_delivery(&mut self, peer: Peer, head: Delivery, body: &[u8]) -> Option<()> {
        let BufferName { connection, receive: slot, part } = head.buffer;
        // It may have crossed the news that this end has closed.
        let Some(requests) = self.all.get_mut(&(peer, connection.get())) else { return Some(()) };
        let Some(receive) = requests.open(slot) else { return Some(()) };
        receive.fill(part.into(), head.len.get() as usize, body)?;
        if let Some(result) = receive.result() {
            requests.end(slot, result);
        }
        Some(())
    }

    /// True the first time.
    pub(super) fn fail(&mut self, id: ReceiverId, why: &Error) -> bool {
        let Some(requests) = self.all.get_mut(&id) else { return false };
        self.still_offered.extend(offered(requests));
        requests.fail(why, |_| true)
    }

    pub(super) fn lose(&mut self, peer: Peer, why: &Error) {
        for id in Vec::from_iter(self.all.keys().copied().filter(|id| id.0 == peer)) {
            self.fail(id, why);
        }
    }

    /// True if some sender may still take up an offer of it.
    pub(super) fn withdraw(&mut self, device: &mut Device, memory: MemoryId) -> bool {
        let users =
            self.all.iter().filter(|(_, requests)| offered(requests).any(|it| it == memory));
        for id in Vec::from_iter(users.map(|(&id, _)| id)) {
            self.hang_up(device, id);
        }
        self.still_offered.remove(&memory)
    }

    pub(super) fn close(&mut self, device: &mut Device, id: ReceiverId) {
        self.hang_up(device, id);
        self.all.remove(&id);
    }

    fn hang_up(&mut self, device: &mut Device, id @ (peer, connection): ReceiverId) {
        if self.fail(id, &abandoned()) {
            tell(device, peer, &ReceiverClosed { connection: connection.into() });
        }
    }
}

/// The memory of the open receives' buffers.
fn offered(requests: &Requests<Receive>) -> impl Iterator<Item = MemoryId> {
    requests.all_open().flat_map(|(_, receive)| receive.buffers.map(|buffer| buffer.memory))
}

impl Receive {
    fn fill(&mut self, part: usize, len: usize, body: &[u8]) -> Option<()> {
        let buffer = self.buffers[..self.count].get(part)?;
        if !body.is_empty() {
            (buffer.is_on_host && body.len() == len && len <= buffer.len).then_some(())?;
            // SAFETY: it is host memory with that much room, lent to this receive while it is open.
            unsafe { buffer.bytes().cast::<u8>().copy_from(body.as_ptr(), body.len()) };
        }
        self.delivered[part] = Some(len);
        Some(())
    }

    /// None until every buffer has had its delivery.
    fn result(&self) -> Option<Result<Sizes>> {
        let lens = self.delivered[..self.count].iter().flatten();
        let sizes = lens.clone().zip(&self.buffers).map(|(&len, buffer)| fit(len, buffer.len));
        (lens.count() == self.count).then(|| sizes.collect())
    }
}
