//! Sends and receives that are paired by their envelopes, as MPI's are.

use std::mem::MaybeUninit;

use super::device::{Device, whole_below};
use super::event::Glance;
use super::state::State;
use crate::base::envelope::{Envelope, Status};
use crate::matching::{
    Conditions, Finish, Header, MessageId, Mode, Pattern, Protocol, Receive, ReceiveId, Recipient,
};
use crate::memory::Memory;
use crate::messaging::{Channel, Completion, Issued, Owner, RequestId, Work};
use crate::transport::{Outgoing, TransportId};
use crate::{Error, Peer, Result};

/// A matched message to be sent.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct MatchedSend {
    /// What receives are matched against.
    pub envelope: Envelope,
    /// Its bytes.
    pub from: Memory,
    /// When it is complete.
    pub mode: Mode,
    /// Any number, for the receiver's [`Status`]. Unless it is 0, it takes 4 bytes.
    pub fingerprint: u32,
    /// The sender will wait for it at once, so it is not held back to share a frame with later ones.
    pub is_blocking: bool,
}

impl MatchedSend {
    /// A standard send, with no fingerprint.
    #[inline]
    pub fn new(envelope: Envelope, from: Memory) -> Self {
        Self { envelope, from, mode: Mode::Standard, fingerprint: 0, is_blocking: false }
    }
}

/// What became of a matched send or receive.
#[derive(Debug)]
pub enum Started {
    /// It has ended, and no event will follow.
    Done(Completion),
    /// An [`Event::Completion`](super::Event::Completion) will follow.
    Pending(Request),
}

/// Stands for a pending send or receive, on the device that gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Request {
    pub(super) id: u64,
    /// It is the matcher's id for a posted receive, and not one in the request table.
    pub(super) is_posted: bool,
}

impl Request {
    pub(super) fn in_table(request: RequestId) -> Self {
        Self { id: request.to_bits(), is_posted: false }
    }
}

/// A message that only [`Device::receive_claimed`] can get. It takes up room until then.
#[derive(Debug)]
#[must_use = "a claimed message must be received"]
pub struct Claimed {
    message: MessageId,
    status: Status,
}

impl Claimed {
    /// Its sender, envelope and length.
    pub fn status(&self) -> Status {
        self.status
    }
}

/// Messages from one device with one context are matched in the order in which they were posted, and
/// receives in the order in which they were. A context needs no setting up, but each rank must keep it
/// on one device.
impl Device {
    /// Sends a short matched message to a local peer at once, in the usual case. False means only that
    /// it is for [`post_matched`](Self::post_matched).
    #[inline(always)]
    pub fn send_matched(&mut self, peer: Peer, envelope: Envelope, bytes: &[u8]) -> bool {
        self.send_whole(peer, (Header::BARE, &Header::encode_bare(envelope)), bytes)
    }

    /// Likewise with a fingerprint.
    #[inline(always)]
    pub(crate) fn send_typed(&mut self, peer: Peer, head: (Envelope, u32), bytes: &[u8]) -> bool {
        self.send_whole(peer, (Header::TYPED, &Header::encode_typed(head.0, head.1)), bytes)
    }

    #[inline(always)]
    fn send_whole(&mut self, peer: Peer, (flags, head): (u16, &[u8]), bytes: &[u8]) -> bool {
        let message = Outgoing::new(Channel::Matched.label(flags), head, bytes);
        if bytes.len() >= self.whole_below {
            return self.whole_below == 0 && self.send_and_count(peer, flags, head, bytes);
        }
        let mut state = self.fast_path();
        state.messenger.send_quickly(peer, &message)
            || state.send_after_receiving(peer, &message.spill())
    }

