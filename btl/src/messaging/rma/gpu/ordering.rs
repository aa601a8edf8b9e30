//! Has transfers of GPU memory follow CUDA's default stream, in an engine that was asked to.
//!
//! Each end that owns GPU memory first records an event on a blocking stream. The transfer goes on
//! when polling finds that done, so no call waits for a kernel. The event is not on the default
//! stream itself, where it would wait for the program's other streams too.
//!
//! A NIC would reach the target's memory without its owner's knowledge. So a transfer to or from
//! another's GPU is always delegated, and it is the owner that uses the NIC.

use std::ops::Range;

use super::delegation::Delegated;
use super::{GpuWork, Job, JobId, context_of};
use crate::memory::Memory;
use crate::messaging::rma::{enqueue, initiator};
use crate::messaging::{Messenger, RequestId};
use crate::transport::{Operation, Remote};
use crate::{Peer, Result};

/// A transfer that waits for the default stream.
pub(super) enum Waiter {
    /// This end has posted it.
    Posted(RequestId, Operation),
    Delegated(Delegated),
    Send(RequestId),
}

/// A send that follows the work before its posting. Later kernels may be waiting for its receiver.
pub(super) struct MarkedSend {
    request: RequestId,
    pub(super) peer: Peer,
    addresses: Range<u64>,
    /// The receiver's gets, until that work is done.
    held: Option<Vec<Delegated>>,
}

impl GpuWork {
    pub(in crate::messaging::rma) fn start_in_order(
        &mut self,
        messenger: &mut Messenger,
        request: RequestId,
    ) {
        let (peer, operation, _) = messenger.requests[request].transfer();
        let waiter = Waiter::Posted(request, operation);
        match operation.local() {
            (local, len) if local.key.is_gpu() => {
                self.follow_stream(messenger, peer, (local, len), waiter)
            }
            _ => self.resume(messenger, peer, waiter, Ok(())),
        }
    }

    /// For a send of GPU memory that has just been posted.
    pub(crate) fn mark_send(
        &mut self,
        messenger: &mut Messenger,
        (peer, request): (Peer, RequestId),
        from: Memory,
    ) {
        self.forget_ended_sends(messenger);
        let (start, len) = (from.start(), from.bytes.len());
        let addresses = start.address..start.address + len as u64;
        self.sends.push(MarkedSend { request, peer, addresses, held: Some(Vec::new()) });
        self.follow_stream(messenger, peer, (start, len), Waiter::Send(request));
    }

    fn forget_ended_sends(&mut self, messenger: &Messenger) {
        self.sends
            .retain(|send| send.held.is_some() || messenger.requests.is_running(send.request));
    }

    pub(super) fn serve_in_order(
        &mut self,
        messenger: &mut Messenger,
        peer: Peer,
        delegated: Delegated,
    ) {
        let Delegated { own, len, is_put, .. } = delegated;
        let holds_it = |send: &&mut MarkedSend| {
            (send.peer == peer && messenger.requests.is_running(send.request))
                && (send.addresses.start <= own.address
                    && own.address + len as u64 <= send.addresses.end)
        };
        match self.sends.iter_mut().find(holds_it).filter(|_| !is_put) {
            Some(MarkedSend { held: Some(held), .. }) => held.push(delegated),
            Some(_) => self.start_delegated(messenger, peer, delegated),
            None => self.follow_stream(messenger, peer, (own, len), Waiter::Delegated(delegated)),
        }
    }

    /// Returns a number, which comes to `passed_marks` once the default stream of this memory's GPU has
    /// done what it has now.
    pub(crate) fn mark(&mut self, memory: Memory) -> Result<JobId> {
        let job = self.new_job_id();
        self.copies
            .mark_default_stream(context_of(memory.bytes.cast(), memory.bytes.len())?, job)?;
        self.marks.insert(job);
        Ok(job)
    }

    /// Resumes `waiter` once the default stream of this range's GPU has done what it has now.
    fn follow_stream(
        &mut self,
        messenger: &mut Messenger,
        peer: Peer,
        range: (Remote, usize),
        waiter: Waiter,
    ) {
        let job = self.new_job_id();
        let context = context_of(range.0.address as _, range.1);
        match context.and_then(|context| self.copies.mark_default_stream(context, job)) {
            Ok(()) => _ = self.jobs.insert(job, (peer, Job::Waiter(waiter))),
            failed => self.resume(messenger, peer, waiter, failed),
        }
    }

    pub(super) fn resume(
        &mut self,
        messenger: &mut Messenger,
        peer: Peer,
        waiter: Waiter,
        waited: Result<()>,
    ) {
        match (waiter, waited) {
            (Waiter::Posted(request, operation), Ok(())) => {
                if operation.target().0.key.is_gpu() {
                    initiator::begin(messenger, request);
                }
                enqueue(messenger, request);
            }
            (Waiter::Posted(request, _), Err(error)) => messenger.end(request, Err(error), None),
            (Waiter::Delegated(delegated), Ok(())) => {
                self.start_delegated(messenger, peer, delegated)
            }
            (Waiter::Delegated(delegated), failed) => {
                self.finish_delegated(messenger, peer, delegated, failed)
            }
            (Waiter::Send(request), waited) => {
                let send = self.sends.iter_mut().find(|send| send.request == request);
                let held = send.and_then(|send| send.held.take());
                // After a failure, a later get takes a mark of its own, and meets the error.
                self.sends.retain(|send| waited.is_ok() || send.request != request);
                for delegated in held.into_iter().flatten() {
                    self.resume(messenger, peer, Waiter::Delegated(delegated), waited.clone());
                }
            }
        }
    }
}
