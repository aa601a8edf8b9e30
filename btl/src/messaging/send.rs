//! Sends messages, and keeps those that cannot go yet until there is credit and room.

use std::cell::LazyCell;
use std::time::{Duration, Instant};

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, IntoBytes};

use super::{BATCH, Channel, Head, Issued, Messenger, Owner, Request, RequestId, Work};
use crate::transport::{Label, Outgoing, Remote, TransportId, shm};
use crate::{Error, Peer, Result};

/// A polling target answers an emulated transfer well within this.
const FIRST_TRANSFER_REMINDER: Duration = Duration::from_micros(50);

/// Receives are often posted a little late, and a reminder costs the target a core meanwhile.
const FIRST_REMINDER: Duration = Duration::from_millis(1);

fn channel_of(label: Label) -> Channel {
    Channel::of(label).unwrap_or(Channel::Rma)
}

impl Messenger {
    /// Sends a message that takes credit in the usual case, with no call. False says nothing about the others.
    #[inline(always)]
    pub(crate) fn send_quickly(&mut self, peer: Peer, message: &Outgoing<'_>) -> bool {
        let (entry, len) = (&mut self.peers[peer], message.len());
        let sent = entry.route.id == TransportId::Shm
            && entry.backlog.is_empty()
            && len <= shm::MAX_MESSAGE
            && entry.allowance.allows(len)
            && self.transports.shm.send_privately(peer, message);
        if sent {
            entry.allowance.spend(len);
            entry.traffic.sent.add(len);
        }
        sent
    }

    /// Whether pieces pay for a payload of `len` bytes, and all of them can go now.
    pub(crate) fn takes_pieces(&mut self, peer: Peer, len: usize) -> bool {
        let entry = &self.peers[peer];
        entry.route.id == TransportId::Shm
            && entry.backlog.is_empty()
            && self.transports.shm.takes_pieces(peer, len)
    }

    /// Sends `head`, and then `body` in pieces, right after [`takes_pieces`](Self::takes_pieces).
    ///
    /// # Safety
    /// `body` must be readable.
    pub(crate) unsafe fn send_in_pieces(
        &mut self,
        peer: Peer,
        head: &Outgoing<'_>,
        body: *const [u8],
    ) {
        let (entry, len) = (&mut self.peers[peer], head.len() + body.len());
        entry.allowance.spend(len);
        entry.traffic.sent.add(len);
        // SAFETY: the caller's promise.
        let body = unsafe { Outgoing::from_raw(Channel::Piece.label(0), &[], body) };
        self.transports.shm.send_in_pieces(peer, head, &body);
    }

    /// Sends a message at once or not at all.
    pub(crate) fn send(&mut self, peer: Peer, message: &Outgoing<'_>) -> Result<()> {
        self.check_message(peer, message.len())?;
        let channel = channel_of(message.label());
        if channel.waits_for_credit() && !self.peers[peer].allowance.allows(message.len()) {
            // Credit is an answer like any other, so a host that has fallen silent must be noticed.
            if self.peers[peer].route.capabilities.needs_polling {
                self.transport(peer).remind(peer);
            }
            self.note_attempt(peer, false);
            return Err(Error::Full);
        }
        if !(self.drain_backlog(peer) && self.transmit(peer, message)) {
            return Err(Error::Full);
        }
        if channel.takes_credit() {
            self.peers[peer].allowance.spend(message.len());
        }
        if channel.is_counted() {
            self.peers[peer].traffic.sent.add(message.len());
        }
        Ok(())
    }

    fn check_message(&self, peer: Peer, len: usize) -> Result<()> {
        self.peers[peer].check()?;
        let limit = self.peers[peer].route.max_message;
        if len > limit { Err(Error::TooLarge { len, limit }) } else { Ok(()) }
    }

    /// Whether a message that can wait had better go in a batch with later ones.
    pub(crate) fn defers(&mut self, peer: Peer, len: usize) -> bool {
        self.peers[peer].route.capabilities.batches
            && self.check_message(peer, len).is_ok()
            && self.transport(peer).defers(peer, len)
    }

