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

use std::collections::{HashMap, HashSet, VecDeque};

use bytelane_cuda::{Context, Exporter, Location};

use self::copies::Copies;
use self::delegation::Delegated;
use self::ordering::{MarkedSend, Waiter};
use self::staging::{Piece, Staging};
use super::target::Target;
use super::{Advance, enqueue, open};
use crate::memory::Memory;
use crate::messaging::{BATCH, Messenger, Owner, RequestId, Requests};
use crate::transport::{Locality, Operation};
use crate::{Error, Peer, Result, sys};

/// The context of a job's copies and operations, of which it has one at a time.
type JobId = u64;

enum Job {
    Piece(Piece),
    Delegated(Delegated),
    Waiter(Waiter),
}

/// How GPU memory has reached one peer.
#[derive(Default)]
struct Paths {
    by_ipc: bool,
    staged: bool,
    /// The peer cannot open tokens, so it is sent no more.
    declines: bool,
    /// Why IPC last failed.
    fallback: Option<String>,
    /// Whose memory this process has open.
    exporter: Option<Exporter>,
}

pub(crate) struct GpuWork {
    // Dropped first, since that waits for the copies.
    copies: Copies,
    jobs: HashMap<JobId, (Peer, Job)>,
    last_job: JobId,
    staging: Staging,
    paths: HashMap<Peer, Paths>,
    target: Target,
    pub(crate) follows_default_stream: bool,
    sends: Vec<MarkedSend>,
    /// The marks of [`mark`](Self::mark) that have yet to pass, and those that have.
    marks: HashSet<JobId>,
    pub(crate) passed_marks: VecDeque<(JobId, Result<()>)>,
}

impl GpuWork {
    pub(super) fn new(target: Target, follows_default_stream: bool) -> Self {
        let (copies, jobs, last_job, staging, paths, sends, marks, passed_marks) =
            Default::default();
        Self {
            copies,
            jobs,
            last_job,
            staging,
            paths,
            target,
            follows_default_stream,
            sends,
            marks,
            passed_marks,
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.jobs.is_empty() && self.marks.is_empty() && self.staging.is_idle()
    }

    /// Copies all of `from` to the start of `to`, and waits. At most one of them is GPU memory.
    ///
    /// # Safety
    /// Both must be valid and otherwise unused, and `to` at least as long.
    #[inline]
    pub(crate) unsafe fn copy_now(&mut self, from: Memory, to: Memory) -> Result<()> {
        let len = from.bytes.len();
        // SAFETY: the caller's promise.
        unsafe {
            match [from, to].into_iter().find(|end| end.key.is_gpu() && len > 0) {
                Some(gpu) => {
                    let context = context_of(gpu.bytes.cast(), len)?;
                    return self.copies.copy_now(context, from.bytes, to.bytes.cast());
                }
                None => sys::copy(from.bytes.cast(), to.bytes.cast(), len),
            }
        }
        Ok(())
    }

    /// Drops all work for a peer that has gone. Its memory is then no longer being copied.
    pub(crate) fn forget(&mut self, peer: Peer, requests: &Requests) {
        self.sends.retain(|send| send.peer != peer);
        if !self.is_idle() {
            self.copies.wait();
            for (_, (_, job)) in self.jobs.extract_if(|_, (owner, _)| *owner == peer) {
                if let Job::Piece(piece) = job {
                    self.staging.give_back(piece);
                }
            }
            self.staging.forget(|whole| requests[whole].peer == Some(peer));
        }
        if let Some(exporter) = self.paths.get(&peer).and_then(|paths| paths.exporter) {
            exporter.close_mappings();
        }
    }

    /// What to add to the report's details.
    pub(crate) fn describe(&self, peer: Peer) -> String {
        let Some(paths) = self.paths.get(&peer) else { return String::new() };
        let ipc = paths.by_ipc.then(|| ", GPU memory by CUDA IPC".to_owned());
        let staged = paths.staged.then(|| ", GPU memory staged through the host".to_owned());
        let why = paths.fallback.as_ref().map(|why| format!(" ({why})"));
        [ipc, staged, why].into_iter().flatten().collect()
    }

    fn new_job_id(&mut self) -> JobId {
        self.last_job += 1;
        self.last_job
    }

    /// Starts an operation that its transport has turned down.
    pub(super) fn start(&mut self, messenger: &mut Messenger, request: RequestId) -> Advance {
        let is_part = matches!(messenger.requests[request].owner, Owner::Gpu(_));
        let (peer, operation, _) = messenger.requests[request].transfer();
        let (local, is_target_on_gpu) = (operation.local().0, operation.target().0.key.is_gpu());
        let is_near = messenger.peers[peer].route.capabilities.locality == Locality::Node;
        let is_ordered = self.follows_default_stream && !is_part;
        if !local.key.is_gpu() || (is_ordered && is_target_on_gpu && !is_near) {
            return self.delegate(messenger, request, operation, None);
        }
        let paths = self.paths.entry(peer).or_default();
        if is_near && is_target_on_gpu && !paths.declines {
            match bytelane_cuda::IpcToken::export(local.address as _) {
                Ok(token) => return self.delegate(messenger, request, operation, Some(token)),
                Err(error) => paths.fallback = Some(error.to_string()),
            }
        }
        paths.staged = true;
        messenger.peers[peer].traffic.fallbacks += u64::from(!is_part);
        self.stage(messenger, request, operation)
    }

    pub(super) fn progress(&mut self, messenger: &mut Messenger) {
        for _ in 0..BATCH {
            let ended =
                messenger.requests.ended_gpu_parts.pop_front().or_else(|| self.copies.next_ended());
            let Some((id, result)) = ended else { break };
            messenger.activity.moved = true;
            match self.jobs.remove(&id) {
                Some((peer, Job::Piece(piece))) => {
                    self.advance_piece(messenger, id, peer, piece, result)
                }
                Some((peer, Job::Delegated(delegated))) => {
                    self.finish_delegated(messenger, peer, delegated, result)
                }
                Some((peer, Job::Waiter(waiter))) => self.resume(messenger, peer, waiter, result),
                None => self.passed_marks.extend(self.marks.take(&id).map(|id| (id, result))),
            }
        }
        self.start_pieces(messenger);
        // Nothing would wake a sleeper when a copy ends.
        messenger.activity.moved |= self.copies.are_running();
    }
}

/// Posts a part of a transfer, whose `job` is told when it has ended.
///
/// # Safety
/// As for [`Rma::post`](super::Rma::post).
unsafe fn post_part(
    messenger: &mut Messenger,
    peer: Peer,
    part: Operation,
    job: JobId,
) -> Result<()> {
    open(messenger, peer, part, Owner::Gpu(job)).map(|request| enqueue(messenger, request))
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
