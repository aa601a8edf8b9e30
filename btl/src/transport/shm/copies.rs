//! Puts and gets by cross-memory attach. Both ends work on a large one: see [`super::shared_copy`].

use std::collections::VecDeque;

use zerocopy::native_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::INVITATION;
use super::cma::{Cma, Direction};
use super::link::Links;
use super::outbound::Outbound;
use super::segment::{Layout, SHARED_COPIES};
use super::shared_copy::{MAX_CHUNKS, SharedCopy, Step};
use crate::Peer;
use crate::transport::{Host, Operation, OperationId, Outgoing, Started};

const PAGE: usize = 4096;

/// Below this, a second system call costs more than a second core saves.
const SHARE_FROM: usize = 16 << 10;

/// Larger chunks save system calls; smaller ones let a late helper join in.
const LARGEST_CHUNK: usize = 256 << 10;

/// Bytes copied in one call, so that a huge transfer does not stop all other traffic.
const STINT: usize = 4 << 20;

/// A copy, as one of its ends sees it.
#[derive(Clone, Copy)]
struct Plan {
    direction: Direction,
    local: usize,
    remote: u64,
    len: usize,
}

impl Plan {
    fn chunk_len(&self) -> usize {
        let half = self.len.div_ceil(2).min(LARGEST_CHUNK);
        half.max(self.len.div_ceil(MAX_CHUNKS)).next_multiple_of(PAGE)
    }

    /// # Safety
    /// The caller must have claimed the chunk, in a copy whose buffers are valid.
    unsafe fn copy_chunk(&self, cma: &mut Cma, chunk: usize) -> bool {
        let start = chunk.saturating_mul(self.chunk_len()).min(self.len);
        let len = self.chunk_len().min(self.len - start);
        let local = self.local.wrapping_add(start) as *mut u8;
        // SAFETY: the chunk lies within the buffers.
        unsafe { cma.copy(self.direction, local, self.remote.wrapping_add(start as u64), len) }
    }

    fn chunks_per_stint(&self) -> usize {
        STINT.div_ceil(self.chunk_len())
    }
}

/// Asks the other end to help.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Invitation {
    generation: U64,
    initiator_address: U64,
    helper_address: U64,
    len: U64,
    slot: u8,
    helper_writes: u8,
}

/// A copy that this device wants.
struct Initiated {
    peer: Peer,
    id: OperationId,
    plan: Plan,
    slot: usize,
    failed: bool,
}

impl Initiated {
    fn advance(&mut self, shared: &SharedCopy, cma: &mut Cma) -> Started {
        for _ in 0..self.plan.chunks_per_stint() {
            if self.failed {
                // The engine starts again with messages, in which the other end does the copying.
                return if shared.abandon() { Started::Unsupported } else { Started::Pending };
            }
            match shared.step() {
                // SAFETY: the chunk is claimed, and the operation has not finished.
                Step::Copy(chunk) => self.failed = !unsafe { self.plan.copy_chunk(cma, chunk) },
                Step::Wait => break,
                Step::Done => return Started::Done(0),
            }
        }
        Started::Pending
    }
}

/// A peer's copy that this device helps with.
struct Helped {
    peer: Peer,
    plan: Plan,
    slot: usize,
    generation: u64,
}

impl Helped {
    /// True if there may be more to do.
    fn advance(&self, outbound: &mut Outbound) -> bool {
        let shared = &outbound.segment.copies[self.slot];
        outbound.cma.allows(self.plan.direction)
            && (0..self.plan.chunks_per_stint()).all(|_| {
                let Some(chunk) = shared.help(self.generation) else { return false };
                // SAFETY: the initiator keeps the operation unfinished while the claim stands.
                let copied = unsafe { self.plan.copy_chunk(&mut outbound.cma, chunk) };
                shared.helped(copied);
                copied
            })
    }
}

pub(super) struct Copies {
    initiated: Vec<Initiated>,
    helped: VecDeque<Helped>,
    free_slots: Vec<usize>,
}

impl Copies {
    pub(super) fn new() -> Self {
        let free_slots = (0..SHARED_COPIES).collect();
        Self { initiated: Vec::new(), helped: VecDeque::new(), free_slots }
    }

