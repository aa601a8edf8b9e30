//! Puts, gets and atomics: by the transport if it can, and otherwise by messages or [`gpu`] copies.
//!
//! The target serves those messages when it polls. If an answer is overdue, the initiator reminds the
//! target's service thread, so the target's program need not take part.

mod gpu;
mod initiator;
#[cfg(test)]
mod malformed;
mod pipeline;
mod target;
mod wire;

use std::sync::Arc;

use zerocopy::FromBytes;

use self::gpu::GpuWork;
use self::pipeline::Pipelines;
pub(super) use self::target::Reply;
use self::target::Target;
use super::requests::Stage;
use super::{BATCH, Issued, Messenger, Owner, Request, RequestId, Work};
use crate::memory::Memory;
use crate::memory::regions::Regions;
use crate::transport::{Operation, OperationId, Remote, Started};
use crate::{Error, Peer, Result};

/// So many pieces go out, and then so many come in, so that two devices can pipeline to each other.
pub(crate) const PIECES_PER_TURN: usize = 4;

/// Where a transfer stands after an attempt to move it on.
enum Advance {
    /// The transport has no room.
    Blocked,
    /// Part of it went out, and more is to go.
    Partial,
    /// It is out of its peer's queue, and will be answered.
    Launched,
    Ended(Result<u64>),
}

pub(crate) struct Rma {
    target: Target,
    pipelines: Pipelines,
    pub(crate) gpu: Box<GpuWork>,
}

impl Rma {
    pub(crate) fn new(regions: Arc<Regions>, follows_default_stream: bool) -> Self {
        let target = Target(regions);
        Self {
            gpu: Box::new(GpuWork::new(target.clone(), follows_default_stream)),
            target,
            pipelines: Pipelines::default(),
        }
    }

    /// Whether peers may get this range of this process's memory.
    pub(crate) fn offers(&self, start: Remote, len: usize) -> bool {
        self.target.0.holding(start, len as u64).is_some()
    }

    /// # Safety
    /// The local memory must stay valid, for any thread, and otherwise unused until the request
    /// ends. The remote range must lie in memory that the peer offers.
    pub(crate) unsafe fn post(
        &mut self,
        messenger: &mut Messenger,
        peer: Peer,
        operation: Operation,
        owner: Owner,
    ) -> Result<Issued> {
        // SAFETY: the caller's promise.
        unsafe { self.start(messenger, peer, (operation, false), owner) }
    }

    /// A get for the receiver of a rendezvous, which may go through a [`pipeline`].
    ///
    /// # Safety
    /// As for [`post`](Self::post).
    pub(crate) unsafe fn fetch(
        &mut self,
        messenger: &mut Messenger,
        peer: Peer,
        (from, to): (Remote, Memory),
        owner: Owner,
    ) -> Result<Issued> {
        let get = Operation::Get { from, to: to.bytes, local_key: to.key };
        // SAFETY: the caller's promise.
        unsafe { self.start(messenger, peer, (get, true), owner) }
    }

    /// Whether there are gets that this end can finish alone, and should before it does other things.
    #[inline]
    pub(crate) fn is_pipelining(&self) -> bool {
        !self.pipelines.is_empty()
    }

    unsafe fn start(
        &mut self,
        messenger: &mut Messenger,
        peer: Peer,
        (operation, is_awaited): (Operation, bool),
        owner: Owner,
    ) -> Result<Issued> {
        let (remote, len) = operation.target();
        if matches!(operation, Operation::Atomic { .. }) {
            check_word(remote, len)?;
        }
        if len == 0 {
            return messenger.peers[peer].check().map(|()| Issued::Done(0));
        }
        let id = open(messenger, peer, operation, owner)?;
        messenger.requests[id].is_awaited = is_awaited;
        messenger.peers[peer].traffic.transfers.add(len);
        messenger.peers[peer].fetched +=
            if matches!(operation, Operation::Get { .. }) { len as u64 } else { 0 };
        if operation.involves_gpu() && self.gpu.follows_default_stream {
            self.gpu.start_in_order(messenger, id);
        } else {
            let is_first = messenger.peers[peer].transfers.is_empty();
            match if is_first { self.advance(messenger, id) } else { Advance::Blocked } {
                Advance::Ended(result) => {
                    messenger.settle(id);
                    messenger.requests.discard(id);
                    return result.map(Issued::Done);
                }
                Advance::Launched => messenger.peers.list(peer),
                Advance::Blocked | Advance::Partial => {
                    messenger.backlogged += 1;
                    enqueue(messenger, id);
                }
            }
        }
        messenger.watch.unfinished();
        Ok(Issued::Pending(id))
    }

