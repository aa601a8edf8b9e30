//! The safe API's short messages to and from local peers, one at a time or in bursts.
//!
//! In a stream, checking the peer, the credit and the ring costs more than moving the message. So once
//! a device has only sent to one peer, or only received, for a while, it checks for many messages at
//! once and does the counting afterwards. Each message is still visible as soon as it is sent.
//!
//! The engine's tables are out of date during a burst. Every other way into a device ends it first.

use std::mem;

use super::event::Glance;
use super::state::State;
use crate::messaging::{Channel, Tally};
use crate::transport::shm::{INLINE, ReceiveBurst, SendBurst};
use crate::transport::{Outgoing, Transport};
use crate::{DeviceName, Peer};

/// After this many messages in a row, more are taken to be on their way.
const STREAM: u32 = 16;

/// A rank, and the index of one of its devices.
type Destination = (u32, u16);

#[derive(Default)]
enum Open {
    #[default]
    None,
    Sending(SendBurst, Peer),
    Receiving(ReceiveBurst, Peer),
}

#[derive(Default)]
pub(super) struct Bursts {
    open: Open,
    /// Where the last message went, and how many have gone there since any was received.
    destination: Destination,
    sent: u32,
    /// How many have been received since any was sent.
    received: u32,
    /// How many more to receive singly, after a look that found too few for a burst.
    backoff: u32,
    /// The slot of the last message that was received here, until it is released.
    unreleased: Option<u64>,
}

impl State {
    /// False if the message must take [`send_short`](Self::send_short).
    #[inline(always)]
    pub(crate) fn send_in_burst(&mut self, to: Destination, tag: u16, bytes: &[u8]) -> bool {
        let Bursts { open: Open::Sending(burst, _), destination, .. } = &mut self.bursts else {
            return false;
        };
        let sent = *destination == to && burst.send(tag, bytes);
        if sent && burst.is_peer_asleep() {
            self.end_burst();
        }
        sent
    }

    /// The tag and bytes of another message from the last one's sender. That releases the last.
    #[inline(always)]
    pub(crate) fn receive_in_burst(&mut self) -> Option<(u16, *const [u8])> {
        let Open::Receiving(burst, _) = &mut self.bursts.open else { return None };
        burst.receive()
    }

    #[inline(always)]
    pub(super) fn end_any_burst(&mut self) {
        if !matches!(self.bursts.open, Open::None) {
            self.end_burst();
        }
    }

    #[cold]
    fn end_burst(&mut self) {
        let shm = &mut self.messenger.transports.shm;
        let tally = |(count, bytes): (u32, u64)| Tally { count: count.into(), bytes };
        match mem::take(&mut self.bursts.open) {
            Open::None => {}
            Open::Sending(burst, peer) => {
                let sent = tally(shm.end_sending(peer, burst));
                let entry = &mut self.messenger.peers[peer];
                entry.traffic.sent = entry.traffic.sent.plus(sent);
                entry.allowance.spend_all(sent);
            }
            Open::Receiving(burst, peer) => {
                let (received, slot) = shm.end_receiving(burst);
                self.bursts.unreleased = Some(slot);
                self.messenger.transports.make_due();
                let (entry, received) = (&mut self.messenger.peers[peer], tally(received));
                entry.traffic.received = entry.traffic.received.plus(received);
                if entry.grants.earn_all(received) {
                    self.grant(peer);
                }
            }
        }
    }

    /// Sends a plain message to a known peer in the usual case. False says nothing about the others.
    /// A burst may be open afterwards.
    #[inline(always)]
    pub(crate) fn send_short(&mut self, to: Destination, tag: u16, bytes: &[u8]) -> bool {
        let (bursts, messenger) = (&mut self.bursts, &mut self.messenger);
        bursts.received = 0;
        let Some(peer) = messenger.peers.of_rank(to.0, to.1) else { return false };
        let sent =
            messenger.send_quickly(peer, &Outgoing::new(Channel::Plain.label(tag), &[], bytes));
        if sent && bytes.len() <= INLINE {
            let is_same = mem::replace(&mut bursts.destination, to) == to;
            bursts.sent = if is_same { bursts.sent.saturating_add(1) } else { 0 };
            if bursts.sent >= STREAM {
                self.begin_sending(peer);
            }
        }
        sent
    }

    #[inline(never)]
    fn begin_sending(&mut self, peer: Peer) {
        let most = self.messenger.peers[peer].allowance.count(INLINE);
        // SAFETY: every other way into the device ends the burst, and it is dropped with the device.
        let burst = unsafe { self.messenger.transports.shm.begin_sending(peer, most) };
        self.bursts.open = burst.map_or(Open::None, |burst| Open::Sending(burst, peer));
    }

    /// A [`glance`](Self::glance) whose message stays until [`release_short`](Self::release_short),
    /// which must come before the next. A burst may be open afterwards.
    #[inline(always)]
    pub(crate) fn receive_short(&mut self) -> Glance<(DeviceName, u16, *const [u8])> {
        let (message, sender) = match self.glance() {
            Glance::Message(found) => found,
            Glance::Nothing => return Glance::Nothing,
            Glance::Poll => return Glance::Poll,
        };
        let (peer, tag, bytes) = (message.peer, message.tag, message.bytes);
        let slot = *self.bursts.unreleased.insert(message.into_glanced_slot());
        (self.bursts.sent, self.bursts.received) = (0, self.bursts.received.saturating_add(1));
        if self.is_receiving_a_stream() && bytes.len() <= INLINE {
            self.begin_receiving(peer, slot);
        }
        Glance::Message((sender, tag, bytes))
    }

    #[inline]
    fn begin_receiving(&mut self, peer: Peer, slot: u64) {
        if self.bursts.backoff > 0 {
            self.bursts.backoff -= 1;
            return;
        }
        // SAFETY: as in `begin_sending`.
        let burst = unsafe { self.messenger.transports.shm.begin_receiving(peer, slot) };
        match burst {
            Some(burst) => self.bursts.open = Open::Receiving(burst, peer),
            None => self.bursts.backoff = STREAM,
        }
    }

    #[inline(always)]
    pub(crate) fn release_short(&mut self) {
        if let Some(slot) = self.bursts.unreleased.take() {
            self.messenger.transports.shm.release(slot);
        }
    }

    #[inline(always)]
    pub(crate) fn is_receiving_a_stream(&self) -> bool {
        self.bursts.received >= STREAM
    }
}