    #[inline(always)]
    pub(super) fn is_idle(&self) -> bool {
        self.initiated.is_empty() && self.helped.is_empty()
    }

    /// # Safety
    /// As for [`Transport::start`](crate::transport::Transport::start).
    pub(super) unsafe fn start(
        &mut self,
        own: &Layout,
        outbound: &mut Outbound,
        (peer, id): (Peer, OperationId),
        operation: &Operation,
    ) -> Started {
        let (direction, local) = match *operation {
            Operation::Put { from, .. } => (Direction::Write, from.cast::<u8>().cast_mut()),
            Operation::Get { to, .. } => (Direction::Read, to.cast()),
            Operation::Atomic { .. } => return Started::Unsupported,
        };
        let (remote, len) = operation.target();
        if len < SHARE_FROM || !outbound.cma.allows(direction) {
            // SAFETY: the caller's promise.
            let copied = unsafe { outbound.cma.copy(direction, local, remote.address, len) };
            return if copied { Started::Done(0) } else { Started::Unsupported };
        }
        let Some(&slot) = self.free_slots.last() else { return Started::Busy };
        let plan = Plan { direction, local: local as usize, remote: remote.address, len };
        let invitation = Invitation {
            generation: own.copies[slot].begin(len.div_ceil(plan.chunk_len())).into(),
            initiator_address: (local as u64).into(),
            helper_address: remote.address.into(),
            len: (len as u64).into(),
            slot: slot as u8,
            helper_writes: (direction == Direction::Read).into(),
        };
        // With a full ring, this end copies alone.
        outbound.send(&Outgoing::new(INVITATION, invitation.as_bytes(), &[]));
        let mut copy = Initiated { peer, id, plan, slot, failed: false };
        let started = copy.advance(&own.copies[slot], &mut outbound.cma);
        if matches!(started, Started::Pending) {
            self.free_slots.pop();
            self.initiated.push(copy);
        }
        started
    }

    /// Takes up an invitation. False if it is malformed.
    pub(super) fn help(&mut self, links: &mut Links, peer: Peer, invitation: &[u8]) -> bool {
        let Ok(invitation) = Invitation::read_from_bytes(invitation) else { return false };
        let plan = Plan {
            direction: if invitation.helper_writes != 0 {
                Direction::Write
            } else {
                Direction::Read
            },
            local: invitation.helper_address.get() as usize,
            remote: invitation.initiator_address.get(),
            len: invitation.len.get() as usize,
        };
        let slot = usize::from(invitation.slot);
        if slot >= SHARED_COPIES || plan.len < SHARE_FROM {
            return false;
        }
        self.help_with(links, Helped { peer, plan, slot, generation: invitation.generation.get() });
        true
    }

    fn help_with(&mut self, links: &mut Links, copy: Helped) {
        if links.outbound(copy.peer).is_some_and(|outbound| copy.advance(outbound)) {
            self.helped.push_back(copy);
        }
    }

    pub(super) fn progress(&mut self, own: &Layout, links: &mut Links, host: &mut Host<'_>) {
        self.initiated.retain_mut(|copy| {
            let shared = &own.copies[copy.slot];
            let outcome = match links.outbound(copy.peer) {
                Some(outbound) => copy.advance(shared, &mut outbound.cma),
                // The peer has gone, so it is not copying; the engine will hear of that too.
                None if !copy.failed && shared.step() == Step::Done => Started::Done(0),
                None => Started::Unsupported,
            };
            match outcome {
                Started::Pending => return true,
                Started::Done(value) => host.finished(copy.id, Ok(value)),
                _ => host.emulate(copy.id),
            }
            self.free_slots.push(copy.slot);
            false
        });
        if let Some(copy) = self.helped.pop_front() {
            self.help_with(links, copy);
        }
    }

    /// Gives up on every copy. True once no helper is touching their buffers.
    pub(super) fn abandon(&mut self, own: &Layout, links: &mut Links) -> bool {
        self.initiated
            .retain(|copy| !own.copies[copy.slot].abandon() && links.outbound(copy.peer).is_some());
        self.initiated.is_empty()
    }
}
