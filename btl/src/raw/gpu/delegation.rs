//! Has the owner of GPU memory carry out a put or get on it.
//!
//! The request is an emulated one whose arguments name the initiator's memory, followed by its IPC
//! token if it has one.

use std::ptr::slice_from_raw_parts_mut;

use bytelane_cuda::{IpcToken, Mapping};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, IntoBytes};

use super::copies::Flow;
use super::ordering::Waiter;
use super::{Job, JobId, context_of};
use crate::memory::regions::Hold;
use crate::raw::backlog::Advance;
use crate::raw::descriptors::{DescriptorIndex, Stage, Work};
use crate::raw::emulation::{Reply, Request, label};
use crate::raw::state::State;
use crate::transport::{Operation, Outgoing, Remote};
use crate::{Error, Peer, Result};

// Tags of requests.
pub(in crate::raw) const DELEGATED_PUT: u16 = 5;
pub(in crate::raw) const DELEGATED_GET: u16 = 6;
// Tags of answers, which carry a reason.
/// The token cannot be opened, so the initiator must stage.
pub(in crate::raw) const DECLINED: u16 = 7;
pub(in crate::raw) const FAILED: u16 = 8;

/// A peer's operation, which this end is carrying out.
pub(super) struct Guest {
    id: U64,
    own: Remote,
    far: Remote,
    len: usize,
    is_put: bool,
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
impl State {
    pub(super) fn delegate(
        &mut self,
        index: DescriptorIndex,
        operation: Operation,
        token: Option<IpcToken>,
    ) -> Advance {
        let (peer, (local, len)) = (self.descriptors[index].peer, operation.local());
        if token.is_none() && self.regions.holding(local, len as u64).is_none() {
            return Advance::Ended(Err(Error::Invalid(
                "the target of a transfer to or from its GPU must be able to reach this end; \
                 register the local memory, or expose the address space"
                    .into(),
            )));
        }
        let request = Request {
            id: self.descriptors.id(index).0.into(),
            start: operation.target().0.to_wire(),
            len: (len as u64).into(),
            arguments: local.to_wire(),
        };
        let tag = if let Operation::Put { .. } = operation { DELEGATED_PUT } else { DELEGATED_GET };
        let body = token.as_ref().map_or(&[][..], IntoBytes::as_bytes);
        if !self.transmit(peer, &Outgoing::new(label(tag), request.as_bytes(), body)) {
            return Advance::Blocked;
        }
        self.descriptors[index].work = Work::Rma(operation, Stage::Requested { received: 0 });
        Advance::Launched
    }

    pub(in crate::raw) fn take_decline(&mut self, index: DescriptorIndex, reason: String) {
        let ways = self.gpu.ways.entry(self.descriptors[index].peer).or_default();
        (ways.declines, ways.fallback) = (true, Some(reason));
        if let Work::Rma(_, stage) = &mut self.descriptors[index].work {
            *stage = Stage::Requesting { sent: 0 };
        }
        self.queue_request(index);
    }
}

/// The target's side.
impl State {
    /// Nothing if the request is malformed.
    pub(in crate::raw) fn take_guest(
        &mut self,
        peer: Peer,
        tag: u16,
        request: &Request,
        token: &[u8],
    ) -> Option<()> {
        let (id, own) = (request.id, Remote::from_wire(request.start));
        let (far, len) = (Remote::from_wire(request.arguments), request.len.get());
        let token = match token {
            [] => None,
            token => Some(IpcToken::read_from_bytes(token).ok()?),
        };
        let Some((_, Some(region))) = self.regions.holding(own, len) else {
            self.reply(peer, Reply::Outcome { id, value: None });
            return Some(());
        };
        let (len, is_put) = (len as usize, tag == DELEGATED_PUT);
        let guest = Guest { id, own, far, len, is_put, token, _region: region, _mapping: None };
        match self.gpu.follows_default_stream {
            true => self.follow_stream(peer, (own, len), Waiter::Guest(guest)),
            false => self.start_guest(peer, guest),
        }
        Some(())
    }

    pub(super) fn start_guest(&mut self, peer: Peer, guest: Guest) {
        let Guest { id, own, far, len, is_put, token, .. } = guest;
        let job = self.gpu.new_job_id();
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
                    self.post_own(peer, opposite, job).map(|()| None).map_err(Refusal::Failed)
                }
            }
        };
        match started {
            Ok(mapping) => {
                let guest = Guest { _mapping: mapping, ..guest };
                self.gpu.jobs.insert(job, (peer, Job::Guest(guest)));
            }
            Err(Refusal::Declined(why)) => self.reply(peer, Reply::trouble(id, DECLINED, why)),
            Err(Refusal::Failed(why)) => self.reply(peer, Reply::trouble(id, FAILED, why)),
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
        let ways = self.gpu.ways.entry(peer).or_default();
        (ways.by_ipc, ways.exporter) = (true, Some(token.exporter()));
        let (flow, from, to) = if is_put { (Flow::In, far, own) } else { (Flow::Out, own, far) };
        // SAFETY: as above.
        unsafe { self.gpu.copies.start((context, flow), from, to.cast(), job) }
            .map_err(Refusal::Failed)?;
        Ok(mapping)
    }

    pub(super) fn see_off(&mut self, peer: Peer, guest: Guest, result: Result<()>) {
        let id = guest.id;
        // The initiator may free its memory as soon as it hears.
        drop(guest);
        let failed = |why| Reply::trouble(id, FAILED, why);
        self.reply(peer, result.map_or_else(failed, |()| Reply::Outcome { id, value: Some(0) }));
    }
}
