//! The request table: every operation of a device, from its posting until its owner has the result.

use std::collections::VecDeque;
use std::mem;
use std::ops::{Index, IndexMut};

use slotmap::{Key, KeyData, SlotMap};

use crate::base::envelope::{Envelope, Status};
use crate::memory::Movable;
use crate::transport::{Label, Operation, Outgoing, Remote};
use crate::{Buffer, Peer, Result};

/// The longest head that a posted send can have.
pub const MAX_HEAD: usize = 64;

slotmap::new_key_type! {
    /// No two requests of a device have the same, so one from a peer or a transport can be checked.
    pub(crate) struct RequestId;
}

impl RequestId {
    pub(crate) fn to_bits(self) -> u64 {
        self.data().as_ffi()
    }

    pub(crate) fn from_bits(bits: u64) -> Self {
        KeyData::from_ffi(bits).into()
    }
}

/// What became of a posted operation.
#[derive(Clone, Copy)]
pub(crate) enum Issued {
    /// It is complete, and has no request. The number is an atomic's result, and otherwise 0.
    Done(u64),
    Pending(RequestId),
}

impl Issued {
    pub(crate) fn request(self) -> Option<RequestId> {
        if let Self::Pending(request) = self { Some(request) } else { None }
    }
}

/// The end of an operation. Its memory is the caller's again.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The number that it was posted with.
    pub context: u64,
    /// An atomic's result, and otherwise 0.
    pub result: Result<u64>,
    /// For a receive that has matched a message.
    pub status: Option<Status>,
}

/// Who is told of a request's end. The numbers are the owners' own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    /// Whoever polls the completion queue.
    Program(u64),
    /// The result stays in the table, and counts as an unpolled completion, until it is claimed.
    Ticket,
    /// A call that waits, and then claims the result.
    Caller,
    /// It is the get of a rendezvous.
    Matcher(u64),
    /// It is part of a transfer of GPU memory.
    Gpu(u64),
    Nobody,
}

/// A copy of the start of a message.
#[derive(Clone, Copy)]
pub(crate) struct Head {
    bytes: [u8; MAX_HEAD],
    len: usize,
}

impl Head {
    /// It must fit in [`MAX_HEAD`], with all that is appended.
    #[inline]
    pub(crate) fn new(bytes: &[u8]) -> Self {
        let mut head = Self { bytes: [0; MAX_HEAD], len: 0 };
        head.append(bytes);
        head
    }

