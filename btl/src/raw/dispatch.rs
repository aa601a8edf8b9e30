//! Gives each arrival to the protocol that it is for, and carries out what the matcher asks.

use std::ptr::slice_from_raw_parts;
use std::time::{Duration, Instant};

use super::event::{Message, Place};
use super::payloads::Payload;
use super::state::State;
use crate::base::envelope::{Envelope, Status};
use crate::matching::{Action, Arrivals, Delivery, Finish, Header, Item, MessageId, Recipient};
use crate::memory::Memory;
use crate::messaging::{Channel, Completion, Issued, Messenger, Owner, RequestId, Work};
use crate::transport::{Arrival, Locality, TransportId};
use crate::{Error, Peer, Result};

/// How long a message in GPU memory waits for its receive. Fetching it ahead takes it through the
/// host, which is many times slower than from GPU to GPU.
const GPU_GRACE: Duration = Duration::from_millis(20);

/// What [`State::take_arrival`] did with one.
pub(super) enum Taken {
    /// It is a plain message, and is still in its transport.
    InPlace(Message),
    Handled,
}

impl State {
    /// Takes the next arrival, if there is one. A plain message is set aside, unless it is wanted.
    pub(super) fn take_arrival(
        &mut self,
        is_wanted: impl FnOnce(&Arrivals, &Arrival) -> bool,
    ) -> Option<Taken> {
        let Messenger { transports, peers, .. } = &mut self.messenger;
        let (transport, arrival) = transports.receive(peers)?;
        Some(self.take(transport, arrival, is_wanted))
    }

    /// Likewise for one that has left its transport.
    pub(super) fn take(
        &mut self,
        transport: TransportId,
        arrival: Arrival,
        is_wanted: impl FnOnce(&Arrivals, &Arrival) -> bool,
    ) -> Taken {
        let Messenger { peers, activity, .. } = &mut self.messenger;
        let Arrival { peer, label, bytes, slot } = arrival;
        let channel = Channel::of(label);
        if channel.is_some_and(Channel::is_counted) {
            peers[peer].traffic.received.add(bytes.len());
            if label.is_plain() && is_wanted(&self.arrivals, &arrival) {
                self.earn(peer, bytes.len());
                let place = Place::Transport(transport, slot);
                return Taken::InPlace(self.message(peer, label.tag, bytes, place));
            }
            activity.step();
        }
        // SAFETY: the arrival has not been released.
        let bytes = unsafe { &*bytes };
        if channel.and_then(|it| self.dispatch(peer, it, label.tag, bytes)).is_none() {
            let is_rma = channel == Some(Channel::Rma);
            let what = if is_rma { "put, get or atomic" } else { "message" };
            let error =
                Error::Malformed(format!("{what} from {}", self.messenger.peers[peer].name));
            self.arrivals.push(Item::Fault(error.into()));
            self.messenger.activity.step();
        }
        self.release_in_transport(transport, slot);
        Taken::Handled
    }

    pub(super) fn message(
        &self,
        peer: Peer,
        tag: u16,
        bytes: *const [u8],
        place: Place,
    ) -> Message {
        let is_remote = self.messenger.peers[peer].route.capabilities.locality == Locality::Network;
        Message { peer, tag, is_remote, bytes, place }
    }

    #[inline]
    pub(super) fn release_in_transport(&mut self, transport: TransportId, slot: u64) {
        self.messenger.transports.get(transport).release(slot);
    }

