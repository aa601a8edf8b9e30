//! Has transfers of GPU memory follow CUDA's default stream, in an engine that was asked to.
//!
//! Each end that owns GPU memory first records an event on a blocking stream. The transfer goes on
//! when polling finds that done, so no call waits for a kernel. The event is not on the default
//! stream itself, where it would wait for the program's other streams too.
//!
//! A NIC would reach the target's memory without its owner's knowledge. So a transfer to or from
//! another's GPU is always delegated, and it is the owner that uses the NIC.

use super::delegation::Guest;
use super::{Job, context_of};
use crate::raw::descriptors::DescriptorIndex;
use crate::raw::state::State;
use crate::transport::{Operation, Remote};
use crate::{Peer, Result};

/// A transfer that waits for the default stream.
pub(super) enum Waiter {
    /// This end has posted it.
    Posted(DescriptorIndex, Operation),
    Guest(Guest),
}

impl State {
    pub(in crate::raw) fn start_in_order(&mut self, index: DescriptorIndex, operation: Operation) {
        let (peer, waiter) = (self.descriptors[index].peer, Waiter::Posted(index, operation));
        match operation.local() {
            (local, len) if local.key.is_gpu() => self.follow_stream(peer, (local, len), waiter),
            _ => self.resume(peer, waiter, Ok(())),
        }
    }

    /// Resumes `waiter` once the default stream of this range's GPU has done what it has now.
    pub(super) fn follow_stream(&mut self, peer: Peer, range: (Remote, usize), waiter: Waiter) {
        let job = self.gpu.new_job_id();
        let context = context_of(range.0.address as _, range.1);
        match context.and_then(|context| self.gpu.copies.mark_default_stream(context, job)) {
            Ok(()) => _ = self.gpu.jobs.insert(job, (peer, Job::Waiter(waiter))),
            failed => self.resume(peer, waiter, failed),
        }
    }

    pub(super) fn resume(&mut self, peer: Peer, waiter: Waiter, waited: Result<()>) {
        match (waiter, waited) {
            (Waiter::Posted(index, operation), Ok(())) => {
                if operation.target().0.key.is_gpu() {
                    self.begin_emulation(index);
                }
                self.queue_request(index);
            }
            (Waiter::Posted(index, _), Err(error)) => self.complete(index, Err(error)),
            (Waiter::Guest(guest), Ok(())) => self.start_guest(peer, guest),
            (Waiter::Guest(guest), failed) => self.see_off(peer, guest, failed),
        }
    }
}