    /// For a profile, which the usual way then need not look for.
    #[cold]
    #[inline(never)]
    fn send_and_count(&mut self, peer: Peer, flags: u16, head: &[u8], bytes: &[u8]) -> bool {
        let message = Outgoing::new(Channel::Matched.label(flags), head, bytes);
        let (is_whole, state) =
            (bytes.len() < whole_below(self.engine.settings()), &mut *self.fast_path());
        let is_sent = is_whole && state.messenger.send_quickly(peer, &message);
        state.usage.iter_mut().filter(|_| is_sent).for_each(|usage| usage.add_message(bytes.len()));
        is_sent
    }

    /// Receives a short matched message from a local peer at once, in the usual case. After `Nothing` it
    /// is worth trying again. `Poll` means that it is for [`post_receive`](Self::post_receive).
    #[inline(always)]
    pub fn receive_matched(
        &mut self,
        pattern: Pattern,
        to: &mut [MaybeUninit<u8>],
    ) -> Glance<Status> {
        self.fast_path().receive_from_ring(pattern, to, |_| true)
    }

    /// Likewise for one that has this fingerprint, and fills `to`.
    #[inline(always)]
    pub(crate) fn receive_typed(
        &mut self,
        pattern: Pattern,
        fingerprint: u32,
        to: &mut [MaybeUninit<u8>],
    ) -> Glance<Status> {
        let wanted = (fingerprint, to.len());
        self.fast_path().receive_from_ring(pattern, to, |it| (it.fingerprint, it.len) == wanted)
    }

    /// [`glance`](Self::glance), for an owner whose commonest event is a receive that has had a short
    /// message.
    #[inline(always)]
    pub fn glance_matched(&mut self) -> Glance<Completion> {
        self.fast_path().glance_matched()
    }

    /// Starts a matched send of any length. [`Error::Full`] is as for [`post_send`](Self::post_send).
    ///
    /// A short message is complete once it is in the receiver's queue. A long one waits for its
    /// receive, as does one in GPU memory, and any while the receiver is at its `set_aside` limit.
    ///
    /// # Safety
    /// The bytes must stay readable and unchanged, for any thread, until the send is complete. They
    /// must lie in memory that this engine offers, since the receiver may get them. If the engine is
    /// dropped first, a local receiver may still read them.
    #[inline]
    pub unsafe fn post_matched(
        &mut self,
        peer: Peer,
        send: MatchedSend,
        context: u64,
    ) -> Result<Started> {
        // SAFETY: the caller's promise.
        Ok(match unsafe { self.post_matched_for(peer, send, Owner::Program(context)) }? {
            Issued::Done(_) => Started::Done(Completion { context, result: Ok(0), status: None }),
            Issued::Pending(request) => Started::Pending(Request::in_table(request)),
        })
    }

    /// # Safety
    /// As for [`post_matched`](Self::post_matched).
    #[inline]
    pub(super) unsafe fn post_matched_for(
        &mut self,
        peer: Peer,
        send: MatchedSend,
        owner: Owner,
    ) -> Result<Issued> {
        let MatchedSend { envelope, from, mode, fingerprint, is_blocking } = send;
        let len = from.bytes.len();
        let eager_limit = self.engine.settings().matched_eager_limit();
        let in_pieces =
            self.engine.settings().values.eager_limit.unwrap_or(Protocol::LONGEST_IN_PIECES);
        let mut state = self.state();
        state.usage.iter_mut().for_each(|usage| usage.add_message(len));
        let longest = Header::LONGEST + if len <= in_pieces { len } else { 0 };
        state.look_for_credit(peer, longest);
        let takes_pieces = len <= in_pieces && state.messenger.takes_pieces(peer, len);
        let entry = &state.messenger.peers[peer];
        let conditions = Conditions {
            takes_pieces,
            eager_limit,
            max_message: entry.route.max_message,
            has_credit: entry.allowance.allows(longest),
            is_on_gpu: from.key.is_gpu(),
        };
        let header = Header::eager(envelope, fingerprint, len);
        let protocol = Protocol::choose(len, mode, conditions);
        if matches!(protocol, Protocol::Rendezvous | Protocol::BufferedRendezvous)
            && !state.rma.offers(from.start(), len)
        {
            return Err(Error::Invalid(
                "the receiver of a matched message must be able to get it; \
                 register the memory, or expose the address space"
                    .into(),
            ));
        }
        if is_blocking && protocol == Protocol::Eager {
            let head = header.encode();
            // SAFETY: the caller's promise.
            let message = unsafe {
                Outgoing::from_raw(header.label(Channel::Matched), head.bytes(), from.bytes)
            };
            if state.messenger.send(peer, &message).is_ok() {
                return Ok(Issued::Done(0));
            }
        }
        // SAFETY: the caller's promise.
        let issued =
            unsafe { state.post_by(protocol, (peer, Channel::Matched), header, from, owner) }?;
        let State { rma, messenger, .. } = &mut *state;
        if let Issued::Pending(request) = issued
            && from.key.is_gpu()
            && len > 0
            && rma.gpu.follows_default_stream
        {
            rma.gpu.mark_send(messenger, (peer, request), from);
        }
        Ok(issued)
    }