    /// Sends as many of the plain messages `nth(0)`, `nth(1)` and so on as can go together now, and
    /// returns how many.
    pub(crate) fn send_batch<'a>(
        &mut self,
        peer: Peer,
        nth: impl Fn(usize) -> Option<Outgoing<'a>>,
    ) -> usize {
        if self.peers[peer].check().is_err() || !self.drain_backlog(peer) {
            return 0;
        }
        let (mut allowance, longest) =
            (self.peers[peer].allowance, self.peers[peer].route.max_message);
        let lens = || (0..).map_while(&nth).map(|message| message.len());
        let fits = |&len: &usize| {
            let position = allowance.spend(len);
            allowance.covers(position) && len <= longest
        };
        let count @ 1.. = lens().take_while(fits).count() else { return 0 };
        let sent = self.transport(peer).send_batch(peer, &|it| nth(it).filter(|_| it < count));
        self.note_attempt(peer, sent > 0);
        for len in lens().take(sent) {
            self.peers[peer].allowance.spend(len);
            self.peers[peer].traffic.sent.add(len);
        }
        sent
    }

    /// Sends a message now, or else from the backlog. Its head must fit in a [`Head`].
    ///
    /// # Safety
    /// Its body must stay readable and unchanged, for any thread, until the request ends.
    pub(crate) unsafe fn post_send(
        &mut self,
        peer: Peer,
        message: &Outgoing<'_>,
        owner: Owner,
    ) -> Result<Issued> {
        // The engine's own messages are awaited, so they wait for no company.
        if owner == Owner::Nobody || !self.defers(peer, message.len()) {
            match self.send(peer, message) {
                Err(Error::Full) => {}
                sent => return sent.map(|()| Issued::Done(0)),
            }
        }
        let (label, (head, body)) = (message.label(), message.parts());
        let work = Work::Send { label, head: Head::new(head), body, awaits_finish: false };
        let id = self.open_send(peer, owner, label, work)?;
        self.enqueue(peer, id);
        self.leave_in_backlog(peer);
        Ok(Issued::Pending(id))
    }

    /// Sends a few bytes of the library's own. It fails only if `peer` has gone.
    pub(crate) fn post_control(&mut self, peer: Peer, label: Label, bytes: &[u8]) -> Result<()> {
        // SAFETY: there is no body.
        unsafe { self.post_send(peer, &Outgoing::new(label, bytes, &[]), Owner::Nobody) }.map(drop)
    }

    /// Sends a message whose request ends only with the receiver's finish message. `head` is given
    /// the number that that must quote. The receiver may get `shared` meanwhile.
    ///
    /// # Safety
    /// `body` and `shared` must stay readable and unchanged until the request ends.
    pub(crate) unsafe fn post_rendezvous(
        &mut self,
        peer: Peer,
        (label, head, body): (Label, impl FnOnce(u64) -> Head, *const [u8]),
        shared: Option<(Remote, usize)>,
        owner: Owner,
    ) -> Result<RequestId> {
        let id = self.open_send(peer, owner, label, Work::Rendezvous)?;
        let request = &mut self.requests[id];
        request.work = Work::Send { label, head: head(id.to_bits()), body, awaits_finish: true };
        request.shared = shared;
        if let Some((start, len)) = shared {
            self.transport(peer).share_key(peer, start, len);
        }
        self.enqueue(peer, id);
        self.drain_backlog(peer);
        if matches!(self.requests[id].work, Work::Send { .. }) {
            self.leave_in_backlog(peer);
        } else if self.requests[id].is_matched {
            self.peers.list(peer);
            self.watch.unfinished();
        }
        Ok(id)
    }

    fn open_send(
        &mut self,
        peer: Peer,
        owner: Owner,
        label: Label,
        work: Work,
    ) -> Result<RequestId> {
        let mut request = Request::new(Some(peer), owner, work);
        request.is_matched = channel_of(label) == Channel::Matched;
        self.open(request)
    }

    fn enqueue(&mut self, peer: Peer, id: RequestId) {
        let (entry, message) = (&mut self.peers[peer], self.requests[id].message());
        let channel = channel_of(message.label());
        match channel.takes_credit().then(|| entry.allowance.spend(message.len())) {
            Some(position) if channel.waits_for_credit() && !entry.allowance.covers(position) => {
                entry.uncredited.push_back((position, id));
            }
            _ => entry.backlog.push_back(id),
        }
    }

    fn leave_in_backlog(&mut self, peer: Peer) {
        self.backlogged += 1;
        self.peers.list(peer);
        self.watch.unfinished();
    }

    /// Ends a send as cancelled, if it is waiting for credit, and says whether it was.
    pub(crate) fn cancel_uncredited(&mut self, peer: Peer, id: RequestId) -> bool {
        let entry = &mut self.peers[peer];
        let Some(place) = entry.uncredited.iter().rposition(|&(_, other)| other == id) else {
            return false;
        };
        entry.uncredited.remove(place);
        entry.allowance.refund(self.requests[id].message().len());
        self.admit_credited(peer);
        self.end(id, Err(Error::Cancelled), None);
        true
    }

    /// Sends what the listed peers are owed. `drain_rma` goes first, since answers free the peer's
    /// requests, and says whether it has left nothing.
    pub(super) fn drain_all(&mut self, mut drain_rma: impl FnMut(&mut Self, Peer) -> bool) {
        let (mut position, now) = (0, LazyCell::new(Instant::now));
        while let Some(&peer) = self.peers.listed.get(position) {
            let is_drained =
                self.send_grant(peer) & drain_rma(self, peer) & self.drain_backlog(peer);
            if is_drained && !self.peers[peer].awaits_answer() {
                self.peers.unlist(position);
            } else {
                self.remind_if_overdue(peer, || *now);
                position += 1;
            }
        }
    }

    fn remind_if_overdue(&mut self, peer: Peer, now: impl Fn() -> Instant) {
        let entry = &mut self.peers[peer];
        // Where transports are polled, the peer's service thread comes unasked, and a reminder starts
        // a deadline. Elsewhere it brings that thread, which would set messages aside for no gain.
        let first = match entry.route.capabilities.needs_polling {
            _ if entry.emulated > 0 => FIRST_TRANSFER_REMINDER,
            true if !entry.uncredited.is_empty() => FIRST_REMINDER,
            false if entry.unmatched > 0 => FIRST_REMINDER,
            _ => return,
        };
        if entry.reminder.is_due(first, now()) {
            self.transport(peer).remind(peer);
        }
    }

    /// True if none is left.
    fn drain_backlog(&mut self, peer: Peer) -> bool {
        for _ in 0..BATCH {
            let entry = &self.peers[peer];
            if entry.backlog.is_empty() {
                return true;
            }
            let nth = |nth| Some(self.requests[*entry.backlog.get(nth)?].message());
            let sent = self.transports.get(entry.route.id).send_batch(peer, &nth);
            self.note_attempt(peer, sent > 0);
            if sent == 0 {
                break;
            }
            (0..sent).for_each(|_| self.pop_sent(peer));
        }
        false
    }

    fn pop_sent(&mut self, peer: Peer) {
        let id = self.peers[peer].backlog.pop_front().expect("it was just sent");
        let request = &mut self.requests[id];
        if channel_of(request.message().label()).is_counted() {
            self.peers[peer].traffic.sent.add(request.message().len());
        }
        if let Work::Send { awaits_finish: true, .. } = request.work {
            request.work = Work::Rendezvous;
            self.activity.steps += 1;
        } else {
            self.end(id, Ok(0), None);
        }
    }
}