    #[inline]
    pub(crate) fn append(&mut self, bytes: &[u8]) {
        self.bytes[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

pub(crate) enum Work {
    /// A message that the transport has yet to take.
    Send {
        label: Label,
        head: Head,
        body: *const [u8],
        awaits_finish: bool,
    },
    /// A message that has gone, and ends with its receiver's finish message.
    Rendezvous,
    Transfer(Operation, Stage),
    /// The matcher has it, and has found its message.
    Receive,
    Ended(Result<u64>, Option<Status>),
}

impl Work {
    pub(super) fn is_emulated(&self) -> bool {
        matches!(
            self,
            Self::Transfer(
                _,
                Stage::Requesting { .. } | Stage::Requested { .. } | Stage::Pipelined { .. }
            )
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// To be offered to the transport.
    Unstarted,
    /// The transport has it.
    Native,
    /// Its pieces are passing through pinned memory.
    Staged,
    /// Its request is going out as messages.
    Requesting { sent: usize },
    /// Its request is out, and the answer is coming in.
    Requested { received: usize },
    /// Likewise, but this end reads from the back if the pieces are late. `start..end` is missing.
    Pipelined { start: usize, end: usize },
}

pub(crate) struct Request {
    /// A running operation has one.
    pub(crate) peer: Option<Peer>,
    pub(crate) owner: Owner,
    pub(crate) work: Work,
    /// Its memory, if that can be taken back from the peer.
    pub(crate) movable: Option<Box<Movable>>,
    /// Its memory, if it owns that.
    pub(crate) buffer: Option<Buffer>,
    /// The range whose key the transport has shared with the peer.
    pub(super) shared: Option<(Remote, usize)>,
    /// That of a send which waits for its receiver.
    pub(crate) envelope: Option<Envelope>,
    pub(crate) is_matched: bool,
    /// It is a get whose target is likely to be polling for its end, and so can help with the copy.
    pub(super) is_awaited: bool,
    /// It counts towards the limits, which receives and the engine's own work do not.
    is_limited: bool,
}

// SAFETY: its pointers are followed under the poster's contract, which allows any thread.
unsafe impl Send for Request {}

impl Request {
    pub(crate) fn new(peer: Option<Peer>, owner: Owner, work: Work) -> Self {
        let is_limited =
            !matches!(owner, Owner::Gpu(_) | Owner::Nobody) && !matches!(work, Work::Receive);
        let (movable, buffer, shared) = Default::default();
        Self {
            peer,
            owner,
            work,
            movable,
            buffer,
            shared,
            envelope: None,
            is_matched: false,
            is_awaited: false,
            is_limited,
        }
    }

    /// What a send has to send.
    pub(super) fn message(&self) -> Outgoing<'_> {
        let Work::Send { label, head, body, .. } = &self.work else {
            unreachable!("only sends have a message");
        };
        // SAFETY: the poster keeps the body valid until the request ends.
        unsafe { Outgoing::from_raw(*label, head.bytes(), *body) }
    }

    /// The peer and the operation of a put, get or atomic.
    pub(super) fn transfer(&mut self) -> (Peer, Operation, &mut Stage) {
        match (self.peer, &mut self.work) {
            (Some(peer), Work::Transfer(operation, stage)) => (peer, *operation, stage),
            _ => unreachable!("it is a transfer"),
        }
    }

    /// The length of a message that stays with its sender.
    pub(crate) fn shared_len(&self) -> Option<usize> {
        self.shared.map(|(_, len)| len)
    }

    pub(crate) fn involves_gpu(&self) -> bool {
        matches!(self.work, Work::Transfer(operation, _) if operation.involves_gpu())
    }

    fn is_running(&self) -> bool {
        !matches!(self.work, Work::Ended(..))
    }

    /// Whether it is running, and ends with no help from a matching send.
    fn is_operation(&self) -> bool {
        self.is_running() && !matches!(self.work, Work::Receive)
    }

    fn takes_completion(&self) -> bool {
        self.is_limited && matches!(self.owner, Owner::Program(_) | Owner::Ticket)
    }
}

/// The `descriptors` and `completion_queue` settings.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) descriptors: usize,
    pub(crate) completions: usize,
}

impl Limits {
    pub(crate) const NONE: Self = Self { descriptors: usize::MAX, completions: usize::MAX };
}

pub(crate) struct Requests {
    table: SlotMap<RequestId, Request>,
    /// The completion queue, with whether each entry counts towards the limit.
    completions: VecDeque<(Completion, bool)>,
    /// The ends of [`Owner::Matcher`]'s and [`Owner::Gpu`]'s requests.
    pub(crate) ended_fetches: VecDeque<(u64, Result<()>)>,
    pub(super) ended_gpu_parts: VecDeque<(u64, Result<()>)>,
    pub(crate) limits: Limits,
    /// What counts towards each of them.
    used: Limits,
    operations: usize,
}

impl Requests {
    pub(super) fn new(limits: Limits) -> Self {
        let (table, completions, ended_fetches, ended_gpu_parts) = Default::default();
        let used = Limits { descriptors: 0, completions: 0 };
        Self { table, completions, ended_fetches, ended_gpu_parts, limits, used, operations: 0 }
    }

    #[inline]
    pub(crate) fn has_room(&self, owner: Owner) -> bool {
        self.used.descriptors < self.limits.descriptors
            && (owner == Owner::Caller || self.used.completions < self.limits.completions)
    }

    pub(crate) fn open(&mut self, request: Request) -> RequestId {
        self.operations += usize::from(request.is_operation());
        self.used.descriptors += usize::from(request.is_limited && request.is_running());
        self.used.completions += usize::from(request.takes_completion());
        self.table.insert(request)
    }

    /// The request, unless its owner has had the result.
    pub(crate) fn get(&self, id: RequestId) -> Option<&Request> {
        self.table.get(id)
    }

    pub(crate) fn is_running(&self, id: RequestId) -> bool {
        self.get(id).is_some_and(Request::is_running)
    }

    /// The running requests, other than receives.
    pub(crate) fn operations(&self) -> impl Iterator<Item = (RequestId, &Request)> {
        self.table.iter().filter(|(_, request)| request.is_operation())
    }

    pub(crate) fn count_operations(&self) -> usize {
        self.operations
    }

    pub(super) fn end(&mut self, id: RequestId, result: Result<u64>, status: Option<Status>) {
        let request = &mut self.table[id];
        self.operations -= usize::from(request.is_operation());
        self.used.descriptors -= usize::from(request.is_limited);
        match request.owner {
            Owner::Ticket | Owner::Caller => return request.work = Work::Ended(result, status),
            Owner::Program(context) => {
                let completion = Completion { context, result, status };
                self.completions.push_back((completion, request.takes_completion()));
            }
            Owner::Matcher(message) => self.ended_fetches.push_back((message, result.map(drop))),
            Owner::Gpu(job) => self.ended_gpu_parts.push_back((job, result.map(drop))),
            Owner::Nobody => {}
        }
        self.table.remove(id);
    }

    /// Tells the program of the end of a receive that had no request.
    pub(crate) fn announce(&mut self, completion: Completion) {
        self.completions.push_back((completion, false));
    }

    /// Forgets an operation that ended before its poster heard of the request.
    pub(super) fn discard(&mut self, id: RequestId) {
        let request = self.table.remove(id).expect("a running request");
        self.operations -= 1;
        self.used.descriptors -= usize::from(request.is_limited);
        self.used.completions -= usize::from(request.takes_completion());
    }

    /// Takes the outcome and the buffer of a ticket's or a caller's request that has ended.
    pub(crate) fn claim(&mut self, id: RequestId) -> (Completion, Option<Buffer>) {
        let request = self.table.remove(id).expect("an unclaimed request");
        self.used.completions -= usize::from(request.takes_completion());
        let Work::Ended(result, status) = request.work else { unreachable!("it has ended") };
        (Completion { context: 0, result, status }, request.buffer)
    }

    /// Leaves a caller's request, which borrows no memory, to end unobserved.
    pub(crate) fn disown(&mut self, id: RequestId) {
        match self.is_running(id) {
            true => self.table[id].owner = Owner::Nobody,
            false => drop(self.claim(id)),
        }
    }

    #[inline(always)]
    pub(crate) fn has_completions(&self) -> bool {
        !self.completions.is_empty()
    }

    #[inline(always)]
    pub(crate) fn peek_completion(&self) -> Option<&Completion> {
        self.completions.front().map(|(completion, _)| completion)
    }

    #[inline]
    pub(crate) fn next_completion(&mut self) -> Option<Completion> {
        let (completion, is_counted) = self.completions.pop_front()?;
        self.used.completions -= usize::from(is_counted);
        Some(completion)
    }

    #[inline(always)]
    pub(crate) fn take_completion(
        &mut self,
        is_wanted: impl Fn(&Completion) -> bool,
    ) -> Option<Completion> {
        let position = self.completions.iter().position(|(it, _)| is_wanted(it))?;
        let (completion, is_counted) = self.completions.remove(position)?;
        self.used.completions -= usize::from(is_counted);
        Some(completion)
    }
}

impl Index<RequestId> for Requests {
    type Output = Request;

    fn index(&self, id: RequestId) -> &Request {
        &self.table[id]
    }
}

impl IndexMut<RequestId> for Requests {
    fn index_mut(&mut self, id: RequestId) -> &mut Request {
        &mut self.table[id]
    }
}

impl Drop for Requests {
    /// A local peer may still be reading the buffer of a send.
    fn drop(&mut self) {
        let running = self.table.values_mut().filter(|request| request.is_running());
        running.for_each(|request| mem::forget(request.buffer.take()));
    }
}
