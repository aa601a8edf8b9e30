//! Hands the engine's events to the connections that they are for.

use bytelane::Peer;
use bytelane::raw::{Device, Engine, Event};
use zerocopy::FromBytes;

use super::control::{UNAWAITED, blame};
use super::memory::MemoryId;
use super::receiving::Receivers;
use super::sending::Senders;
use super::wire::{Delivery, Head, Hello, Offer, ReceiverClosed, SenderClosed};
use crate::error::{Error, Result};

/// So that a busy peer cannot keep a call from returning.
const MOST_EVENTS: usize = 256;

pub(super) struct Dispatcher {
    pub(super) device: Device,
    pub(super) senders: Senders,
    pub(super) receivers: Receivers,
}

impl Dispatcher {
    /// Sends of up to `longest_copy` bytes travel within their announcements.
    pub(super) fn new(engine: &Engine, longest_copy: usize) -> Result<Self> {
        let (senders, receivers) = (Senders::new(longest_copy), Receivers::default());
        let mut device = engine.device(0)?;
        // Each connection limits its own requests, and with them its operations.
        device.take_over_limit();
        Ok(Self { device, senders, receivers })
    }

    pub(super) fn poll(&mut self) {
        for _ in 0..MOST_EVENTS {
            match self.device.poll() {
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
                unsafe { self.device.release(message) };
            }
            Event::Completion(ended) if ended.context != UNAWAITED => {
                self.senders.advance(&mut self.device, ended.context, ended.result.map(drop));
            }
            Event::PeerGone(peer, why) => self.lose(peer, why),
            Event::Fault(what) => tracing::warn!("{what}"),
            _ => {}
        }
    }

    /// Fails every connection with `peer`, whose requests would otherwise wait for ever.
    fn lose(&mut self, peer: Peer, why: bytelane::Error) {
        let why = blame(&mut self.device, peer, why);
        self.senders.lose(peer, &why);
        self.receivers.lose(peer, &why);
    }

    /// None if the message makes no sense.
    fn read(&mut self, peer: Peer, tag: u16, bytes: &[u8]) -> Option<()> {
        let Self { device, senders, receivers } = self;
        let mut closed =
            || blame(device, peer, Error::Remote("it has closed the connection".into()));
        match tag {
            Hello::TAG => {
                receivers.hear_hello(device, peer, Hello::read_from_bytes(bytes).ok()?)?
            }
            Offer::TAG => senders.take_offer(device, Offer::read_from_bytes(bytes).ok()?)?,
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
        self.senders.withdraw(&mut self.device, memory);
        self.receivers.withdraw(&mut self.device, memory)
    }
}

pub(super) fn abandoned() -> Error {
    Error::Misuse("memory was deregistered, or its connection closed, under a request".into())
}
