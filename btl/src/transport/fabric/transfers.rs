//! Puts, gets and atomics that the provider carries out, from their start to their end.
//!
//! A transfer first needs a remote key for the peer's memory. Then [`chunks`] posts it.

use std::sync::Arc;

use bytelane_fabric::Access;
use slotmap::{Key as _, KeyData, SlotMap};

use super::chunks::{self, Chunk};
use super::event_queue::{EventQueues, Report};
use super::exports::Exports;
use super::link::{Link, LinkId};
use super::rails::Rails;
use super::registration::Pinned;
use super::wire::{Control, KeyRequest, RemoteKey};
use crate::memory::regions::GpuRegion;
use crate::sys::valgrind;
use crate::transport::{Key, Operation, OperationId, Started};
use crate::{Error, Result};

slotmap::new_key_type! {
    /// Peers quote it, and an atomic's chunk can outlast its transfer, so a stale one finds nothing.
    pub(super) struct TransferId;
}

pub(super) struct Transfer {
    link: LinkId,
    id: OperationId,
    pub(super) operation: Operation,
    pub(super) local: Local,
    pub(super) remote_key: Option<RemoteKey>,
    /// The bytes whose chunks have been posted, and those whose chunks have ended.
    pub(super) posted: usize,
    pub(super) ended: usize,
    /// The last chunk of a put, on each path that has had one and not read it back.
    pub(super) unconfirmed: Vec<Chunk>,
    /// The chunks that the provider holds.
    pub(super) chunks: usize,
    /// The provider has refused a chunk, so it is redone by messages once the others have ended.
    pub(super) is_refused: bool,
    /// The peer has registered its memory for this transfer, and must hear of its end.
    is_range: bool,
}

/// How the provider reaches the memory at this end.
pub(super) enum Local {
    Directly,
    Pinned(Arc<Pinned>),
    /// Through the chunk's slot.
    Staged,
}

impl Transfer {
    pub(super) fn len(&self) -> usize {
        self.operation.target().1
    }

    pub(super) fn has_moved_everything(&self) -> bool {
        self.ended == self.len()
    }

    /// The key of the peer's memory.
    pub(super) fn key(&self) -> Key {
        self.operation.target().0.key
    }
}

#[derive(Default)]
pub(super) struct Transfers {
    pub(super) all: SlotMap<TransferId, Transfer>,
}

impl Transfers {
    /// # Safety
    /// As for [`Transport::start`](crate::transport::Transport::start).
    pub(super) unsafe fn start(
        &mut self,
        link: &mut Link,
        rails: &Rails,
        exports: &mut Exports,
        (operation, id): (Operation, OperationId),
    ) -> Started {
        let (start, len) = operation.target();
        let (is_range, is_short) = (rails.registers_per_transfer(start.key), rails.is_short(len));
        // A get that goes by messages takes its use too, since its send may end with it.
        let offered = id.is_rendezvous.then(|| link.keys.take_offered(start, len)).flatten();
        let remote_key = offered.or_else(|| link.keys.get(start.key));
        let is_native = match operation {
            _ if operation.involves_gpu() && rails.pins_nothing => false,
            _ if is_short && is_range => false,
            _ if is_short && operation.local().0.key == Key::GPU_ADDRESS_SPACE => false,
            Operation::Atomic { atomic, .. } => chunks::can_apply(&rails[0].endpoint, atomic),
            _ => true,
        };
        if !is_native {
            return Started::Unsupported;
        }
        if remote_key.is_some_and(|remote_key| !remote_key.covers(start.address, len)) {
            return Started::Failed(Error::NoSuchRegion { peer: link.name });
        }
        // SAFETY: the caller's promise.
        let local = match unsafe { reach_local_memory(rails, exports, operation) } {
            Ok(local) => local,
            Err(error) => {
                link.fallback = Some(error.to_string());
                if operation.local().0.key.is_gpu() {
                    return Started::Unsupported;
                }
                Local::Staged
            }
        };
        let id = self.all.insert(Transfer {
            link: link.id,
            id,
            operation,
            local,
            remote_key,
            posted: 0,
            ended: 0,
            unconfirmed: Vec::new(),
            chunks: 0,
            is_refused: false,
            is_range: is_range && offered.is_none(),
        });
        let (transfer, len) = (id.data().as_ffi(), len as u64);
        match remote_key {
            Some(_) => link.make_ready(id),
            None => link.send_control(Control::KeyRequest(KeyRequest { transfer, start, len })),
        }
        Started::Pending
    }

