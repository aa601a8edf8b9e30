//! Has the owner of GPU memory carry out a put or get on it.
//!
//! The request is an emulated one whose arguments name the initiator's memory, followed by its IPC
//! token if it has one.

use std::ptr::slice_from_raw_parts_mut;

use bytelane_cuda::{IpcToken, Mapping};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, IntoBytes};

use super::copies::Flow;
use super::{GpuWork, Job, JobId, context_of, post_part};
use crate::memory::regions::Hold;
use crate::messaging::requests::Stage;
use crate::messaging::rma::wire::{Command, DECLINED, DELEGATED_GET, DELEGATED_PUT, FAILED, label};
use crate::messaging::rma::{Advance, Reply, enqueue};
use crate::messaging::{Messenger, RequestId, Work};
use crate::transport::{Operation, Outgoing, Remote};
use crate::{Error, Peer, Result};

/// A peer's operation, which this end is carrying out.
pub(super) struct Delegated {
    id: U64,
    pub(super) own: Remote,
    far: Remote,
    pub(super) len: usize,
    pub(super) is_put: bool,
    token: Option<IpcToken>,
    _region: Hold,
    _mapping: Option<Mapping>,
}

/// Why a request was not started.
enum Refusal {
    Declined(bytelane_cuda::Error),
    Failed(Error),
}

/// The initiator's side.
impl GpuWork {
    pub(super) fn delegate(
        &mut self,
        messenger: &mut Messenger,
        request: RequestId,
        operation: Operation,
        token: Option<IpcToken>,
    ) -> Advance {
        let (peer, (local, len)) = (messenger.requests[request].transfer().0, operation.local());
        if token.is_none() && self.target.0.holding(local, len as u64).is_none() {
            return Advance::Ended(Err(Error::Invalid(
                "the target of a transfer to or from its GPU must be able to reach this end; \
                 register the local memory, or expose the address space"
                    .into(),
            )));
        }
        let command = Command::new(request, &operation, local.to_wire());
        let tag = if let Operation::Put { .. } = operation { DELEGATED_PUT } else { DELEGATED_GET };
        let body = token.as_ref().map_or(&[][..], IntoBytes::as_bytes);
        if !messenger.transmit(peer, &Outgoing::new(label(tag), command.as_bytes(), body)) {
            return Advance::Blocked;
        }
        messenger.requests[request].work =
            Work::Transfer(operation, Stage::Requested { received: 0 });
        Advance::Launched
    }

    pub(in crate::messaging::rma) fn take_decline(
        &mut self,
        messenger: &mut Messenger,
        request: RequestId,
        reason: String,
    ) {
        let paths = self.paths.entry(messenger.requests[request].transfer().0).or_default();
        (paths.declines, paths.fallback) = (true, Some(reason));
        if let Work::Transfer(_, stage) = &mut messenger.requests[request].work {
            *stage = Stage::Requesting { sent: 0 };
        }
        enqueue(messenger, request);
    }
}

/// The target's side.
impl GpuWork {
    /// Nothing if the request is malformed.
    pub(in crate::messaging::rma) fn serve(
        &mut self,
        messenger: &mut Messenger,
        peer: Peer,
        (tag, command, token): (u16, Command, &[u8]),
    ) -> Option<()> {
        let (id, own) = (command.id, Remote::from_wire(command.start));
        let (far, len) = (Remote::from_wire(command.arguments), command.len.get());
        let token = match token {
            [] => None,
            token => Some(IpcToken::read_from_bytes(token).ok()?),
        };
        let Some((_, Some(region))) = self.target.0.holding(own, len) else {
            self.target.reply(messenger, peer, Reply::Outcome { id, value: None });
            return Some(());
        };
        let (len, is_put) = (len as usize, tag == DELEGATED_PUT);
        let delegated =
            Delegated { id, own, far, len, is_put, token, _region: region, _mapping: None };
        match self.follows_default_stream {
            true => self.serve_in_order(messenger, peer, delegated),
            false => self.start_delegated(messenger, peer, delegated),
        }
        Some(())
    }

    pub(super) fn start_delegated(
        &mut self,
        messenger: &mut Messenger,
        peer: Peer,
        delegated: Delegated,
    ) {
        let Delegated { id, own, far, len, is_put, token, .. } = delegated;
        let job = self.new_job_id();
        let memory = slice_from_raw_parts_mut(own.address as *mut u8, len);
        // SAFETY: the job holds the region, and the initiator keeps its memory until the answer.
        let started = unsafe {
            match token {
                Some(token) => self.copy_by_ipc((job, peer), token, memory, is_put).map(Some),
                None => {
                    let opposite = match is_put {
                        true => Operation::Get { from: far, to: memory, local_key: own.key },
                        false => Operation::Put { from: memory, local_key: own.key, to: far },
                    };
                    post_part(messenger, peer, opposite, job)
                        .map(|()| None)
                        .map_err(Refusal::Failed)
                }
            }
        };
        match started {
            Ok(mapping) => {
                let delegated = Delegated { _mapping: mapping, ..delegated };
                self.jobs.insert(job, (peer, Job::Delegated(delegated)));
            }
            Err(Refusal::Declined(why)) => {
                self.target.reply(messenger, peer, Reply::refusal(id, DECLINED, why))
            }
            Err(Refusal::Failed(why)) => {
                self.target.reply(messenger, peer, Reply::refusal(id, FAILED, why))
            }
        }
    }

    /// # Safety
    /// The token must be the peer's, and `own` and the mapping must be kept until the job ends.
    unsafe fn copy_by_ipc(
        &mut self,
        (job, peer): (JobId, Peer),
        token: IpcToken,
        own: *mut [u8],
        is_put: bool,
    ) -> Result<Mapping, Refusal> {
        let context = context_of(own.cast(), own.len()).map_err(Refusal::Failed)?;
        // SAFETY: the caller's promise.
        let mapping = unsafe { token.open(context, own.len()) }.map_err(Refusal::Declined)?;
        let far = slice_from_raw_parts_mut(mapping.as_ptr(), own.len());
        let paths = self.paths.entry(peer).or_default();
        (paths.by_ipc, paths.exporter) = (true, Some(token.exporter()));
        let (flow, from, to) = if is_put { (Flow::In, far, own) } else { (Flow::Out, own, far) };
        // SAFETY: as above.
        unsafe { self.copies.start((context, flow), from, to.cast(), job) }
            .map_err(Refusal::Failed)?;
        Ok(mapping)
    }

    pub(super) fn finish_delegated(
        &mut self,
        messenger: &mut Messenger,
        peer: Peer,
        delegated: Delegated,
        result: Result<()>,
    ) {
        let id = delegated.id;
        // The initiator may free its memory as soon as it hears.
        drop(delegated);
        let failed = |why| Reply::refusal(id, FAILED, why);
        self.target.reply(
            messenger,
            peer,
            result.map_or_else(failed, |()| Reply::Outcome { id, value: Some(0) }),
        );
    }
}
