//! Puts, gets and atomics over messages, for transports that cannot do them.
//!
//! The target serves requests when it polls. If an answer is overdue, the initiator nudges the
//! target's service thread, so the target's program need not take part.

use std::fmt::Display;
use std::ptr::slice_from_raw_parts;
use std::time::{Duration, Instant};

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::backlog::Advance;
use super::descriptors::{Descriptor, DescriptorIndex, Stage, Work};
use super::event::{Event, Place};
use super::gpu::{DECLINED, DELEGATED_GET, DELEGATED_PUT, FAILED};
use super::routes::Route;
use super::state::{BATCH, State};
use crate::sys;
use crate::transport::{
    Arrival, Atomic, AtomicOp, Label, MIN_MESSAGE, Operation, OperationId, Outgoing, Remote, Width,
};
use crate::{Error, Peer};

const CHANNEL: u8 = Label::EMULATION_CHANNEL;

// Tags of requests. An atomic's follows from its kind: see `atomic_to_wire`. GPU memory has more.
pub(super) const PUT: u16 = 0;
pub(super) const GET: u16 = 1;
pub(super) const ATOMIC: u16 = 16;
// Tags of answers.
pub(super) const DATA: u16 = 2;
pub(super) const DONE: u16 = 3;
const DENIED: u16 = 4;

/// Long transfers go in pieces of this size, so that both ends copy at once.
const PIECE: usize = 16 << 10;

/// A polling target answers well within this.
const FIRST_NUDGE: Duration = Duration::from_micros(50);
const SLOWEST_NUDGES: Duration = Duration::from_millis(100);

/// Every piece of a put repeats the whole range, so that all of them pass its check or none does.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Request {
    pub(super) id: U64,
    /// A key and an address.
    pub(super) start: [U64; 2],
    pub(super) len: U64,
    /// A piece's offset, or an atomic's operands.
    pub(super) arguments: [U64; 2],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Answer {
    id: U64,
    /// A piece's offset, or an atomic's result.
    value: U64,
}

/// An answer that has yet to go out.
#[derive(Clone)]
pub(super) enum Reply {
    Data {
        id: U64,
        from: Remote,
        len: usize,
        sent: usize,
    },
    /// With an atomic's result or 0, or with nothing if the request was denied.
    Outcome {
        id: U64,
        value: Option<u64>,
    },
    Trouble {
        id: U64,
        tag: u16,
        reason: String,
    },
}

impl Reply {
    pub(super) fn trouble(id: U64, tag: u16, reason: impl Display) -> Self {
        Self::Trouble { id, tag, reason: reason.to_string() }
    }
}

/// When to nudge a target next. The default has not started waiting.
#[derive(Default)]
pub(super) struct Patience(Option<(Instant, Duration)>);

impl Patience {
    fn has_run_out(&mut self) -> bool {
        let now = Instant::now();
        let (since, wait) = self.0.get_or_insert((now, FIRST_NUDGE));
        let overdue = now - *since >= *wait;
        if overdue {
            (*since, *wait) = (now, SLOWEST_NUDGES.min(*wait * 2));
        }
        overdue
    }
}

#[inline(always)]
pub(super) fn owns(label: Label) -> bool {
    label.channel == CHANNEL
}

pub(super) fn label(tag: u16) -> Label {
    Label { channel: CHANNEL, tag }
}

/// The initiator's side.
impl State {
    pub(super) fn begin_emulation(&mut self, index: DescriptorIndex) {
        if let Descriptor { peer, is_own, work: Work::Rma(operation, stage), .. } =
            &mut self.descriptors[index]
        {
            *stage = Stage::Requesting { sent: 0 };
            self.peers[*peer].emulated += 1;
            // CUDA IPC is no fallback, so those that involve a GPU count once they are staged.
            let counts = !*is_own && !operation.involves_gpu();
            self.ledger.of(self.peers[*peer].route).fallbacks += u64::from(counts);
        }
    }

