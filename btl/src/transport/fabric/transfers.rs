//! Puts, gets and atomics that the provider carries out, from their start to their end.

use std::sync::Arc;

use bytelane_fabric::{Access, Code};

use super::chunks::{self, Step};
use super::event_queue::Report;
use super::link::LinkId;
use super::port::Port;
use super::registration::Pinned;
use super::slots::SlotIndex;
use super::wire::{Control, RemoteKey};
use crate::memory::regions::GpuRegion;
use crate::sys::valgrind;
use crate::transport::{Key, Operation, OperationId, Remote, Started};
use crate::{Error, Result};

/// Memory outside the regions is registered for each transfer, at both ends and on every rail. Below
/// this many bytes to a rail, it is copied instead.
const REGISTER_FROM: usize = 2 << 20;

pub(super) type TransferId = u64;

pub(super) struct Transfer {
    pub(super) link: LinkId,
    id: OperationId,
    pub(super) operation: Operation,
    pub(super) local: Local,
    pub(super) remote_key: Option<RemoteKey>,
    /// The bytes whose chunks have been posted, and those whose chunks have ended.
    pub(super) posted: usize,
    ended: usize,
    /// The last chunk of a put, on each path that has had one and not confirmed it.
    pub(super) unconfirmed: Vec<Chunk>,
    /// The chunks that the provider holds.
    pub(super) chunks: usize,
    /// The provider has refused a chunk, so it is redone by messages once the others have ended.
    is_refused: bool,
}

/// How the provider reaches the memory at this end.
pub(super) enum Local {
    Directly,
    Pinned(Arc<Pinned>),
    /// Through the chunk's slot.
    Staged,
}

/// One operation of the provider's.
#[derive(Clone, Copy)]
pub(super) struct Chunk {
    pub(super) link: LinkId,
    pub(super) transfer: TransferId,
    pub(super) step: Step,
    pub(super) path: usize,
    pub(super) offset: usize,
    pub(super) len: usize,
}

impl Transfer {
    pub(super) fn uses_lease(&self, link: LinkId, key: Key) -> bool {
        self.link == link && self.remote_key.is_some() && self.operation.target().0.key == key
    }

    pub(super) fn len(&self) -> usize {
        self.operation.target().1
    }

    pub(super) fn has_moved_everything(&self) -> bool {
        self.ended == self.len()
    }
}

impl RemoteKey {
    fn covers(&self, (start, len): (Remote, usize)) -> bool {
        let end = start.address.checked_sub(self.start).and_then(|at| at.checked_add(len as u64));
        end.is_some_and(|end| end <= self.len)
    }
}

impl Port {
    /// # Safety
    /// As for [`Transport::start`](crate::transport::Transport::start).
    pub(super) unsafe fn start(
        &mut self,
        link: LinkId,
        operation: Operation,
        id: OperationId,
    ) -> Started {
        if !self.open_link(link) {
            return Started::Busy;
        }
        let (start, len) = operation.target();
        let is_short = len < REGISTER_FROM * self.rails.len();
        let is_native = match operation {
            _ if operation.involves_gpu() && self.pins_nothing() => false,
            _ if self.lends_singly(start.key) && is_short => false,
            _ if operation.local().0.key == Key::GPU_ADDRESS_SPACE && is_short => false,
            Operation::Atomic { atomic, .. } => chunks::can_apply(&self.rails[0].endpoint, atomic),
            _ => true,
        };
        if !is_native {
            return Started::Unsupported;
        }
        let remote_key = self.links[link].leases.get(&start.key).copied();
        if remote_key.is_some_and(|remote_key| !remote_key.covers((start, len))) {
            return Started::Failed(Error::NoSuchRegion { peer: self.links[link].name });
        }
        // SAFETY: the caller's promise.
        let local = match unsafe { self.reach_local_memory(operation, is_short) } {
            Ok(local) => local,
            Err(error) => {
                self.links[link].fallback = Some(error.to_string());
                if operation.local().0.key.is_gpu() {
                    return Started::Unsupported;
                }
                Local::Staged
            }
        };
        let (transfer, unconfirmed) = (self.next_transfer, Vec::new());
        self.next_transfer += 1;
        self.transfers.insert(
            transfer,
            Transfer {
                link,
                id,
                operation,
                local,
                remote_key,
                posted: 0,
                ended: 0,
                unconfirmed,
                chunks: 0,
                is_refused: false,
            },
        );
        match remote_key {
            Some(_) => self.make_ready(link, transfer),
            None => self.tell(link, Control::KeyRequest { transfer, start, len: len as u64 }),
        }
        self.progress_links();
        Started::Pending
    }

    /// # Safety
    /// The operation's memory must outlast its transfer.
    unsafe fn reach_local_memory(&mut self, operation: Operation, is_short: bool) -> Result<Local> {
        if let Operation::Atomic { .. } = operation {
            return Ok(Local::Staged);
        }
        let (start, len) = operation.local();
        let gpu = start.key.is_gpu().then(|| GpuRegion::new(None));
        if gpu.is_none() && !self.rails[0].endpoint.limits().needs_local_registration {
            return Ok(Local::Directly);
        }
        if !start.key.is_address_space()
            && let Some(pinned) = self.pin_region((start, len as u64), None)
        {
            return pinned.map(Local::Pinned);
        }
        if gpu.is_none() && is_short {
            return Ok(Local::Staged);
        }
        let range = start.address..start.address + len as u64;
        // SAFETY: the caller's promise.
        let pinned = unsafe { Pinned::new(&self.rails, (range, gpu), Access::Local) };
        Ok(Local::Pinned(Arc::new(pinned?)))
    }