/// Flow control.
impl Messenger {
    /// Counts a message that has been set aside past the limit.
    pub(crate) fn withhold(&mut self, peer: Peer, len: usize) {
        if self.peers[peer].grants.withhold(len) {
            self.peers.withheld.push(peer);
        }
    }

    /// What is set aside is within the limit again.
    pub(crate) fn stop_withholding(&mut self) {
        while let Some(peer) = self.peers.withheld.pop() {
            if self.peers[peer].grants.stop_withholding() {
                self.grant(peer);
            }
        }
    }

    /// Tells `peer` what it has earned. That also opens the connection, if nothing else has.
    #[cold]
    pub(crate) fn grant(&mut self, peer: Peer) {
        if self.peers[peer].check().is_ok() {
            self.peers[peer].grants.grant();
            if !self.send_grant(peer) {
                self.peers.list(peer);
                self.watch.unfinished();
            }
        }
    }

    /// Only a connected peer's death is noticed, so a wait for one that may be silent connects to it.
    pub(crate) fn watch_peer(&mut self, peer: Peer) {
        if !std::mem::replace(&mut self.peers[peer].is_watched, true) {
            self.grant(peer);
        }
    }

    /// True if none is owed any more.
    fn send_grant(&mut self, peer: Peer) -> bool {
        if self.peers[peer].grants.is_owed {
            let total = U64::new(self.peers[peer].grants.granted());
            let message = Outgoing::new(Channel::Credit.label(0), total.as_bytes(), &[]);
            self.peers[peer].grants.is_owed = !self.transmit(peer, &message);
        }
        !self.peers[peer].grants.is_owed
    }

    /// Nothing if the message is malformed.
    pub(crate) fn take_grant(&mut self, peer: Peer, bytes: &[u8]) -> Option<()> {
        self.peers[peer].allowance.take_grant(U64::read_from_bytes(bytes).ok()?.get())?;
        self.admit_credited(peer);
        self.drain_backlog(peer);
        self.activity.step();
        Some(())
    }

    fn admit_credited(&mut self, peer: Peer) {
        let entry = &mut self.peers[peer];
        let waiting = entry.uncredited.iter();
        let covered =
            waiting.take_while(|&&(position, _)| entry.allowance.covers(position)).count();
        entry.backlog.extend(entry.uncredited.drain(..covered).map(|(_, id)| id));
    }
}
