//! Puts and gets that involve GPU memory, where no NIC does them directly.
//!
//! | The GPU memory is | So |
//! |---|---|
//! | At this end only | It is [`staging`]: pieces pass through pinned slabs, and the transport moves those |
//! | At the target only | The target does the opposite transfer, by [`delegation`], and stages that |
//! | At both ends, on one node | The target is sent an IPC token, and its GPU copies |
//! | At both ends, otherwise | This end stages, and delegates each piece |
//!
//! An engine that keeps an [`ordering`] with the default stream delegates all of the last kind.
//!
//! So only a process that owns GPU memory ever calls CUDA, and a region's bounds and lifetime are
//! checked where it lives.

mod copies;
mod delegation;
mod ordering;
mod slabs;
mod staging;

use std::collections::{HashMap, VecDeque};

use bytelane_cuda::{Context, Exporter, Location};

use self::copies::Copies;
use self::delegation::Guest;
pub(super) use self::delegation::{DECLINED, DELEGATED_GET, DELEGATED_PUT, FAILED};
use self::ordering::Waiter;
use self::staging::{Piece, Staging};
use super::backlog::Advance;
use super::descriptors::{DescriptorIndex, Descriptors};
use super::routes::Route;
use super::state::{BATCH, State};
use crate::transport::Operation;
use crate::{Error, Peer, Result};

/// The context of a job's copies and operations, of which it has one at a time.
type JobId = u64;

enum Job {
    Piece(Piece),
    Guest(Guest),
    Waiter(Waiter),
}

/// How GPU memory has reached one peer.
#[derive(Default)]
struct Ways {
    by_ipc: bool,
    staged: bool,
    /// The peer cannot open tokens, so it is sent no more.
    declines: bool,
    /// Why IPC last failed.
    fallback: Option<String>,
    /// Whose memory this process has open.
    exporter: Option<Exporter>,
}

#[derive(Default)]
pub(super) struct GpuWork {
    // Dropped first, since that waits for the copies.
    copies: Copies,
    jobs: HashMap<JobId, (Peer, Job)>,
    last_job: JobId,
    /// Jobs whose operation has ended.
    ended: VecDeque<(JobId, Result<()>)>,
    staging: Staging,
    ways: HashMap<Peer, Ways>,
    pub(super) follows_default_stream: bool,
}

impl GpuWork {
    pub(super) fn is_idle(&self) -> bool {
        self.jobs.is_empty() && self.staging.is_idle()
    }

    pub(super) fn operation_ended(&mut self, job: JobId, result: Result<u64>) {
        self.ended.push_back((job, result.map(drop)));
    }

    /// Copies between any kinds of memory, and waits.
    ///
    /// # Safety
    /// Both ranges must be valid, and `gpu` must be the one that is GPU memory.
    pub(super) unsafe fn copy_now(
        &mut self,
        from: *const [u8],
        to: *mut u8,
        gpu: *const u8,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copies.copy_now(context_of(gpu, from.len())?, from, to) }
    }

    /// Drops all work for a peer that has gone. Its memory is then no longer being copied.
    pub(super) fn forget(&mut self, peer: Peer, descriptors: &Descriptors) {
        if !self.is_idle() {
            self.copies.wait();
            for (_, (_, job)) in self.jobs.extract_if(|_, (owner, _)| *owner == peer) {
                if let Job::Piece(piece) = job {
                    self.staging.give_back(piece);
                }
            }
            self.staging.forget(|whole| descriptors[whole].peer == peer);
        }
        if let Some(exporter) = self.ways.get(&peer).and_then(|ways| ways.exporter) {
            exporter.close_mappings();
        }
    }

    /// What to add to the report's details.
    pub(super) fn describe(&self, peer: Peer) -> String {
        let Some(ways) = self.ways.get(&peer) else { return String::new() };
        let ipc = ways.by_ipc.then(|| ", GPU memory by CUDA IPC".to_owned());
        let staged = ways.staged.then(|| ", GPU memory staged through the host".to_owned());
        let why = ways.fallback.as_ref().map(|why| format!(" ({why})"));
        [ipc, staged, why].into_iter().flatten().collect()
    }

    fn new_job_id(&mut self) -> JobId {
        self.last_job += 1;
        self.last_job
    }
}

impl State {
    /// Starts an operation that its transport has turned down.
    pub(super) fn start_on_gpu(&mut self, index: DescriptorIndex, operation: Operation) -> Advance {
        let peer = self.descriptors[index].peer;
        let (local, is_target_on_gpu) = (operation.local().0, operation.target().0.key.is_gpu());
        let is_near = matches!(self.peers[peer].route, Route::Shm | Route::Loopback);
        let is_ordered = self.gpu.follows_default_stream && !self.descriptors[index].is_own;
        if !local.key.is_gpu() || (is_ordered && is_target_on_gpu && !is_near) {
            return self.delegate(index, operation, None);
        }
        let ways = self.gpu.ways.entry(peer).or_default();
        if is_near && is_target_on_gpu && !ways.declines {
            match bytelane_cuda::IpcToken::export(local.address as _) {
                Ok(token) => return self.delegate(index, operation, Some(token)),
                Err(error) => ways.fallback = Some(error.to_string()),
            }
        }
        ways.staged = true;
        self.ledger.of(self.peers[peer].route).fallbacks +=
            u64::from(!self.descriptors[index].is_own);
        self.stage(index, operation)
    }

    pub(super) fn advance_gpu_work(&mut self) {
        for _ in 0..BATCH {
            let ended = self.gpu.ended.pop_front().or_else(|| self.gpu.copies.next_ended());
            let Some((id, result)) = ended else { break };
            self.moved = true;
            match self.gpu.jobs.remove(&id) {
                Some((peer, Job::Piece(piece))) => self.advance_piece(id, peer, piece, result),
                Some((peer, Job::Guest(guest))) => self.see_off(peer, guest, result),
                Some((peer, Job::Waiter(waiter))) => self.resume(peer, waiter, result),
                None => {}
            }
        }
        self.start_pieces();
        // Nothing would wake a sleeper when a copy ends.
        self.moved |= self.gpu.copies.are_running();
    }
}

/// The context in which to copy a range of GPU memory. It also checks the range.
fn context_of(start: *const u8, len: usize) -> Result<Context> {
    let location = Location::of(start)?;
    let allocation = location.allocation().ok_or_else(|| {
        Error::Gpu(format!("{start:p} is not GPU memory; keep it until its transfers have ended"))
    })?;
    allocation.check_range(start, len)?;
    Ok(allocation.context()?)
}
