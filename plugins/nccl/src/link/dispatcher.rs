//! Hands the engine's events to the connections that they are for.

use bytelane::Peer;
use bytelane::raw::{Engine, Event};
use zerocopy::FromBytes;

use super::memory::MemoryId;
use super::peers::{Peers, UNAWAITED};
use super::receiving::Receivers;
use super::sending::Senders;
use super::wire::{Delivery, HOST, Head, Hello, Offer, ReceiverClosed, SenderClosed};
use crate::error::{Error, Result};

/// So that a busy peer cannot keep a call from returning.
const MOST_EVENTS: usize = 256;

pub(super) struct Switchboard {
    pub(super) peers: Peers,
    pub(super) senders: Senders,
    pub(super) receivers: Receivers,
}

impl Switchboard {
    /// Sends of up to `longest_copy` bytes travel within their announcements.
    pub(super) fn new(engine: &Engine, longest_copy: usize) -> Result<Self> {
        let (senders, receivers) = (Senders::new(longest_copy), Receivers::default());
        Ok(Self { peers: Peers::new(engine)?, senders, receivers })
    }

    pub(super) fn poll(&mut self) {
        for _ in 0..MOST_EVENTS {
            match self.peers.device.poll() {
                Some(event) => self.handle(event),
                None => break,
            }
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Message(message) => {
                // SAFETY: the message has not been released.
                let bytes = unsafe { &*message.bytes() };
                if self.read(message.peer(), message.tag(), bytes).is_none() {
                    self.lose(message.peer(), bytelane::Error::Malformed("message".into()));
                }
                // SAFETY: it came from this device, and its bytes are not used again.
                unsafe { self.peers.device.release(message) };
            }
            Event::Completion(ended) if ended.context != UNAWAITED => {
                self.senders.advance(&mut self.peers, ended.context, ended.result.map(drop));
            }
            Event::PeerGone(peer, why) => self.lose(peer, why),
            Event::Fault(what) => tracing::warn!("{what}"),
            _ => {}
        }
    }

    /// Fails every connection with `peer`, whose requests would otherwise wait for ever.
    fn lose(&mut self, peer: Peer, why: bytelane::Error) {
        let why = self.peers.blame(peer, why);
        self.senders.lose(peer, &why);
        self.receivers.lose(peer, &why);
    }

    /// None if the message makes no sense.
    fn read(&mut self, peer: Peer, tag: u16, bytes: &[u8]) -> Option<()> {
        let Self { peers, senders, receivers } = self;
        let mut closed = || peers.blame(peer, Error::Remote("it has closed the connection".into()));
        match tag {
            HOST => peers.learn_host(peer, bytes),
            Hello::TAG => receivers.hear_hello(peers, peer, Hello::read_from_bytes(bytes).ok()?)?,
            Offer::TAG => senders.take_offer(peers, Offer::read_from_bytes(bytes).ok()?)?,
            Delivery::TAG => {
                let (delivery, body) = Delivery::read_from_prefix(bytes).ok()?;
                receivers.take_delivery(peer, delivery, body)?;
            }
            SenderClosed::TAG => {
                let id = SenderClosed::read_from_bytes(bytes).ok()?.connection.get();
                receivers.fail((peer, id), &closed());
            }
            ReceiverClosed::TAG => {
                let id = ReceiverClosed::read_from_bytes(bytes).ok()?.connection.get();
                senders.fail(id, &closed());
            }
            _ => return None,
        }
        Some(())
    }

    /// Breaks each connection on which a request is waiting to use `memory`. Later messages would
    /// go to the wrong buffers. True if some sender may still take up an offer of it.
    pub(super) fn withdraw(&mut self, memory: MemoryId) -> bool {
        self.senders.withdraw(&mut self.peers, memory);
        self.receivers.withdraw(&mut self.peers, memory)
    }
}

pub(super) fn abandoned() -> Error {
    Error::Misuse("memory was deregistered, or its connection closed, under a request".into())
}
