//! Direct puts and gets. Both ends work on a large one: see [`super::shared_copy`].

use std::collections::VecDeque;
use std::sync::Arc;

use rustix::param::page_size;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::INVITATION;
use super::cma::Direction;
use super::link::Links;
use super::outbound::Outbound;
use super::reach::Reach;
use super::segment::{SHARED_COPIES, Segment};
use super::shared_copy::{MAX_CHUNKS, SharedCopy, Step};
use crate::Peer;
use crate::memory::arena::View;
use crate::memory::regions::Regions;
use crate::transport::{Host, Operation, OperationId, Outgoing, Remote, Started};

/// Below this, a second system call costs more than a second core saves.
const SHARE_FROM: usize = 16 << 10;

/// Below this, one core's `memcpy` is over before the other has heard of it.
const SHARE_MAPPED_PUT_FROM: usize = 128 << 10;

/// What the helper writes must cross to the reader's cache later, so sharing pays only once the
/// bytes no longer fit there.
const SHARE_MAPPED_GET_FROM: usize = 1 << 20;

/// Larger chunks save system calls; smaller ones let a late helper join in.
const LARGEST_CHUNK: usize = 256 << 10;

/// Bytes copied in one call, so that a huge transfer does not stop all other traffic.
const STINT: usize = 4 << 20;

/// A copy, as one of its ends sees it.
#[derive(Clone, Copy)]
struct Plan {
    direction: Direction,
    local: Remote,
    remote: Remote,
    len: usize,
}

impl Plan {
    fn chunk_len(&self) -> usize {
        let half = self.len.div_ceil(2).min(LARGEST_CHUNK);
        half.max(self.len.div_ceil(MAX_CHUNKS)).next_multiple_of(page_size())
    }

    fn chunk(&self, index: usize) -> Self {
        let start = index.saturating_mul(self.chunk_len()).min(self.len);
        let (local, remote) = (self.local.offset(start), self.remote.offset(start));
        Self { local, remote, len: self.chunk_len().min(self.len - start), ..*self }
    }

    fn chunks_per_stint(&self) -> usize {
        STINT.div_ceil(self.chunk_len())
    }

    fn is_within(&self, reach: &mut Reach) -> bool {
        reach.allows(self.direction, self.remote, self.len)
    }

    fn is_worth_sharing(&self, reach: &mut Reach) -> bool {
        let least = match (reach.maps(self.remote, self.len), self.direction) {
            (false, _) => SHARE_FROM,
            (true, Direction::Write) => SHARE_MAPPED_PUT_FROM,
            (true, Direction::Read) => SHARE_MAPPED_GET_FROM,
        };
        self.len >= least && self.len > page_size()
    }

    /// # Safety
    /// Both ends' memory must be valid, and this end's to copy.
    unsafe fn copy(&self, reach: &mut Reach) -> bool {
        // SAFETY: the caller's promise.
        unsafe { reach.copy(self.direction, self.local.address as _, self.remote, self.len) }
    }

    /// Like [`copy`](Self::copy), for a helper, whose program may release its extent at any time.
    ///
    /// # Safety
    /// As for `copy`, but for a local extent.
    unsafe fn copy_as_helper(&self, own_arena: Option<&mut View>, reach: &mut Reach) -> bool {
        // SAFETY: the caller vouches for plain memory, and the view for an extent.
        let mut copy = |local| unsafe { reach.copy(self.direction, local, self.remote, self.len) };
        if !self.local.key.is_mappable() {
            return copy(self.local.address as _);
        }
        let access = own_arena.and_then(|arena| arena.with(self.local, self.len, copy).ok());
        access.is_some_and(|access| access.value && access.intact)
    }
}