    fn make_ready(&mut self, link: LinkId, transfer: TransferId) {
        if self.links[link].is_open() && !self.links[link].is_leaving {
            self.links[link].ready.push_back(transfer);
            self.list(link);
        }
    }

    /// The transfer, if it is this link's and is waiting for an answer.
    fn asking(&mut self, link: LinkId, transfer: TransferId) -> Option<&mut Transfer> {
        self.transfers
            .get_mut(&transfer)
            .filter(|asked| asked.link == link && asked.remote_key.is_none())
    }

    pub(super) fn take_lease(
        &mut self,
        link: LinkId,
        id: TransferId,
        remote_key: RemoteKey,
    ) -> Option<()> {
        let transfer = self.asking(link, id)?;
        let target = transfer.operation.target();
        transfer.remote_key = Some(remote_key.covers(target).then_some(remote_key)?);
        if !self.lends_singly(target.0.key) {
            self.links[link].leases.insert(target.0.key, remote_key);
        }
        self.make_ready(link, id);
        Some(())
    }

    pub(super) fn take_denial(&mut self, link: LinkId, transfer: TransferId) -> Option<()> {
        self.asking(link, transfer)?;
        let error = Error::NoSuchRegion { peer: self.links[link].name };
        self.finish(transfer, |id| Report::Finished(id, Err(error)));
        Some(())
    }

    pub(super) fn take_refusal_to_register(
        &mut self,
        link: LinkId,
        transfer: TransferId,
    ) -> Option<()> {
        let reason = match self.asking(link, transfer)?.operation.target().0.key.is_gpu() {
            true => "the peer's NIC does not reach its GPU memory; see its report",
            false => "the peer cannot register its memory with the NIC; raise `ulimit -l` there",
        };
        self.links[link].fallback = Some(reason.into());
        self.finish(transfer, Report::Emulate);
        Some(())
    }

    /// For the transfer at the front of a link's queue. Some providers refuse memory that they have
    /// not been asked to register, such as a read-only source.
    pub(super) fn take_refusal_to_post(&mut self, link: LinkId, error: &Error) {
        let id = self.links[link].ready.pop_front().expect("the transfer that was refused");
        self.links[link].fallback = Some(error.to_string());
        let transfer = self.transfers.get_mut(&id).expect("a transfer that is under way");
        transfer.is_refused = true;
        if transfer.chunks == 0 {
            self.finish(id, Report::Emulate);
        }
    }

    pub(super) fn end_chunk(&mut self, chunk: Chunk, slot: SlotIndex, result: Result<(), Code>) {
        let (id, link) = (chunk.link, &mut self.links[chunk.link]);
        let path = &mut link.paths[chunk.path];
        (path.chunks, path.load) = (path.chunks - 1, path.load - chunk.len);
        path.liveness.has_moved |= result.is_ok();
        link.atomics -= usize::from(chunk.step == Step::Atomic);
        let rail = &mut self.rails[path.rail];
        rail.slots.give_back(slot);
        // An atomic can outlast its link.
        let Some(transfer) = self.transfers.get_mut(&chunk.transfer) else { return };
        transfer.chunks -= 1;
        if let Err(code) = result {
            self.fail(id, &format!("a put, get or atomic failed: {code}"));
            return self.list(id);
        }
        link.reached_gpu |= transfer.operation.involves_gpu();
        // SAFETY: the chunk has succeeded, and nothing has taken its slot since.
        let value = unsafe { chunks::unstage(transfer, chunk, rail.slots.frame(slot).cast()) };
        if chunk.step != Step::ReadBack {
            transfer.ended += chunk.len;
        }
        if transfer.is_refused && transfer.chunks == 0 {
            self.finish(chunk.transfer, Report::Emulate);
        } else if transfer.has_moved_everything() && transfer.chunks == 0 {
            if transfer.unconfirmed.is_empty() {
                self.finish(chunk.transfer, |id| Report::Finished(id, Ok(value)));
            } else if chunk.step == Step::Move {
                self.make_ready(id, chunk.transfer);
            }
        }
        self.list(id);
    }

    fn finish(&mut self, transfer: TransferId, report: impl FnOnce(OperationId) -> Report) {
        let ended = self.transfers.remove(&transfer).expect("a transfer that is under way");
        if ended.remote_key.is_some() && self.lends_singly(ended.operation.target().0.key) {
            self.tell(ended.link, Control::ReleaseKey { transfer });
        }
        if let (Operation::Get { .. }, (to, _)) = (ended.operation, ended.operation.local())
            && !to.key.is_gpu()
        {
            valgrind::vouch_for(to.address, ended.ended as u64);
        }
        self.return_leases(ended.link);
        self.mailbox_of(ended.link).report(report(ended.id));
    }
}
