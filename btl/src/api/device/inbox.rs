//! Messages that have arrived and that the program has yet to receive.

use std::collections::VecDeque;
use std::mem;
use std::time::{Duration, Instant};

use super::State;
use super::operations::{Id, Kind, Operation, Owner};
use super::wire::{Offer, Tag};
use crate::memory::BounceBuffers;
use crate::memory::Memory;
use crate::transport::{self, Outgoing, Remote};
use crate::{Buffer, Error, Peer, Result, raw};

/// How long an offer of GPU memory waits for its receive. Fetching it ahead takes it through the
/// host, which is many times slower than from GPU to GPU.
pub(super) const GPU_OFFER_GRACE: Duration = Duration::from_millis(20);

pub(super) struct Letter {
    /// Nobody's, for a fault.
    pub(super) peer: Option<Peer>,
    pub(super) tag: Tag,
    pub(super) body: Body,
}

pub(super) enum Body {
    /// Still in a transport's queue, where it takes up room.
    InPlace(raw::Message),
    Parcel(usize),
    /// Still with its sender.
    Offered(Offer),
    /// On its way into a buffer, or there.
    Fetched {
        id: Id,
        len: usize,
    },
    /// Not a message: the receive that reaches this fails.
    Bad(Error),
}

#[derive(Default)]
pub(super) struct Inbox {
    letters: VecDeque<Letter>,
    /// How many letters are of these kinds. They tend to be the newest.
    in_place: usize,
    offered: usize,
    pub(super) parcels: BounceBuffers,
    fetched_bytes: usize,
    /// When fetching ahead first stopped at an offer of GPU memory, if it stands there.
    pub(super) passed_over: Option<Instant>,
    /// The `set_aside` setting.
    pub(super) limit: usize,
    /// The peers whose next letter was being fetched at the last look, and by which operations.
    held_up: Vec<(Option<Peer>, Id)>,
    /// How many letters at the front are known to be theirs, so that each poll need not pass them.
    held_letters: usize,
}

impl Inbox {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.letters.is_empty()
    }

    pub(super) fn push(&mut self, peer: Option<Peer>, tag: Tag, body: Body) {
        self.in_place += usize::from(matches!(body, Body::InPlace(_)));
        self.offered += usize::from(matches!(body, Body::Offered(_)));
        self.letters.push_back(Letter { peer, tag, body });
    }

    pub(super) fn body(&self, position: usize) -> &Body {
        &self.letters[position].body
    }

    /// `position` is the one that [`State::next_letter`] has just given.
    pub(super) fn remove(&mut self, position: usize) -> Letter {
        let letter = self.letters.remove(position).expect("a position in the inbox");
        match letter.body {
            Body::InPlace(_) => self.in_place -= 1,
            Body::Offered(_) => (self.offered, self.passed_over) = (self.offered - 1, None),
            Body::Fetched { len, .. } => self.fetched_bytes -= len,
            Body::Parcel(_) | Body::Bad(_) => {}
        }
        letter
    }

    /// One message always fits, so that a device can send itself any.
    fn has_room(&self) -> bool {
        self.parcels.weight() + self.fetched_bytes <= self.limit
    }
}

impl State {
    /// The position of the first letter that is neither being fetched nor behind one that is.
    pub(super) fn next_letter(&mut self) -> Option<usize> {
        let inbox = &mut self.inbox;
        if !inbox.held_up.iter().all(|&(_, id)| self.operations.is_running(id)) {
            inbox.held_up.clear();
            inbox.held_letters = 0;
        }
        while let Some(letter) = inbox.letters.get(inbox.held_letters) {
            match letter.body {
                _ if inbox.held_up.iter().any(|&(peer, _)| peer == letter.peer) => {}
                Body::Fetched { id, .. } if self.operations.is_running(id) => {
                    inbox.held_up.push((letter.peer, id));
                }
                _ => return Some(inbox.held_letters),
            }
            inbox.held_letters += 1;
        }
        None
    }

    /// Copies letters out of the transports' queues, so that their senders can go on. The answers
    /// to a running put or get may be stuck behind them, so the limit gives way to those.
    pub(super) fn empty_the_queues(&mut self) {
        let inbox = &mut self.inbox;
        if inbox.in_place == 0 || !(inbox.has_room() || self.operations.running_rma > 0) {
            return;
        }
        let bodies = inbox.letters.iter_mut().rev().map(|letter| &mut letter.body);
        for body in bodies
            .filter(|body| matches!(body, Body::InPlace(_)))
            .take(mem::take(&mut inbox.in_place))
        {
            let Body::InPlace(message) = mem::replace(body, Body::Parcel(0)) else { continue };
            // SAFETY: the message is this device's, and is released only once it has been copied.
            unsafe {
                *body = Body::Parcel(
                    Outgoing::from_raw(message.label, &[], message.bytes)
                        .store_in(&mut inbox.parcels),
                );
                self.raw.release(message);
            }
        }
    }

    /// Fetches offers into buffers, oldest first, so that their senders can go on.
    pub(super) fn fetch_ahead(&mut self) {
        while self.inbox.offered > 0 && self.inbox.has_room() {
            let letters = self.inbox.letters.iter().enumerate().rev();
            let mut offers = letters.filter(|(_, letter)| matches!(letter.body, Body::Offered(_)));
            let (oldest, letter) = offers.nth(self.inbox.offered - 1).expect("offers are counted");
            if matches!(letter.body, Body::Offered(offer) if Remote::from_wire(offer.start).key.is_gpu())
                && self.inbox.passed_over.get_or_insert_with(Instant::now).elapsed()
                    < GPU_OFFER_GRACE
            {
                return;
            }
            // Without memory it stays on offer, and the receive that reaches it says so.
            if self.fetch(oldest).is_err() {
                return;
            }
        }
    }

    /// Starts fetching the offer at `position` into a buffer.
    pub(super) fn fetch(&mut self, position: usize) -> Result<()> {
        let Letter { peer: Some(peer), body: Body::Offered(offer), .. } =
            self.inbox.letters[position]
        else {
            unreachable!("only offers are fetched");
        };
        let buffer = self.pool.take(offer.len())?;
        let to = Memory { bytes: buffer.memory(), key: buffer.start_in(&self.roster.arena).key };
        // SAFETY: the operation holds the buffer.
        let id = unsafe { self.accept_offer(peer, offer, to, Some(buffer)) };
        self.inbox.letters[position].body = Body::Fetched { id, len: offer.len() };
        self.inbox.offered -= 1;
        self.inbox.passed_over.take_if(|_| self.inbox.offered == 0);
        self.inbox.fetched_bytes += offer.len();
        Ok(())
    }

    /// # Safety
    /// `to` must be as long as the offer, and stay valid and unused until the operation ends.
    pub(super) unsafe fn accept_offer(
        &mut self,
        peer: Peer,
        offer: Offer,
        Memory { bytes: to, key: local_key }: Memory,
        buffer: Option<Buffer>,
    ) -> Id {
        let from = Remote::from_wire(offer.start);
        let id = self.operations.begin(Operation {
            owner: Owner::Device,
            kind: Kind::Fetch(offer.id),
            peer,
            buffer,
        });
        // SAFETY: the caller vouches for `to`, and the sender keeps `from` until the receipt.
        match unsafe { self.raw.post(peer, transport::Operation::Get { from, to, local_key }, id) }
        {
            Ok(raw::Posted::Pending) => {}
            ended => self.end(id, ended.map(|_| 0)),
        }
        self.active = true;
        id
    }
}
