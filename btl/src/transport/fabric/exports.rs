//! Tells peers the provider's keys for this process's memory, and takes them back.
//!
//! Keys belong to one port and one NIC, so they cannot travel in a region's handle. A peer asks at
//! its first use of a region, and keeps the lease until it is recalled. A wrong key or range would
//! make the provider drop the connection, so none is ever used.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytelane_fabric::Access;

use super::link::LinkId;
use super::port::Port;
use super::registration::Pinned;
use super::transfers::TransferId;
use super::wire::{Control, RemoteKey};
use crate::Result;
use crate::sys::valgrind;
use crate::transport::{Key, Remote};

#[derive(Default)]
pub(super) struct Exports {
    regions: HashMap<Key, Export>,
    /// Ranges of the address space, each lent for one transfer, where the NIC must pin them.
    singles: HashMap<(LinkId, TransferId), Pinned>,
}

#[derive(Default)]
struct Export {
    shared: Option<Arc<Pinned>>,
    /// Where registering pins nothing, each has its own key, which is void once its link has ended.
    borrowers: HashMap<LinkId, Arc<Pinned>>,
    /// The borrowers that have yet to return a recalled lease, and what they have asked for since. A
    /// new lease would be taken for the one that they return.
    recalled: HashMap<LinkId, Vec<(TransferId, Remote, u64)>>,
}

impl Exports {
    pub(super) fn end_single(&mut self, link: LinkId, transfer: TransferId) {
        self.singles.remove(&(link, transfer));
    }

    pub(super) fn forget(&mut self, link: LinkId) {
        self.singles.retain(|&(borrower, _), _| borrower != link);
        for export in self.regions.values_mut() {
            export.borrowers.remove(&link);
            export.recalled.remove(&link);
        }
    }
}

/// The lender's side.
impl Port {
    pub(super) fn pins_nothing(&self) -> bool {
        self.rails[0].endpoint.limits().registers_address_space
    }

    /// Whether each lease under `key` serves one transfer. Both ends have the same provider, and so
    /// the same answer.
    pub(super) fn lends_singly(&self, key: Key) -> bool {
        key.is_address_space() && !self.pins_nothing()
    }

    /// The registration of the region that holds a range, if one does, for a borrower or this end.
    pub(super) fn pin_region(
        &mut self,
        (start, len): (Remote, u64),
        borrower: Option<LinkId>,
    ) -> Option<Result<Arc<Pinned>>> {
        let (region, is_shared) = (self.process.regions.holding(start, len)?, !self.pins_nothing());
        let export = self.exports.regions.entry(start.key).or_default();
        let known = export.shared.as_ref().or_else(|| export.borrowers.get(&borrower?)).cloned();
        // SAFETY: a region that is still in the table is recalled from this port before it goes, and
        // whoever exposed the address space vouches for what peers name in it.
        let register = || unsafe { Pinned::new(&self.rails, region, Access::Remote) }.map(Arc::new);
        Some(known.map_or_else(register, Ok).inspect(|pinned| {
            export.shared = is_shared.then(|| pinned.clone());
            export.borrowers.extend(borrower.map(|link| (link, pinned.clone())));
        }))
    }

    pub(super) fn lend(&mut self, link: LinkId, transfer: TransferId, start: Remote, len: u64) {
        let export = self.exports.regions.get_mut(&start.key);
        if let Some(deferred) = export.and_then(|export| export.recalled.get_mut(&link)) {
            return deferred.push((transfer, start, len));
        }
        let answer = match self.draw_up_lease(link, transfer, start, len) {
            Some(Ok(remote_key)) => {
                self.links[link].reached_gpu |= start.key.is_gpu();
                // Nothing says when the NIC writes, so all that it may write counts from now on.
                match start.key {
                    key if key.is_gpu() => {}
                    Key::ADDRESS_SPACE => valgrind::vouch_for(start.address, len),
                    _ => valgrind::vouch_for(remote_key.start, remote_key.len),
                }
                Control::KeyReply { transfer, remote_key }
            }
            Some(Err(error)) => {
                self.links[link].fallback = Some(error.to_string());
                Control::CannotRegister { transfer }
            }
            None => Control::NoSuchRegion { transfer },
        };
        self.tell(link, answer);
    }

    fn draw_up_lease(
        &mut self,
        link: LinkId,
        transfer: TransferId,
        start: Remote,
        len: u64,
    ) -> Option<Result<RemoteKey>> {
        if !self.lends_singly(start.key) {
            return Some(
                self.pin_region((start, len), Some(link))?.map(|pinned| pinned.remote_key()),
            );
        }
        let (_, gpu) = self.process.regions.holding(start, len)?;
        let range = start.address..start.address + len;
        // SAFETY: whoever exposed the address space vouches for what peers name in it.
        let pinned = unsafe { Pinned::new(&self.rails, (range, gpu), Access::Remote) };
        Some(pinned.map(|pinned| {
            let remote_key = pinned.remote_key();
            self.exports.singles.insert((link, transfer), pinned);
            remote_key
        }))
    }

    /// Asks for every lease of a region.
    pub(super) fn recall(&mut self, key: Key) {
        let Some(Export { borrowers, recalled, .. }) = self.exports.regions.get_mut(&key) else {
            return;
        };
        let links =
            Vec::from_iter(borrowers.keys().copied().filter(|it| !recalled.contains_key(it)));
        recalled.extend(links.iter().map(|&link| (link, Vec::new())));
        links.into_iter().for_each(|link| self.tell(link, Control::Recall { key }));
    }

    pub(super) fn take_back(&mut self, link: LinkId, key: Key) {
        let Some(export) = self.exports.regions.get_mut(&key) else { return };
        export.borrowers.remove(&link);
        for (transfer, start, len) in export.recalled.remove(&link).unwrap_or_default() {
            self.lend(link, transfer, start, len);
        }
    }

    /// A NIC has one key to a region for all peers. So a peer that is lost, and may yet go on, is shut
    /// out by registering anew all that it has borrowed.
    pub(super) fn revoke_keys(&mut self, link: LinkId) -> Vec<Weak<Pinned>> {
        let (mut revoked, mut shared) = (Vec::new(), Vec::new());
        for (&key, export) in &mut self.exports.regions {
            let Some(pinned) = export.borrowers.remove(&link) else { continue };
            revoked.push(Arc::downgrade(&pinned));
            shared.extend(export.shared.take_if(|it| Arc::ptr_eq(it, &pinned)).map(|_| key));
        }
        shared.into_iter().for_each(|key| self.recall(key));
        revoked
    }

    /// Ends a recalled region's registration. False while a peer has its lease, or a lost one may
    /// still be writing.
    pub(super) fn retire(&mut self, key: Key) -> bool {
        let Some(export) = self.exports.regions.get(&key) else { return true };
        let mut fences = self.links.iter().filter_map(|link| link.fence.as_ref());
        let is_free = export.borrowers.is_empty() && !fences.any(|fence| fence.is_draining);
        if is_free {
            self.exports.regions.remove(&key);
        }
        is_free
    }
}

/// The borrower's side.
impl Port {
    pub(super) fn take_recall(&mut self, link: LinkId, key: Key) {
        self.links[link].leases.remove(&key);
        self.links[link].recalled.push(key);
        self.return_leases(link);
    }

    pub(super) fn return_leases(&mut self, link: LinkId) {
        for key in std::mem::take(&mut self.links[link].recalled) {
            if self.transfers.values().any(|transfer| transfer.uses_lease(link, key)) {
                self.links[link].recalled.push(key);
            } else {
                self.tell(link, Control::RecallAck { key });
            }
        }
    }
}