    /// Sends the request's next message.
    pub(super) fn send_request(&mut self, index: DescriptorIndex) -> Advance {
        let Descriptor { peer, work: Work::Rma(operation, Stage::Requesting { sent }), .. } =
            self.descriptors[index]
        else {
            unreachable!("an operation that is being emulated");
        };
        if operation.involves_gpu() {
            return self.start_on_gpu(index, operation);
        }
        let mut piece: *const [u8] = &[];
        let mut stage = Stage::Requested { received: 0 };
        let (tag, arguments) = match operation {
            Operation::Put { from, .. } => {
                let len = self.piece_len(peer).min(from.len() - sent);
                piece = slice_from_raw_parts(from.cast::<u8>().wrapping_add(sent), len);
                if sent + len < from.len() {
                    stage = Stage::Requesting { sent: sent + len };
                }
                (PUT, [sent as u64, 0])
            }
            Operation::Get { .. } => (GET, [0, 0]),
            Operation::Atomic { atomic, .. } => atomic_to_wire(atomic.op),
        };
        let (remote, len) = operation.target();
        let request = Request {
            id: self.descriptors.id(index).0.into(),
            start: remote.to_wire(),
            len: (len as u64).into(),
            arguments: arguments.map(U64::new),
        };
        // SAFETY: the poster keeps a put's bytes valid until the completion.
        let message = unsafe { Outgoing::from_raw(label(tag), request.as_bytes(), piece) };
        if !self.transmit(peer, &message) {
            return Advance::Blocked;
        }
        self.descriptors[index].work = Work::Rma(operation, stage);
        if matches!(stage, Stage::Requested { .. }) {
            return Advance::Launched;
        }
        self.peers[peer].patience = Patience::default();
        Advance::Partial
    }

    fn piece_len(&mut self, peer: Peer) -> usize {
        let route = self.peers[peer].route;
        let longest = self.routes.get(route).max_message() - size_of::<Request>();
        // On the network, each piece costs a system call or a doorbell.
        if route == Route::Fabric { longest } else { longest.min(PIECE) }
    }

    fn take_answer(&mut self, peer: Peer, tag: u16, bytes: &[u8]) -> Option<()> {
        let (answer, piece) = Answer::read_from_prefix(bytes).ok()?;
        let index = self.descriptors.find(OperationId(answer.id.get()))?;
        let descriptor = &mut self.descriptors[index];
        let Work::Rma(operation, Stage::Requested { received }) = &mut descriptor.work else {
            return None;
        };
        (descriptor.peer == peer).then_some(())?;
        self.peers[peer].patience = Patience::default();
        let reason = || String::from_utf8_lossy(piece).into_owned();
        let result = match (tag, *operation) {
            (DONE, _) if operation.involves_gpu() => Ok(0),
            (FAILED, _) => Err(Error::Gpu(format!("at {}: {}", self.peers[peer].name, reason()))),
            (DECLINED, _) if operation.local().0.key.is_gpu() => {
                self.take_decline(index, reason());
                return Some(());
            }
            (DATA, Operation::Get { to, .. }) if !operation.involves_gpu() => {
                let fits = piece.len() <= to.len() - *received;
                (fits && answer.value.get() == *received as u64).then_some(())?;
                // SAFETY: the piece fits in the get's buffer, which is valid until the completion.
                unsafe { sys::copy(piece.as_ptr(), to.cast::<u8>().add(*received), piece.len()) };
                *received += piece.len();
                if *received < to.len() {
                    return Some(());
                }
                Ok(0)
            }
            (DONE, Operation::Put { .. } | Operation::Atomic { .. }) => Ok(answer.value.get()),
            (DENIED, _) => Err(Error::NoSuchRegion { peer: self.peers[peer].name }),
            _ => return None,
        };
        self.complete(index, result);
        Some(())
    }

    pub(super) fn nudge_if_overdue(&mut self, peer: Peer) {
        if self.peers[peer].patience.has_run_out() {
            self.routes.get(self.peers[peer].route).remind(peer);
        }
    }

    pub(super) fn awaits_answers(&self) -> bool {
        self.unfinished.iter().any(|&peer| self.peers[peer].emulated > 0)
    }
}

/// The target's side.
impl State {
    /// Acts on a request or an answer, and releases it.
    pub(super) fn serve(&mut self, route: Route, arrival: Arrival) {
        let Arrival { peer, label, bytes, slot } = arrival;
        // SAFETY: the arrival has not been released.
        let bytes = unsafe { &*bytes };
        let understood = match label.tag {
            DATA | DONE | DENIED | DECLINED | FAILED => self.take_answer(peer, label.tag, bytes),
            _ => self.take_request(peer, label.tag, bytes),
        };
        self.release(Place::Transport(route, slot));
        self.moved = true;
        if understood.is_none() {
            let what = format!("put, get or atomic from {}", self.peers[peer].name);
            self.events.push_back(Event::Fault(Error::Malformed(what)));
        }
    }

