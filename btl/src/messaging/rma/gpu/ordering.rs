//! Has transfers of GPU memory follow CUDA's default stream, in an engine that was asked to.
//!
//! Each end that owns GPU memory first records an event on a blocking stream. The transfer goes on
//! when polling finds that done, so no call waits for a kernel. The event is not on the default
//! stream itself, where it would wait for the program's other streams too.
//!
//! A NIC would reach the target's memory without its owner's knowledge. So a transfer to or from
//! another's GPU is always delegated, and it is the owner that uses the NIC.

use super::delegation::Delegated;
use super::{GpuWork, Job, context_of};
use crate::messaging::rma::{enqueue, initiator};
use crate::messaging::{Messenger, RequestId};
use crate::transport::{Operation, Remote};
use crate::{Peer, Result};

/// A transfer that waits for the default stream.
pub(super) enum Waiter {
    /// This end has posted it.
    Posted(RequestId, Operation),
    Delegated(Delegated),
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

    /// Resumes `waiter` once the default stream of this range's GPU has done what it has now.
    pub(super) fn follow_stream(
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
        }
    }
}
