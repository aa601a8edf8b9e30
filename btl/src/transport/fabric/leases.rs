//! Tells peers the provider's keys for this process's memory, and takes them back.
//!
//! Keys belong to one port and one NIC, so they cannot travel in a region's handle. A peer asks at
//! its first use of a region, and keeps the lease until it is recalled. A wrong key or range would
//! make the provider drop the connection, so none is ever used.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytelane_fabric::Access;

use super::link::LinkId;
use super::pins::Pinned;
use super::port::Port;
use super::transfers::TransferId;
use super::wire::{Lease, Note};
use crate::Result;
use crate::transport::{Key, Remote};

#[derive(Default)]
pub(super) struct Lender {
    regions: HashMap<Key, Loan>,
    /// Ranges of the address space, each lent for one transfer, where the NIC must pin them.
    singles: HashMap<(LinkId, TransferId), Pinned>,
    /// Elsewhere all of it, under a key for each link, which is void once the link has ended.
    address_spaces: HashMap<LinkId, Pinned>,
}

struct Loan {
    pinned: Arc<Pinned>,
    borrowers: HashSet<LinkId>,
}

impl Lender {
    pub(super) fn end_single(&mut self, link: LinkId, transfer: TransferId) {
        self.singles.remove(&(link, transfer));
    }

    pub(super) fn take_back(&mut self, link: LinkId, key: Key) {
        self.regions.get_mut(&key).map(|loan| loan.borrowers.remove(&link));
    }

    pub(super) fn forget(&mut self, link: LinkId) {
        self.singles.retain(|&(borrower, _), _| borrower != link);
        self.address_spaces.remove(&link);
        self.regions.values_mut().for_each(|loan| _ = loan.borrowers.remove(&link));
    }

    /// Ends a recalled region's registration. False while a peer has its lease.
    pub(super) fn retire(&mut self, key: Key) -> bool {
        let is_free = self.regions.get(&key).is_none_or(|loan| loan.borrowers.is_empty());
        if is_free {
            self.regions.remove(&key);
        }
        is_free
    }
}

/// The lender's side.
impl Port {
    /// Whether each lease under `key` serves one transfer. Both ends have the same provider, and so
    /// the same answer.
    pub(super) fn lends_singly(&self, key: Key) -> bool {
        key == Key::ADDRESS_SPACE && !self.rails[0].endpoint.limits().registers_address_space
    }

    /// The registration of the region that holds a range, if one does.
    pub(super) fn pin_region(&mut self, start: Remote, len: u64) -> Option<Result<Arc<Pinned>>> {
        let range = self.home.regions.holding(start, len)?;
        if let Some(loan) = self.lender.regions.get(&start.key) {
            return Some(Ok(loan.pinned.clone()));
        }
        // SAFETY: a region that is still in the table is recalled from this port before it goes.
        let pinned = unsafe { Pinned::new(&self.rails, range, Access::Remote) }.map(Arc::new);
        Some(pinned.inspect(|pinned| {
            let loan = Loan { pinned: pinned.clone(), borrowers: HashSet::new() };
            self.lender.regions.insert(start.key, loan);
        }))
    }

    pub(super) fn lend(&mut self, link: LinkId, transfer: TransferId, start: Remote, len: u64) {
        let answer = match self.draw_up_lease(link, transfer, start, len) {
            Some(Ok(lease)) => Note::Grant { transfer, lease },
            Some(Err(error)) => {
                self.links[link].fallback = Some(error.to_string());
                Note::Decline { transfer }
            }
            None => Note::Deny { transfer },
        };
        self.tell(link, answer);
    }

    fn draw_up_lease(
        &mut self,
        link: LinkId,
        transfer: TransferId,
        start: Remote,
        len: u64,
    ) -> Option<Result<Lease>> {
        if start.key != Key::ADDRESS_SPACE {
            let pinned = self.pin_region(start, len)?;
            self.lender.regions.get_mut(&start.key).map(|loan| loan.borrowers.insert(link));
            return Some(pinned.map(|pinned| pinned.lease()));
        }
        let everything = self.home.regions.holding(start, len)?;
        if let Some(pinned) = self.lender.address_spaces.get(&link) {
            return Some(Ok(pinned.lease()));
        }
        let is_single = self.lends_singly(start.key);
        let range = if is_single { start.address..start.address + len } else { everything };
        // SAFETY: whoever exposed the address space vouches for what peers name in it.
        let pinned = unsafe { Pinned::new(&self.rails, range, Access::Remote) };
        Some(pinned.map(|pinned| {
            let lease = pinned.lease();
            match is_single {
                true => self.lender.singles.insert((link, transfer), pinned),
                false => self.lender.address_spaces.insert(link, pinned),
            };
            lease
        }))
    }

    /// Asks for every lease of a region that has left the table.
    pub(super) fn recall(&mut self, key: Key) {
        let Some(loan) = self.lender.regions.get(&key) else { return };
        for link in loan.borrowers.clone() {
            self.tell(link, Note::Recall { key });
        }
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
                self.tell(link, Note::Return { key });
            }
        }
    }
}