    fn take_request(&mut self, peer: Peer, tag: u16, bytes: &[u8]) -> Option<()> {
        let (request, piece) = Request::read_from_prefix(bytes).ok()?;
        if let DELEGATED_PUT | DELEGATED_GET = tag {
            return self.take_guest(peer, tag, &request, piece);
        }
        let Request { id, start, len, arguments } = request;
        let at = Remote::from_wire(start);
        let (len, arguments) = (usize::try_from(len.get()).ok()?, arguments.map(U64::get));
        let reply = match tag {
            PUT => {
                let offset = usize::try_from(arguments[0]).ok()?;
                let left = len.checked_sub(offset)?.checked_sub(piece.len())?;
                // SAFETY: the piece lies within the range, which lies within a region.
                let write =
                    |to: *mut u8| unsafe { sys::copy(piece.as_ptr(), to.add(offset), piece.len()) };
                let value = self.regions.with(at, len, write).map(|()| 0);
                if left > 0 {
                    return Some(());
                }
                Reply::Outcome { id, value }
            }
            GET => Reply::Data { id, from: at, len, sent: 0 },
            _ => {
                let width =
                    [Width::U32, Width::U64].into_iter().find(|&width| width as usize == len)?;
                let atomic = Atomic { op: atomic_from_wire(tag, arguments)?, width };
                at.address.is_multiple_of(len as u64).then_some(())?;
                // SAFETY: the word is aligned, and lies within a region.
                let apply = |word| unsafe { atomic.apply(word) };
                Reply::Outcome { id, value: self.regions.with(at, len, apply) }
            }
        };
        self.reply(peer, reply);
        Some(())
    }

    pub(super) fn reply(&mut self, peer: Peer, reply: Reply) {
        self.peers[peer].replies.push_back(reply);
        if !self.drain_replies(peer) {
            self.list(peer);
        }
    }

    /// True if none is left.
    pub(super) fn drain_replies(&mut self, peer: Peer) -> bool {
        for _ in 0..BATCH {
            let Some(reply) = self.peers[peer].replies.front().cloned() else { return true };
            let Some(rest) = self.send_reply(peer, reply) else { break };
            match rest {
                Some(rest) => self.peers[peer].replies[0] = rest,
                None => _ = self.peers[peer].replies.pop_front(),
            }
        }
        false
    }

    /// Sends one message of `reply`, and returns what is left of it; or nothing if there is no room.
    fn send_reply(&mut self, peer: Peer, reply: Reply) -> Option<Option<Reply>> {
        match reply {
            Reply::Outcome { id, value } => {
                let answer = Answer { id, value: value.unwrap_or(0).into() };
                let tag = if value.is_some() { DONE } else { DENIED };
                self.transmit(peer, &Outgoing::new(label(tag), answer.as_bytes(), &[]))
                    .then_some(None)
            }
            Reply::Trouble { id, tag, reason } => {
                let answer = Answer { id, value: 0.into() };
                let reason =
                    &reason.as_bytes()[..reason.len().min(MIN_MESSAGE - size_of::<Answer>())];
                self.transmit(peer, &Outgoing::new(label(tag), answer.as_bytes(), reason))
                    .then_some(None)
            }
            Reply::Data { id, from, len, sent } => {
                let piece_len = self.piece_len(peer).min(len - sent);
                let answer = Answer { id, value: (sent as u64).into() };
                let transport = self.routes.get(self.peers[peer].route);
                let Some(went) = self.regions.with(from, len, |start| {
                    let piece = slice_from_raw_parts(start.wrapping_add(sent), piece_len);
                    // SAFETY: the piece lies within a region, which outlasts this closure.
                    transport.send(peer, &unsafe {
                        Outgoing::from_raw(label(DATA), answer.as_bytes(), piece)
                    })
                }) else {
                    return Some(Some(Reply::Outcome { id, value: None }));
                };
                self.moved |= went;
                let sent = sent + piece_len;
                went.then_some((sent < len).then_some(Reply::Data { id, from, len, sent }))
            }
        }
    }
}

fn atomic_to_wire(op: AtomicOp) -> (u16, [u64; 2]) {
    let (kind, operands) = match op {
        AtomicOp::Add(operand) => (0, [operand, 0]),
        AtomicOp::And(operand) => (1, [operand, 0]),
        AtomicOp::Or(operand) => (2, [operand, 0]),
        AtomicOp::Xor(operand) => (3, [operand, 0]),
        AtomicOp::Swap(operand) => (4, [operand, 0]),
        AtomicOp::CompareSwap { expected, new } => (5, [new, expected]),
    };
    (ATOMIC + kind, operands)
}

fn atomic_from_wire(tag: u16, [operand, expected]: [u64; 2]) -> Option<AtomicOp> {
    Some(match tag.checked_sub(ATOMIC)? {
        0 => AtomicOp::Add(operand),
        1 => AtomicOp::And(operand),
        2 => AtomicOp::Or(operand),
        3 => AtomicOp::Xor(operand),
        4 => AtomicOp::Swap(operand),
        5 => AtomicOp::CompareSwap { expected, new: operand },
        _ => return None,
    })
}
