//! Moves this end's GPU memory in pieces, each by a copy to or from a slab and a transfer of that.

use std::collections::{HashMap, VecDeque};
use std::ptr::slice_from_raw_parts_mut;

use bytelane_cuda::Context;

use super::copies::Flow;
use super::slabs::{SLAB, Slabs};
use super::{GpuWork, Job, JobId, context_of, post_part};
use crate::messaging::requests::Stage;
use crate::messaging::rma::Advance;
use crate::messaging::{Messenger, RequestId, Work};
use crate::transport::{Operation, Remote};
use crate::{Error, Peer, Result};

/// An operation that is being staged.
struct Staged {
    operation: Operation,
    context: Context,
    /// The bytes whose pieces have started, and how many pieces have yet to end.
    started: usize,
    running: usize,
    failure: Option<Error>,
}

impl Staged {
    fn has_more(&self) -> bool {
        self.failure.is_none() && self.started < self.operation.target().1
    }
}

pub(super) struct Piece {
    whole: RequestId,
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
    waiting: VecDeque<RequestId>,
}

#[derive(Default)]
pub(super) struct Staging {
    staged: HashMap<RequestId, Staged>,
    /// For targets in host memory, and in GPU memory. The latter's pieces wait for slabs at the
    /// target, so with one pool two ends could wait for each other.
    pools: [Pool; 2],
}

impl Staging {
    pub(super) fn is_idle(&self) -> bool {
        self.staged.is_empty()
    }

    pub(super) fn give_back(&mut self, piece: Piece) {
        self.pools[piece.pool].slabs.as_mut().expect("a slab came from it").free.push(piece.slab);
    }

    /// Their pieces must have been given back.
    pub(super) fn forget(&mut self, is_gone: impl Fn(RequestId) -> bool) {
        self.staged.retain(|&request, _| !is_gone(request));
        self.pools.iter_mut().for_each(|pool| pool.waiting.retain(|&request| !is_gone(request)));
    }

    fn next_piece(&mut self, pool: usize) -> Option<Piece> {
        let Pool { slabs, waiting } = &mut self.pools[pool];
        let (&request, slab) = (waiting.front()?, slabs.as_mut()?.free.pop()?);
        let whole = self.staged.get_mut(&request).expect("it waits only while it is staged");
        let (offset, len) = (whole.started, SLAB.min(whole.operation.target().1 - whole.started));
        (whole.started, whole.running) = (offset + len, whole.running + 1);
        if !whole.has_more() {
            waiting.pop_front();
        }
        Some(Piece { whole: request, pool, slab, offset, len, is_halfway: false })
    }

    /// The result of the piece's operation, if that has ended with it.
    fn end_piece(&mut self, piece: Piece, result: Result<()>) -> Option<Result<u64>> {
        let request = piece.whole;
        let whole = self.staged.get_mut(&request).expect("it outlasts its pieces");
        whole.running -= 1;
        if let Err(error) = result {
            whole.failure.get_or_insert(error);
            self.pools[piece.pool].waiting.retain(|&waiting| waiting != request);
        }
        let has_ended = whole.running == 0 && !whole.has_more();
        self.give_back(piece);
        has_ended.then_some(())?;
        Some(self.staged.remove(&request)?.failure.map_or(Ok(0), Err))
    }
}

impl GpuWork {
    pub(super) fn stage(
        &mut self,
        messenger: &mut Messenger,
        request: RequestId,
        operation: Operation,
    ) -> Advance {
        let (local, len) = operation.local();
        let pool = &mut self.staging.pools[usize::from(operation.target().0.key.is_gpu())];
        let context = context_of(local.address as _, len).and_then(|context| {
            if pool.slabs.as_ref().is_none_or(Slabs::have_gone) {
                pool.slabs = Some(Slabs::new(context, &self.target.0)?);
            }
            Ok(context)
        });
        let context = match context {
            Ok(context) => context,
            Err(error) => return Advance::Ended(Err(error)),
        };
        pool.waiting.push_back(request);
        let whole = Staged { operation, context, started: 0, running: 0, failure: None };
        self.staging.staged.insert(request, whole);
        // Only its pieces ask anything of the target.
        messenger.requests[request].work = Work::Transfer(operation, Stage::Staged);
        messenger.peers[messenger.requests[request].transfer().0].emulated -= 1;
        messenger.activity.moved = true;
        Advance::Launched
    }

    pub(super) fn start_pieces(&mut self, messenger: &mut Messenger) {
        for pool in 0..self.staging.pools.len() {
            while let Some(piece) = self.staging.next_piece(pool) {
                let (id, peer) = (self.new_job_id(), messenger.requests[piece.whole].transfer().0);
                self.start_leg(messenger, id, peer, piece);
            }
        }
    }

    /// Starts filling the piece's slab, or emptying it.
    fn start_leg(&mut self, messenger: &mut Messenger, id: JobId, peer: Peer, piece: Piece) {
        let Staged { operation, context, .. } = self.staging.staged[&piece.whole];
        let memory = |at: Remote| slice_from_raw_parts_mut(at.address as *mut u8, piece.len);
        let (gpu, slab) = (memory(operation.local().0.offset(piece.offset)), memory(piece.slab));
        let (remote, local_key) = (operation.target().0.offset(piece.offset), piece.slab.key);
        let copies = &mut self.copies;
        // SAFETY: the poster keeps its memory until the operation's last piece has ended, and the
        // slab is the piece's until then.
        let started = unsafe {
            match (matches!(operation, Operation::Put { .. }), piece.is_halfway) {
                (true, false) => copies.start((context, Flow::Out), gpu, slab.cast(), id),
                (true, true) => post_part(
                    messenger,
                    peer,
                    Operation::Put { from: slab, local_key, to: remote },
                    id,
                ),
                (false, false) => post_part(
                    messenger,
                    peer,
                    Operation::Get { from: remote, to: slab, local_key },
                    id,
                ),
                (false, true) => copies.start((context, Flow::In), slab, gpu.cast(), id),
            }
        };
        match started {
            Ok(()) => _ = self.jobs.insert(id, (peer, Job::Piece(piece))),
            failed => self.advance_piece(messenger, id, peer, piece, failed),
        }
    }

    pub(super) fn advance_piece(
        &mut self,
        messenger: &mut Messenger,
        id: JobId,
        peer: Peer,
        piece: Piece,
        leg: Result<()>,
    ) {
        if leg.is_ok() && !piece.is_halfway {
            return self.start_leg(messenger, id, peer, Piece { is_halfway: true, ..piece });
        }
        let whole = piece.whole;
        if let Some(result) = self.staging.end_piece(piece, leg) {
            messenger.end(whole, result, None);
        }
    }
}
