//! Gives peers remote keys to this process's memory, and takes them back.
//!
//! A provider's keys belong to one port and one NIC, so they cannot travel in a region's handle. A
//! peer requests one at its first use of a region, unless it was among the [`offers`](super::offers),
//! and keeps it until it is recalled. A wrong key or range would make the provider drop the
//! connection, so none is ever used.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytelane_fabric::Access;

use super::link::{Link, LinkId};
use super::links::Links;
use super::rails::Rails;
use super::registration::Pinned;
use super::wire::{Control, KeyRequest, RemoteKey};
use crate::Result;
use crate::memory::regions::Regions;
use crate::sys::valgrind;
use crate::transport::{Key, Remote};

pub(super) struct Exports {
    table: Arc<Regions>,
    regions: HashMap<Key, Export>,
    /// Ranges of the address space, where the NIC must pin them, by the transfer that each serves.
    pub(super) ranges: HashMap<(LinkId, u64), Arc<Pinned>>,
}

/// A region's registrations on one port.
#[derive(Default)]
struct Export {
    /// The one that serves all peers and this end, where registering pins memory.
    common: Option<Arc<Pinned>>,
    /// Where registering pins nothing, each has its own key, which is void once its link has ended.
    holders: HashMap<LinkId, Arc<Pinned>>,
    /// The holders that have yet to acknowledge a recall, and what they have requested since. A new
    /// key would be taken for the one that they give up.
    recalled: HashMap<LinkId, Vec<KeyRequest>>,
}

impl Exports {
    pub(super) fn new(table: Arc<Regions>) -> Self {
        Self { table, regions: HashMap::new(), ranges: HashMap::new() }
    }

    pub(super) fn is_held_by(&self, link: LinkId, key: Key) -> bool {
        self.regions.get(&key).is_some_and(|export| export.holders.contains_key(&link))
    }

    /// How much more memory [`register_region`](Self::register_region) would pin.
    pub(super) fn bytes_to_pin(&self, rails: &Rails, start: Remote, len: u64) -> Option<u64> {
        let (region, _) = self.table.holding(start, len)?;
        let is_pinned = self.regions.get(&start.key).is_some_and(|export| export.common.is_some());
        let copies = if is_pinned || rails.pins_nothing { 0 } else { rails.len() as u64 };
        (region.end - region.start).checked_mul(copies)
    }

    /// The registration of the region that holds a range, if one does, for a peer or for this end.
    pub(super) fn register_region(
        &mut self,
        rails: &Rails,
        (start, len): (Remote, u64),
        holder: Option<LinkId>,
    ) -> Option<Result<Arc<Pinned>>> {
        let region = self.table.holding(start, len)?;
        let export = self.regions.entry(start.key).or_default();
        let known = export.common.as_ref().or_else(|| export.holders.get(&holder?)).cloned();
        // SAFETY: a region that is still in the table is recalled from this port before it goes, and
        // whoever exposed the address space vouches for what peers name in it.
        let register = || unsafe { Pinned::new(rails, region, Access::Remote) }.map(Arc::new);
        Some(known.map_or_else(register, Ok).inspect(|pinned| {
            export.common = (!rails.pins_nothing).then(|| pinned.clone());
            export.holders.extend(holder.map(|link| (link, pinned.clone())));
        }))
    }

    /// A new registration of just this range, if the address space is exposed.
    pub(super) fn register_range(
        &self,
        rails: &Rails,
        start: Remote,
        len: u64,
    ) -> Option<Result<Arc<Pinned>>> {
        let (_, gpu) = self.table.holding(start, len)?;
        let range = start.address..start.address + len;
        // SAFETY: whoever exposed the address space vouches for what peers name in it.
        Some(unsafe { Pinned::new(rails, (range, gpu), Access::Remote) }.map(Arc::new))
    }