    /// Takes a transport's word that it has ended a transfer, or with no result, has let go of it.
    pub(crate) fn take_back(
        &mut self,
        messenger: &mut Messenger,
        id: OperationId,
        result: Option<Result<u64>>,
    ) {
        let id = RequestId::from_bits(id.request);
        let work = messenger.requests.get(id).map(|request| &request.work);
        match (work, result) {
            (Some(Work::Transfer(_, Stage::Native)), Some(result)) => {
                messenger.end(id, result, None)
            }
            (Some(Work::Transfer(_, Stage::Native)), None) => {
                initiator::begin(messenger, id);
                enqueue(messenger, id);
            }
            _ => {}
        }
    }

    /// Acts on a command or an answer. Nothing if it is malformed.
    pub(crate) fn take_message(
        &mut self,
        messenger: &mut Messenger,
        peer: Peer,
        tag: u16,
        bytes: &[u8],
    ) -> Option<()> {
        if tag == wire::PIECE {
            return self.pipelines.take_piece(messenger, peer, bytes);
        }
        if let wire::DATA | wire::DONE | wire::DENIED | wire::DECLINED | wire::FAILED = tag {
            let on_decline = |messenger: &mut _, id, why| self.gpu.take_decline(messenger, id, why);
            return initiator::take_answer(messenger, (peer, tag, bytes), on_decline);
        }
        let (command, rest) = wire::Command::read_from_prefix(bytes).ok()?;
        match tag {
            wire::DELEGATED_PUT | wire::DELEGATED_GET => {
                self.gpu.serve(messenger, peer, (tag, command, rest))
            }
            _ => self.target.serve(messenger, peer, (tag, command, rest)),
        }
    }

    /// Advances GPU copies, and all that waits in the peers' queues.
    pub(crate) fn progress(&mut self, messenger: &mut Messenger) {
        if !self.gpu.is_idle() {
            self.gpu.progress(messenger);
        }
        if self.is_pipelining() {
            self.pipelines.progress(messenger);
        }
        messenger.drain_all(|messenger, peer| {
            self.target.drain_replies(messenger, peer) & self.drain_transfers(messenger, peer)
        });
    }

    /// True if none is left.
    fn drain_transfers(&mut self, messenger: &mut Messenger, peer: Peer) -> bool {
        for _ in 0..BATCH {
            let Some(&id) = messenger.peers[peer].transfers.front() else { return true };
            match self.advance(messenger, id) {
                Advance::Blocked => break,
                Advance::Partial => continue,
                Advance::Launched => {}
                Advance::Ended(result) => messenger.end(id, result, None),
            }
            messenger.peers[peer].transfers.pop_front();
        }
        false
    }

    fn advance(&mut self, messenger: &mut Messenger, id: RequestId) -> Advance {
        let (peer, operation, &mut stage) = messenger.requests[id].transfer();
        if stage == Stage::Unstarted && self.pipelines.try_start(messenger, id) {
            return Advance::Launched;
        }
        if stage == Stage::Unstarted {
            let reaches_gpu = messenger.peers[peer].route.capabilities.reaches_gpu;
            let is_rendezvous = matches!(messenger.requests[id].owner, Owner::Matcher(_));
            let operation_id = OperationId { request: id.to_bits(), is_rendezvous };
            let is_movable = operation.target().0.is_movable();
            let started = match (operation.involves_gpu() && !reaches_gpu) || is_movable {
                true => Started::Unsupported,
                // SAFETY: the poster keeps the memory valid until the request ends.
                false => unsafe { messenger.transport(peer).start(peer, &operation, operation_id) },
            };
            match started {
                Started::Done(value) => return Advance::Ended(Ok(value)),
                Started::Failed(error) => return Advance::Ended(Err(error)),
                Started::Busy => return Advance::Blocked,
                Started::Pending => {
                    messenger.requests[id].work = Work::Transfer(operation, Stage::Native);
                    return Advance::Launched;
                }
                Started::Unsupported => initiator::begin(messenger, id),
            }
        }
        match operation.involves_gpu() {
            true => self.gpu.start(messenger, id),
            false => initiator::send_next(messenger, id),
        }
    }
}

fn open(messenger: &mut Messenger, peer: Peer, what: Operation, owner: Owner) -> Result<RequestId> {
    messenger.open(Request::new(Some(peer), owner, Work::Transfer(what, Stage::Unstarted)))
}

fn enqueue(messenger: &mut Messenger, id: RequestId) {
    let (peer, ..) = messenger.requests[id].transfer();
    messenger.peers[peer].transfers.push_back(id);
    messenger.peers.list(peer);
}

fn check_word(word: Remote, len: usize) -> Result<()> {
    if word.key.is_gpu() {
        Err(Error::Invalid("atomics do not work on GPU memory; keep the word on the host".into()))
    } else if !word.address.is_multiple_of(len as u64) {
        Err(Error::Invalid(format!(
            "an atomic on {len} bytes needs an address that is a multiple of {len}, not {:#x}",
            word.address
        )))
    } else {
        Ok(())
    }
}