    /// Starts a receive of the oldest message that `pattern` accepts, or else of the next. Any number
    /// can be posted. If only `sender` can send such a message, the receive fails when that is lost.
    ///
    /// A longer message fills `to`, and gives [`Error::Truncated`]. Its send succeeds.
    ///
    /// # Safety
    /// `to` must stay writable, for any thread, and otherwise unused until the receive is complete.
    #[inline(always)]
    pub unsafe fn post_receive(
        &mut self,
        pattern: Pattern,
        sender: Option<Peer>,
        to: Memory,
        context: u64,
    ) -> Started {
        let mut state = self.fast_path();
        if let Some(message) = state.matcher.probe(pattern) {
            // SAFETY: the caller's promise.
            return unsafe { state.receive_for_program(message, to, context) };
        }
        if let Some(why) = sender.and_then(|peer| state.messenger.peers[peer].check().err()) {
            return Started::Done(Completion { context, result: Err(why), status: None });
        }
        let receive = Receive { recipient: Recipient::Program(context), to };
        let id = state.matcher.post(pattern, sender, receive);
        state.messenger.watch.unfinished();
        Started::Pending(Request { id: id.to_bits(), is_posted: true })
    }

    /// The pattern and the context of each receive from [`post_receive`](Self::post_receive) that has
    /// yet to match, oldest first.
    pub fn posted_receives(&mut self) -> Vec<(Pattern, u64)> {
        let of_program = |(pattern, recipient)| match recipient {
            Recipient::Program(context) => Some((pattern, context)),
            Recipient::Request(_) => None,
        };
        self.fast_path().matcher.posted().filter_map(of_program).collect()
    }

    /// Makes progress, and describes the message that a receive with `pattern` would get now.
    #[inline(always)]
    pub fn probe(&mut self, pattern: Pattern) -> Option<Status> {
        self.fast_path().describe_next(pattern)
    }

    /// A matched probe: like [`probe`](Self::probe), but no other receive or probe sees the message.
    pub fn claim(&mut self, pattern: Pattern) -> Option<Claimed> {
        let mut state = self.fast_path();
        state.look_for(pattern)?;
        let message = state.matcher.claim(pattern)?;
        Some(Claimed { message, status: state.matcher.status(message)? })
    }

    /// Starts the receive of a claimed message.
    ///
    /// # Safety
    /// As for [`post_receive`](Self::post_receive), and this device must have claimed it.
    pub unsafe fn receive_claimed(
        &mut self,
        claimed: Claimed,
        to: Memory,
        context: u64,
    ) -> Started {
        // SAFETY: the caller's promise.
        unsafe { self.fast_path().receive_for_program(claimed.message, to, context) }
    }

    /// Drops the messages that no receive has matched, of one context or of all. Their sends succeed.
    pub fn discard_unexpected(&mut self, context: Option<u32>) {
        let mut state = self.state();
        state.progress_without_receiving();
        state.discard_unexpected(context, |_| true);
    }