    pub(super) fn on_request(&mut self, link: &mut Link, rails: &Rails, request: KeyRequest) {
        let KeyRequest { transfer, start, len } = request;
        let export = self.regions.get_mut(&start.key);
        if let Some(deferred) = export.and_then(|export| export.recalled.get_mut(&link.id)) {
            return deferred.push(request);
        }
        let is_range = rails.registers_per_transfer(start.key);
        let registered = match is_range {
            true => self.register_range(rails, start, len),
            false => self.register_region(rails, (start, len), Some(link.id)),
        };
        let reply = match registered {
            Some(Ok(pinned)) => {
                let remote_key = disclose(link, &pinned, start, len);
                self.ranges.extend(is_range.then_some(((link.id, transfer), pinned)));
                Control::KeyReply { transfer, remote_key }
            }
            Some(Err(error)) => {
                link.fallback = Some(error.to_string());
                Control::CannotRegister { transfer }
            }
            None => Control::NoSuchRegion { transfer },
        };
        link.send_control(reply);
    }

    pub(super) fn on_release(&mut self, link: LinkId, transfer: u64) {
        self.ranges.remove(&(link, transfer));
    }

    /// Tells every holder of a region's key to give it up.
    pub(super) fn recall(&mut self, links: &mut Links, key: Key) {
        let Some(Export { holders, recalled, .. }) = self.regions.get_mut(&key) else { return };
        for &link in holders.keys() {
            recalled.entry(link).or_insert_with(|| {
                links.schedule(link).send_control(Control::Recall { key });
                Vec::new()
            });
        }
    }

    pub(super) fn on_recall_ack(&mut self, link: &mut Link, rails: &Rails, key: Key) {
        let Some(export) = self.regions.get_mut(&key) else { return };
        export.holders.remove(&link.id);
        for request in export.recalled.remove(&link.id).unwrap_or_default() {
            self.on_request(link, rails, request);
        }
    }

    /// Ends a recalled region's registration. False while a peer holds its key, or a lost one may
    /// still be writing.
    pub(super) fn deregister(&mut self, links: &Links, key: Key) -> bool {
        let Some(export) = self.regions.get(&key) else { return true };
        let mut fences = links.iter().filter_map(|link| link.fence.as_ref());
        let is_free = export.holders.is_empty() && !fences.any(|fence| fence.is_draining);
        if is_free {
            self.regions.remove(&key);
        }
        is_free
    }

    /// A NIC has one key to a region for all peers. So a peer that is lost, and may yet go on, is shut
    /// out by registering anew every region whose key it holds. Returns the old registrations.
    pub(super) fn revoke(&mut self, links: &mut Links, link: LinkId) -> Vec<Weak<Pinned>> {
        let (mut revoked, mut common) = (Vec::new(), Vec::new());
        for (&key, export) in &mut self.regions {
            let Some(pinned) = export.holders.remove(&link) else { continue };
            revoked.push(Arc::downgrade(&pinned));
            common.extend(export.common.take_if(|it| Arc::ptr_eq(it, &pinned)).map(|_| key));
        }
        common.into_iter().for_each(|key| self.recall(links, key));
        revoked
    }

    /// Drops what was kept for a link that has ended.
    pub(super) fn forget(&mut self, link: LinkId) {
        self.ranges.retain(|&(holder, _), _| holder != link);
        for export in self.regions.values_mut() {
            export.holders.remove(&link);
            export.recalled.remove(&link);
        }
    }
}

/// The key for `link`'s peer to reach a range with.
pub(super) fn disclose(link: &mut Link, pinned: &Pinned, start: Remote, len: u64) -> RemoteKey {
    let remote_key = pinned.remote_key();
    // Nothing says when the NIC writes, so for valgrind all that it may write is written now.
    match start.key {
        key if key.is_gpu() => link.reached_gpu = true,
        Key::ADDRESS_SPACE => valgrind::vouch_for(start.address, len),
        _ => valgrind::vouch_for(remote_key.start, remote_key.len),
    }
    remote_key
}
