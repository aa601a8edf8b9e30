//! Moves this end's GPU memory in pieces, each by a copy to or from a slab and a transfer of that.

use std::collections::{HashMap, VecDeque};
use std::ptr::slice_from_raw_parts_mut;

use bytelane_cuda::Context;

use super::copies::Flow;
use super::slabs::{SLAB, Slabs};
use super::{Job, JobId, context_of};
use crate::raw::backlog::Advance;
use crate::raw::descriptors::{DescriptorIndex, Stage, Work};
use crate::raw::state::State;
use crate::transport::{Operation, Remote};
use crate::{Error, Peer, Result};

/// An operation that is being staged.
struct Whole {
    operation: Operation,
    context: Context,
    /// The bytes whose pieces have started, and how many pieces have yet to end.
    started: usize,
    running: usize,
    failure: Option<Error>,
}

impl Whole {
    fn has_more(&self) -> bool {
        self.failure.is_none() && self.started < self.operation.target().1
    }
}

pub(super) struct Piece {
    whole: DescriptorIndex,
    pool: usize,
    slab: Remote,
    offset: usize,
    len: usize,
    /// Its bytes are in the slab.
    is_halfway: bool,
}

#[derive(Default)]
struct Pool {
    slabs: Option<Slabs>,
    /// The operations that have pieces to start.
    waiting: VecDeque<DescriptorIndex>,
}

#[derive(Default)]
pub(super) struct Staging {
    wholes: HashMap<DescriptorIndex, Whole>,
    /// For targets in host memory, and in GPU memory. The latter's pieces wait for slabs at the
    /// target, so with one pool two ends could wait for each other.
    pools: [Pool; 2],
}

impl Staging {
    pub(super) fn is_idle(&self) -> bool {
        self.wholes.is_empty()
    }

    pub(super) fn give_back(&mut self, piece: Piece) {
        self.pools[piece.pool].slabs.as_mut().expect("a slab came from it").free.push(piece.slab);
    }

    /// Their pieces must have been given back.
    pub(super) fn forget(&mut self, is_gone: impl Fn(DescriptorIndex) -> bool) {
        self.wholes.retain(|&index, _| !is_gone(index));
        self.pools.iter_mut().for_each(|pool| pool.waiting.retain(|&index| !is_gone(index)));
    }

    fn next_piece(&mut self, pool: usize) -> Option<Piece> {
        let Pool { slabs, waiting } = &mut self.pools[pool];
        let (&index, slab) = (waiting.front()?, slabs.as_mut()?.free.pop()?);
        let whole = self.wholes.get_mut(&index).expect("it waits only while it is staged");
        let (offset, len) = (whole.started, SLAB.min(whole.operation.target().1 - whole.started));
        (whole.started, whole.running) = (offset + len, whole.running + 1);
        if !whole.has_more() {
            waiting.pop_front();
        }
        Some(Piece { whole: index, pool, slab, offset, len, is_halfway: false })
    }

    /// The result of the piece's operation, if that has ended with it.
    fn end_piece(&mut self, piece: Piece, result: Result<()>) -> Option<Result<u64>> {
        let index = piece.whole;
        let whole = self.wholes.get_mut(&index).expect("it outlasts its pieces");
        whole.running -= 1;
        if let Err(error) = result {
            whole.failure.get_or_insert(error);
            self.pools[piece.pool].waiting.retain(|&waiting| waiting != index);
        }
        let has_ended = whole.running == 0 && !whole.has_more();
        self.give_back(piece);
        has_ended.then_some(())?;
        Some(self.wholes.remove(&index)?.failure.map_or(Ok(0), Err))
    }
}

impl State {
    pub(super) fn stage(&mut self, index: DescriptorIndex, operation: Operation) -> Advance {
        let (local, len) = operation.local();
        let pool = &mut self.gpu.staging.pools[usize::from(operation.target().0.key.is_gpu())];
        let context = context_of(local.address as _, len).and_then(|context| {
            if pool.slabs.as_ref().is_none_or(Slabs::have_gone) {
                pool.slabs = Some(Slabs::new(context, &self.regions)?);
            }
            Ok(context)
        });
        let context = match context {
            Ok(context) => context,
            Err(error) => return Advance::Ended(Err(error)),
        };
        pool.waiting.push_back(index);
        let whole = Whole { operation, context, started: 0, running: 0, failure: None };
        self.gpu.staging.wholes.insert(index, whole);
        // Only its pieces ask anything of the target.
        self.descriptors[index].work = Work::Rma(operation, Stage::Staged);
        self.peers[self.descriptors[index].peer].emulated -= 1;
        self.moved = true;
        Advance::Launched
    }

    pub(super) fn start_pieces(&mut self) {
        for pool in 0..self.gpu.staging.pools.len() {
            while let Some(piece) = self.gpu.staging.next_piece(pool) {
                let (id, peer) = (self.gpu.new_job_id(), self.descriptors[piece.whole].peer);
                self.start_leg(id, peer, piece);
            }
        }
    }

    /// Starts filling the piece's slab, or emptying it.
    fn start_leg(&mut self, id: JobId, peer: Peer, piece: Piece) {
        let Whole { operation, context, .. } = self.gpu.staging.wholes[&piece.whole];
        let memory = |at: Remote| slice_from_raw_parts_mut(at.address as *mut u8, piece.len);
        let (gpu, slab) = (memory(operation.local().0.offset(piece.offset)), memory(piece.slab));
        let (remote, local_key) = (operation.target().0.offset(piece.offset), piece.slab.key);
        let copies = &mut self.gpu.copies;
        // SAFETY: the poster keeps its memory until the operation's last piece has ended, and the
        // slab is the piece's until then.
        let started = unsafe {
            match (matches!(operation, Operation::Put { .. }), piece.is_halfway) {
                (true, false) => copies.start((context, Flow::Out), gpu, slab.cast(), id),
                (true, true) => {
                    self.post_own(peer, Operation::Put { from: slab, local_key, to: remote }, id)
                }
                (false, false) => {
                    self.post_own(peer, Operation::Get { from: remote, to: slab, local_key }, id)
                }
                (false, true) => copies.start((context, Flow::In), slab, gpu.cast(), id),
            }
        };
        match started {
            Ok(()) => _ = self.gpu.jobs.insert(id, (peer, Job::Piece(piece))),
            failed => self.advance_piece(id, peer, piece, failed),
        }
    }

    pub(super) fn advance_piece(&mut self, id: JobId, peer: Peer, piece: Piece, leg: Result<()>) {
        if leg.is_ok() && !piece.is_halfway {
            return self.start_leg(id, peer, Piece { is_halfway: true, ..piece });
        }
        let whole = piece.whole;
        if let Some(result) = self.gpu.staging.end_piece(piece, leg) {
            self.complete(whole, result);
        }
    }
}
