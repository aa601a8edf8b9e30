//! Sorts the engine's events into the inbox, the operations and the collectives.

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, IntoBytes};

use super::State;
use super::inbox::Body;
use super::operations::{Id, Kind, Operation, UNTRACKED};
use super::wire::{self, Offer, Tag};
use crate::raw::{self, Completion, Event, Glance, Posted};
use crate::{Error, Peer, Result};

/// Events that one call handles, so that it returns soon.
pub(super) const BATCH: usize = 64;

impl State {
    /// What a device does while it waits for anything but a message.
    pub(super) fn tend(&mut self) {
        self.tend_without_fetching();
        self.fetch_ahead();
    }

    /// For waits that no peer's program can prolong, and that offers can therefore sit out.
    pub(super) fn tend_without_fetching(&mut self) {
        self.retire_lent();
        _ = (0..BATCH).all(|_| self.handle_event());
        self.empty_the_queues();
    }

    /// False if there was none.
    pub(super) fn handle_event(&mut self) -> bool {
        let event = match self.raw.glance() {
            Glance::Nothing => None,
            Glance::Message(message) => Some(Event::Message(message)),
            Glance::Poll => self.raw.poll(),
        };
        match event {
            None => return false,
            Some(Event::Message(message)) => self.sort(message),
            Some(Event::Completion(Completion { context: UNTRACKED, .. })) => {
                self.operations.has_news = true
            }
            Some(Event::Completion(Completion { context, result })) => self.end(context, result),
            Some(Event::PeerGone(peer, error)) => self.mourn(peer, error),
            Some(Event::Fault(error)) => self.inbox.push(None, Tag::default(), Body::Bad(error)),
        }
        self.active = true;
        true
    }

    pub(super) fn sort(&mut self, message: raw::Message) {
        let (peer, tag) = (message.peer, Tag::new(message.tag()));
        if message.label.channel == wire::WHOLE {
            return self.inbox.push(Some(peer), tag, Body::InPlace(message));
        }
        // SAFETY: the message has not been released.
        let bytes = unsafe { &*message.bytes };
        let understood = match message.label.channel {
            wire::OFFER => Offer::read_from_bytes(bytes)
                .ok()
                .filter(|offer| offer.len.get() < wire::LONGEST_OFFER)
                .map(|offer| self.inbox.push(Some(peer), tag, Body::Offered(offer))),
            wire::RECEIPT => self.take_receipt(peer, bytes),
            wire::COLLECTIVE => self.collectives.take(tag, bytes, self.roster.size),
            _ => None,
        };
        // SAFETY: it came from this device, and `bytes` is done with.
        unsafe { self.raw.release(message) };
        if understood.is_none() {
            let error = Error::Malformed(format!("message from {}", self.raw.peer_name(peer)));
            self.inbox.push(None, tag, Body::Bad(error));
        }
    }

    fn take_receipt(&mut self, peer: Peer, bytes: &[u8]) -> Option<()> {
        let id = U64::read_from_bytes(bytes).ok()?.get();
        let offer = self.operations.get(id)?;
        let awaited =
            offer.kind == Kind::Offer && offer.peer == peer && self.operations.is_running(id);
        awaited.then(|| self.end(id, Ok(0)))
    }

    fn mourn(&mut self, peer: Peer, error: Error) {
        for id in self
            .operations
            .running_where(|operation| operation.kind == Kind::Offer && operation.peer == peer)
        {
            self.end(id, Err(error.clone()));
        }
        self.directory.fates.insert(peer, error.clone());
        self.inbox.push(Some(peer), Tag::default(), Body::Bad(error));
    }

    /// Enters what was just posted under [`next_id`](super::Operations::next_id) in the table.
    pub(super) fn track(&mut self, posted: Posted, operation: Operation) -> Id {
        let id = self.operations.begin(operation);
        if let Posted::Done(value) = posted {
            self.end(id, Ok(value));
        }
        id
    }

    pub(super) fn end(&mut self, id: Id, result: Result<u64>) {
        if let Some(&Operation { kind: Kind::Fetch(offer), peer, .. }) = self.operations.get(id) {
            // A sender that has gone needs no receipt.
            _ = self.post_note(peer, Tag::default().on(wire::RECEIPT), offer.as_bytes());
        }
        self.operations.end(id, result);
    }
}