    /// Nothing if the message is malformed.
    fn dispatch(&mut self, peer: Peer, channel: Channel, tag: u16, bytes: &[u8]) -> Option<()> {
        let (header, payload) = match channel {
            Channel::Plain => {
                let envelope = Envelope { tag: tag.into(), ..Envelope::default() };
                (Header::eager(envelope, 0, bytes.len()), bytes)
            }
            Channel::LongPlain | Channel::Matched | Channel::Note => {
                Header::decode(tag, bytes).filter(|(header, _)| header.suits(channel))?
            }
            Channel::Finish => return self.take_finish(peer, Finish::decode(tag, bytes)?),
            Channel::Piece => return self.take_piece(peer, bytes),
            Channel::Credit => return self.messenger.take_grant(peer, bytes),
            Channel::Deadlock => return self.detector.take(&mut self.messenger, peer, tag, bytes),
            Channel::Rma => {
                self.messenger.activity.moved = true;
                let understood = self.rma.take_message(&mut self.messenger, peer, tag, bytes);
                self.run_matcher(&[]);
                return understood;
            }
        };
        let was_full = self.matcher.is_full();
        let kept = self.matcher.arrive((peer, channel), header, || self.payloads.copy(payload));
        let to_come = if header.is_in_pieces { header.len } else { 0 };
        self.messenger.peers[peer].traffic.received.bytes += to_come as u64;
        match kept {
            _ if !channel.takes_credit() => {}
            Some(_) if was_full => self.messenger.withhold(peer, bytes.len() + to_come),
            _ => self.earn(peer, bytes.len() + to_come),
        }
        if let Some(message) = kept.filter(|_| header.is_in_pieces) {
            let (payload, memory) = self.payloads.reserve(header.len);
            self.matcher.fetch_ahead(message, payload, memory);
        }
        if let Some(message) = kept.filter(|_| channel.waits_for_credit()) {
            self.arrivals.push(Item::Message(peer, message));
        }
        self.run_matcher(payload);
        Some(())
    }

    /// Counts a message that takes credit and needs no room here.
    fn earn(&mut self, peer: Peer, len: usize) {
        if self.messenger.peers[peer].grants.earn(len) {
            self.grant(peer);
        }
    }

    fn take_finish(&mut self, peer: Peer, finish: Finish) -> Option<()> {
        let (send, result) = match finish {
            Finish::Done(send) => (send, Ok(0)),
            Finish::Cancelled(send) => (send, Err(Error::Cancelled)),
            Finish::Cancel(send) => {
                self.matcher.withdraw(peer, send);
                self.run_matcher(&[]);
                return Some(());
            }
        };
        let id = RequestId::from_bits(send);
        let request = self.messenger.requests.get(id)?;
        let is_awaited = request.peer == Some(peer) && matches!(request.work, Work::Rendezvous);
        is_awaited.then(|| self.messenger.end(id, result, None))
    }

    /// Does all that the matcher has asked for. `arrived` is the payload that it has just been told of.
    pub(super) fn run_matcher(&mut self, arrived: &[u8]) {
        loop {
            if let Some(action) = self.matcher.next_action() {
                self.act(action, arrived);
            } else if let Some((id, result)) = self.messenger.requests.ended_fetches.pop_front() {
                self.matcher.fetched(MessageId::from_bits(id), result);
            } else if let Some((mark, waited)) = self.rma.gpu.passed_marks.pop_front() {
                let delivery = self.held_deliveries.remove(&mark).expect("each mark has one");
                self.deliver(delivery, &[], waited);
            } else if !self.start_fetching_ahead(false) {
                break;
            }
        }
        if !self.matcher.is_full() {
            self.messenger.stop_withholding();
        }
    }