    /// The transfer that a reply is for, if it is this link's and is waiting for its key.
    fn requester(&self, link: &Link, transfer: u64) -> Option<TransferId> {
        let id = KeyData::from_ffi(transfer).into();
        self.all.get(id).filter(|it| it.link == link.id && it.remote_key.is_none()).map(|_| id)
    }

    pub(super) fn on_key(&mut self, link: &mut Link, transfer: u64, key: RemoteKey) -> Option<()> {
        let id = self.requester(link, transfer)?;
        let transfer = &mut self.all[id];
        let (start, len) = transfer.operation.target();
        transfer.remote_key = Some(key.covers(start.address, len).then_some(key)?);
        if !transfer.is_range {
            link.keys.insert(start.key, key);
        }
        link.make_ready(id);
        Some(())
    }

    /// The peer has no key to give. If the memory `exists`, messages can still reach it.
    pub(super) fn on_no_key(
        &mut self,
        link: &mut Link,
        queues: &mut EventQueues,
        transfer: u64,
        exists: bool,
    ) -> Option<()> {
        let (id, peer) = (self.requester(link, transfer)?, link.name);
        if exists {
            let reason = match self.all[id].key().is_gpu() {
                true => "the peer's NIC does not reach its GPU memory; see its report",
                false => {
                    "the peer cannot register its memory with the NIC; raise `ulimit -l` there"
                }
            };
            link.fallback = Some(reason.into());
        }
        self.finish(link, queues, id, |id| match exists {
            true => Report::Emulate(id),
            false => Report::Finished(id, Err(Error::NoSuchRegion { peer })),
        });
        Some(())
    }

    /// Gives up the link's recalled keys that no transfer is using.
    pub(super) fn acknowledge_recalls(&self, link: &mut Link) {
        let id = link.id;
        let uses = |it: &Transfer, key| it.link == id && it.remote_key.is_some() && it.key() == key;
        while let Some(key) =
            link.keys.pop_recalled(|key| self.all.values().any(|it| uses(it, key)))
        {
            link.send_control(Control::RecallAck { key });
        }
    }

    pub(super) fn finish(
        &mut self,
        link: &mut Link,
        queues: &mut EventQueues,
        id: TransferId,
        report: impl FnOnce(OperationId) -> Report,
    ) {
        let ended = self.all.remove(id).expect("a transfer that is under way");
        if ended.remote_key.is_some() && ended.is_range {
            link.send_control(Control::ReleaseKey { transfer: id.data().as_ffi() });
        }
        if let (Operation::Get { .. }, (to, _)) = (ended.operation, ended.operation.local())
            && !to.key.is_gpu()
        {
            valgrind::vouch_for(to.address, ended.ended as u64);
        }
        self.acknowledge_recalls(link);
        queues.of(link.device).report(report(ended.id));
    }

    /// Drops those of a link that has ended. The engine fails them when it hears of that.
    pub(super) fn forget(&mut self, link: LinkId) {
        self.all.retain(|_, transfer| transfer.link != link);
    }
}

/// # Safety
/// The operation's memory must outlast its transfer.
unsafe fn reach_local_memory(
    rails: &Rails,
    exports: &mut Exports,
    operation: Operation,
) -> Result<Local> {
    if let Operation::Atomic { .. } = operation {
        return Ok(Local::Staged);
    }
    let (start, len) = operation.local();
    let gpu = start.key.is_gpu().then(|| GpuRegion::new(None));
    if gpu.is_none() && !rails[0].endpoint.limits().needs_local_registration {
        return Ok(Local::Directly);
    }
    if !start.key.is_address_space()
        && let Some(pinned) = exports.register_region(rails, (start, len as u64), None)
    {
        return pinned.map(Local::Pinned);
    }
    if gpu.is_none() && rails.is_short(len) {
        return Ok(Local::Staged);
    }
    let range = start.address..start.address + len as u64;
    // SAFETY: the caller's promise.
    let pinned = unsafe { Pinned::new(rails, (range, gpu), Access::Local) };
    Ok(Local::Pinned(Arc::new(pinned?)))
}