    /// Has a request end with [`Error::Cancelled`] if it has not matched, and otherwise as it would
    /// have. Either way its completion follows. A short send that needs no answer is not called back.
    pub fn cancel(&mut self, Request { id, is_posted }: Request) {
        let mut state = self.state();
        if is_posted {
            state.matcher.cancel(ReceiveId::from_bits(id));
            state.run_matcher(&[]);
        } else {
            state.cancel(RequestId::from_bits(id));
        }
    }
}

/// The sender's side, which long plain messages and the library's own share.
impl State {
    /// A peer whose ring is full may be waiting for room in ours, and receives once it has that.
    #[cold]
    fn send_after_receiving(&mut self, peer: Peer, message: &Outgoing<'_>) -> bool {
        let entry = &self.messenger.peers[peer];
        entry.route.id == TransportId::Shm && !entry.has_backlog() && {
            self.fill_posted_receives();
            self.messenger.send_quickly(peer, message)
        }
    }

    /// # Safety
    /// `from` must stay readable and unchanged until the request ends.
    #[inline]
    unsafe fn post_by(
        &mut self,
        protocol: Protocol,
        (peer, channel): (Peer, Channel),
        header: Header,
        from: Memory,
        owner: Owner,
    ) -> Result<Issued> {
        let numbered = |send| header.by(protocol, send, from.start());
        let label = numbered(0).label(channel);
        let (body, shared) = match protocol {
            Protocol::Eager | Protocol::AcknowledgedEager => (from.bytes.cast_const(), None),
            _ => (&[] as *const [u8], Some((from.start(), header.len))),
        };
        // SAFETY: the caller's promise.
        unsafe {
            if protocol == Protocol::EagerInPieces {
                let head = numbered(0).encode();
                self.messenger.send_in_pieces(
                    peer,
                    &Outgoing::new(label, head.bytes(), &[]),
                    from.bytes,
                );
                return Ok(Issued::Done(0));
            }
            if protocol == Protocol::Eager {
                let head = header.encode();
                return self.messenger.post_send(
                    peer,
                    &Outgoing::from_raw(label, head.bytes(), body),
                    owner,
                );
            }
            let message = (label, |send| numbered(send).encode(), body);
            let id = self.messenger.post_rendezvous(peer, message, shared, owner)?;
            self.messenger.requests[id].envelope = Some(header.envelope);
            Ok(Issued::Pending(id))
        }
    }

    /// Starts a plain send that is too long for one message.
    ///
    /// # Safety
    /// As for [`Device::post_matched`].
    pub(crate) unsafe fn post_long(
        &mut self,
        peer: Peer,
        tag: u16,
        from: Memory,
        owner: Owner,
    ) -> Result<Issued> {
        let envelope = Envelope { tag: tag.into(), ..Envelope::default() };
        let header = Header::eager(envelope, 0, from.bytes.len());
        self.look_for_credit(peer, Header::LONGEST);
        // SAFETY: the caller's promise.
        unsafe {
            self.post_by(
                Protocol::BufferedRendezvous,
                (peer, Channel::LongPlain),
                header,
                from,
                owner,
            )
        }
    }

    /// Sends a short matched message of the library's own. It fails only if `peer` has gone.
    pub(crate) fn post_note(&mut self, peer: Peer, envelope: Envelope, bytes: &[u8]) -> Result<()> {
        let header = Header::eager(envelope, 0, bytes.len());
        let mut head = header.encode();
        head.append(bytes);
        self.messenger.post_control(peer, header.label(Channel::Note), head.bytes())
    }

    pub(crate) fn cancel(&mut self, id: RequestId) {
        let request = self.messenger.requests.get(id).map(|request| (request.peer, &request.work));
        if let Some((Some(peer), Work::Send { awaits_finish: true, .. } | Work::Rendezvous)) =
            request
            && !self.messenger.cancel_uncredited(peer, id)
        {
            let (label, bytes) = Finish::Cancel(id.to_bits()).encode();
            _ = self.messenger.post_control(peer, label, &bytes);
        }
    }
}