    fn act(&mut self, action: Action<Payload>, arrived: &[u8]) {
        match action {
            Action::Deliver(delivery)
                if self.rma.gpu.follows_default_stream
                    && delivery.to.key.is_gpu()
                    && !delivery.to.bytes.is_empty() =>
            {
                self.hold_for_default_stream(delivery, arrived)
            }
            Action::Deliver(delivery) => self.deliver(delivery, arrived, Ok(())),
            Action::Fetch { message, peer, from: None, to } => {
                self.begin_collecting(peer, message, to)
            }
            // Its sender hears that this end has left.
            Action::Fetch { .. } if self.is_closing => {}
            Action::Fetch { message, peer, from: Some(from), to } => {
                let owner = Owner::Matcher(message.to_bits());
                // SAFETY: `to` is a receive's buffer or a payload, which is kept until `fetched`. The
                // sender keeps `from` until the finish message.
                match unsafe { self.rma.fetch(&mut self.messenger, peer, (from, to), owner) } {
                    Ok(Issued::Pending(_)) => {}
                    ended => self.matcher.fetched(message, ended.map(drop)),
                }
                self.messenger.activity.step();
            }
            Action::Complete { recipient, status, result } => {
                self.end_receive(recipient, result, status)
            }
            Action::Finish(peer, finish) => {
                let (label, bytes) = finish.encode();
                // A sender that has gone needs none.
                _ = self.messenger.post_control(peer, label, &bytes);
            }
            Action::Discard(payload) => self.payloads.discard(payload),
        }
    }

    /// Kernels may still be using the buffer, and may be waiting for other messages.
    fn hold_for_default_stream(&mut self, mut delivery: Delivery<Payload>, arrived: &[u8]) {
        match self.rma.gpu.mark(delivery.to) {
            Ok(mark) => {
                delivery.payload.get_or_insert_with(|| self.payloads.copy(arrived));
                self.held_deliveries.insert(mark, delivery);
                self.messenger.watch.unfinished();
            }
            Err(error) => self.deliver(delivery, arrived, Err(error)),
        }
    }

    /// Copies nothing if `ready` is an error.
    fn deliver(&mut self, delivery: Delivery<Payload>, arrived: &[u8], ready: Result<()>) {
        let Delivery { payload, to, recipient, status, result } = delivery;
        let from = payload.as_ref().map_or(arrived as _, |it| self.payloads.bytes(it));
        let from = Memory::on_host(slice_from_raw_parts(from.cast(), to.bytes.len()));
        // SAFETY: the matcher has cut `to` to the payload, and its poster keeps it valid.
        let copied = ready.and_then(|()| unsafe { self.rma.gpu.copy_now(from, to) });
        payload.into_iter().for_each(|payload| self.payloads.discard(payload));
        self.end_receive(recipient, copied.and(result), Some(status));
    }

    fn end_receive(&mut self, recipient: Recipient, result: Result<()>, status: Option<Status>) {
        let result = result.map(|()| 0);
        match recipient {
            Recipient::Request(request) => self.messenger.end(request, result, status),
            Recipient::Program(context) => {
                self.messenger.requests.announce(Completion { context, result, status });
                self.messenger.activity.step();
            }
        }
    }

    /// Fetches plain messages ahead of their receives too, so that their senders can go on. That
    /// costs a copy, so it is for an owner who waits for something else.
    pub(crate) fn fetch_ahead(&mut self) {
        while self.start_fetching_ahead(true) {
            self.run_matcher(&[]);
        }
    }

    /// When [`fetch_ahead`](Self::fetch_ahead) is next worth calling, if no event will say.
    pub(crate) fn fetch_ahead_due(&self) -> Option<Duration> {
        self.passed_over.map(|_| GPU_GRACE)
    }

    #[inline]
    fn start_fetching_ahead(&mut self, includes_plain: bool) -> bool {
        let Some(next) = self.matcher.next_fetchable() else {
            self.passed_over = None;
            return false;
        };
        let is_due = !next.is_plain
            || (includes_plain
                && !(next.is_on_gpu
                    && self.passed_over.get_or_insert_with(Instant::now).elapsed() < GPU_GRACE));
        // Without memory it stays with its sender, and the receive that reaches it says so.
        is_due && self.start_fetching(next.message, next.len).is_ok()
    }

    /// Has the matcher fetch a message into memory of the device's.
    pub(super) fn start_fetching(&mut self, message: MessageId, len: usize) -> Result<()> {
        let (payload, memory) = self.payloads.allocate(len)?;
        self.matcher.fetch_ahead(message, payload, memory);
        Ok(())
    }
}