/// Asks the other end to help. Each end's memory is a key and an address.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Invitation {
    generation: U64,
    initiator: [U64; 2],
    helper: [U64; 2],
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
    fn advance(&mut self, shared: &SharedCopy, reach: &mut Reach) -> Started {
        for _ in 0..self.plan.chunks_per_stint() {
            if self.failed {
                // The engine starts again with messages, in which the other end does the copying.
                return if shared.abandon() { Started::Unsupported } else { Started::Pending };
            }
            match shared.step() {
                // SAFETY: the chunk is claimed, and the operation has not finished.
                Step::Copy(chunk) => self.failed = !unsafe { self.plan.chunk(chunk).copy(reach) },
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
    fn advance(&self, mut own_arena: Option<&mut View>, outbound: &mut Outbound) -> bool {
        let shared = &outbound.segment.copies[self.slot];
        self.plan.is_within(&mut outbound.reach)
            && (0..self.plan.chunks_per_stint()).all(|_| {
                let Some(chunk) = shared.help(self.generation) else { return false };
                let (chunk, own_arena) = (self.plan.chunk(chunk), own_arena.as_deref_mut());
                // SAFETY: the initiator keeps the operation unfinished while the claim stands.
                let copied = unsafe { chunk.copy_as_helper(own_arena, &mut outbound.reach) };
                shared.helped(copied);
                copied
            })
    }
}

pub(super) struct Copies {
    initiated: Vec<Initiated>,
    helped: VecDeque<Helped>,
    free_slots: Vec<usize>,
    own_arena: Option<View>,
    regions: Arc<Regions>,
    /// An invitation has come since this was last cleared.
    pub(super) invited: bool,
}

impl Copies {
    pub(super) fn new(own_arena: Option<View>, regions: Arc<Regions>) -> Self {
        let free_slots = (0..SHARED_COPIES).collect();
        Self {
            initiated: Vec::new(),
            helped: VecDeque::new(),
            free_slots,
            own_arena,
            regions,
            invited: false,
        }
    }

    #[inline(always)]
    pub(super) fn is_idle(&self) -> bool {
        self.initiated.is_empty() && self.helped.is_empty()
    }

    /// # Safety
    /// As for [`Transport::start`](crate::transport::Transport::start).
    pub(super) unsafe fn start(
        &mut self,
        own: &Segment,
        outbound: &mut Outbound,
        (peer, id): (Peer, OperationId),
        operation: &Operation,
    ) -> Started {
        let (direction, key, local) = match *operation {
            Operation::Put { from, local_key, .. } => (Direction::Write, local_key, from),
            Operation::Get { to, local_key, .. } => (Direction::Read, local_key, to.cast_const()),
            Operation::Atomic { atomic, at } => {
                return outbound
                    .reach
                    .atomic(atomic, at)
                    .map_or(Started::Unsupported, Started::Done);
            }
        };
        let local = Remote { key, address: local.cast::<u8>() as u64 };
        let (remote, len) = operation.target();
        let plan = Plan { direction, local, remote, len };
        let is_shared = plan.is_worth_sharing(&mut outbound.reach)
            && plan.is_within(&mut outbound.reach)
            && (len > STINT || !outbound.copy_backoff.keeps_next_copy());
        if !is_shared {
            // SAFETY: the caller's promise.
            let copied = unsafe { plan.copy(&mut outbound.reach) };
            return if copied { Started::Done(0) } else { Started::Unsupported };
        }
        let Some(&slot) = self.free_slots.last() else { return Started::Busy };
        let chunks = len.div_ceil(plan.chunk_len());
        let invitation = Invitation {
            generation: own.copies[slot].begin(chunks).into(),
            initiator: local.to_wire(),
            helper: remote.to_wire(),
            len: (len as u64).into(),
            slot: slot as u8,
            helper_writes: (direction == Direction::Read).into(),
        };
        // With a full ring, this end copies alone.
        outbound.send(&Outgoing::new(INVITATION, invitation.as_bytes(), &[]));
        let mut copy = Initiated { peer, id, plan, slot, failed: false };
        let started = copy.advance(&own.copies[slot], &mut outbound.reach);
        outbound.copy_backoff.note_invitation(own.copies[slot].has_had_help(chunks));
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
            local: Remote::from_wire(invitation.helper),
            remote: Remote::from_wire(invitation.initiator),
            len: invitation.len.get() as usize,
        };
        let slot = usize::from(invitation.slot);
        if slot >= SHARED_COPIES || plan.len < SHARE_FROM {
            return false;
        }
        // The region may have gone since the copy ended, so its absence is no fault.
        if let Some((_, None)) = self.regions.holding(plan.local, plan.len as u64) {
            let generation = invitation.generation.get();
            self.help_with(links, Helped { peer, plan, slot, generation });
        }
        true
    }

    fn help_with(&mut self, links: &mut Links, copy: Helped) {
        self.invited = true;
        let own_arena = self.own_arena.as_mut();
        if links.outbound(copy.peer).is_some_and(|outbound| copy.advance(own_arena, outbound)) {
            self.helped.push_back(copy);
        }
    }

    pub(super) fn progress(&mut self, own: &Segment, links: &mut Links, host: &mut Host<'_>) {
        self.initiated.retain_mut(|copy| {
            let shared = &own.copies[copy.slot];
            let outcome = match links.outbound(copy.peer) {
                Some(outbound) => copy.advance(shared, &mut outbound.reach),
                // The peer has gone, so it is not copying; the engine will hear of that too.
                None if !copy.failed && shared.step() == Step::Done => Started::Done(0),
                None => Started::Unsupported,
            };
            let target = (copy.plan.remote, copy.plan.len);
            match outcome {
                Started::Pending => return true,
                Started::Done(value) => host.finished(copy.id, Ok(value)),
                _ => match links.lacking(copy.peer, target) {
                    Some(error) => host.finished(copy.id, Err(error)),
                    None => host.emulate(copy.id),
                },
            }
            self.free_slots.push(copy.slot);
            false
        });
        if let Some(copy) = self.helped.pop_front() {
            self.help_with(links, copy);
        }
    }

    /// Unpins the extents of this process's that have been released.
    pub(super) fn sweep(&mut self) {
        self.own_arena.iter_mut().for_each(View::sweep);
    }

    /// Gives up on every copy. True once no helper is touching their buffers.
    pub(super) fn abandon(&mut self, own: &Segment, links: &Links) -> bool {
        self.initiated.retain(|copy| !own.copies[copy.slot].abandon() && !links.is_gone(copy.peer));
        self.initiated.is_empty()
    }
}
