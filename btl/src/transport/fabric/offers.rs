//! Sends a remote key with a request to send, so that the receiver's get need not ask for one.
//!
//! A region's key is given as if the peer had requested it, and is recalled in the same way.
//!
//! A range of the address space must be deregistered the moment that its last send ends, with no
//! time for a recall. These rules keep the peer from using its key after that:
//!
//! - Each send offers one use of the key, which only the get of a rendezvous can take.
//! - Uses that are left are withdrawn, ahead of any later message.
//! - Nothing is on offer while the ranges of two sends overlap and differ, since one's get could take
//!   the other's key just as that send ends.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::process::{Resource, getrlimit};

use super::exports::{Exports, disclose};
use super::link::{Link, LinkId};
use super::rails::{REGISTER_FROM, Rails};
use super::registration::Pinned;
use super::wire::Control;
use crate::transport::Remote;

/// The most that a process pins for gets that have not begun. With more than this waiting, round
/// trips hide behind transfers.
const MOST_PINNED: u64 = 256 << 20;

/// So no peer can have more ranges on offer than this.
pub(super) const MOST_RANGES: usize = MOST_PINNED as usize / REGISTER_FROM;

/// The bytes that a process may still pin for offers. Clones share it.
#[derive(Clone)]
pub(super) struct Budget(pub(super) Arc<AtomicU64>);

/// Bytes of a budget, which go back when this is dropped.
struct Charge(Budget, u64);

impl Budget {
    /// Most of `ulimit -l` is left for transfers that are under way.
    pub(super) fn new() -> Self {
        let limit = getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX);
        Self(Arc::new(MOST_PINNED.min(limit / 4).into()))
    }

    fn charge(&self, bytes: u64) -> Option<Charge> {
        let take = |left: u64| left.checked_sub(bytes);
        self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).ok()?;
        Some(Charge(self.clone(), bytes))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let Self(Budget(left), bytes) = self;
        left.fetch_add(*bytes, Ordering::Relaxed);
    }
}

pub(super) struct Offers {
    /// Every range of the address space that is long enough for a peer to want its key, and those
    /// in regions that were registered for an offer.
    shared: HashMap<LinkId, Vec<Shared>>,
    next_id: u64,
    budget: Budget,
}

/// A range that sends to one peer are waiting on.
struct Shared {
    start: Remote,
    len: u64,
    sends: usize,
    offer: Option<Offer>,
    charge: Option<Charge>,
}

/// The registration of a range of the address space.
struct Offer {
    id: u64,
    pinned: Arc<Pinned>,
    /// How many uses have been offered since the last withdrawal.
    uses: usize,
}

impl Shared {
    fn is(&self, start: Remote, len: u64) -> bool {
        (self.start, self.len) == (start, len)
    }

    fn overlaps(&self, start: Remote, len: u64) -> bool {
        self.start.key == start.key
            && self.start.address < start.address.saturating_add(len)
            && start.address < self.start.address.saturating_add(self.len)
    }
}

impl Offer {
    /// Has the peer drop the uses that it has left. A get that has begun may go on.
    fn withdraw(&mut self, link: &mut Link) {
        let (id, queued) = (self.id, link.controls.len());
        link.controls.retain(|it| !matches!(*it, Control::RangeKey { offer, .. } if offer == id));
        if std::mem::take(&mut self.uses) > queued - link.controls.len() {
            link.piggyback(Control::Withdraw { offer: id });
        }
    }
}

impl Offers {
    pub(super) fn new(budget: Budget) -> Self {
        Self { shared: HashMap::new(), next_id: 0, budget }
    }

    /// Puts a key in the link's next frame, if the peer would have to request it. None if not.
    pub(super) fn share(
        &mut self,
        link: &mut Link,
        rails: &Rails,
        exports: &mut Exports,
        (start, len): (Remote, u64),
    ) -> Option<()> {
        let reaches_gpu = !rails.pins_nothing && rails[0].endpoint.limits().reaches_gpu_memory;
        (link.is_live() && (reaches_gpu || !start.key.is_gpu())).then_some(())?;
        match rails.registers_per_transfer(start.key) {
            true => self.share_range(link, rails, exports, (start, len)),
            false => self.share_region(link, rails, exports, (start, len)),
        }
    }

    fn share_region(
        &mut self,
        link: &mut Link,
        rails: &Rails,
        exports: &mut Exports,
        (start, len): (Remote, u64),
    ) -> Option<()> {
        (!exports.is_held_by(link.id, start.key)).then_some(())?;
        let bytes = exports.bytes_to_pin(rails, start, len)?;
        let charge = Some(self.budget.charge(bytes)?);
        let pinned = exports.register_region(rails, (start, len), Some(link.id))?.ok()?;
        let remote_key = disclose(link, &pinned, start, len);
        link.piggyback(Control::RegionKey { key: start.key, remote_key });
        if bytes > 0 {
            let shared = Shared { start, len, sends: 1, offer: None, charge };
            self.shared.entry(link.id).or_default().push(shared);
        }
        Some(())
    }

    fn share_range(
        &mut self,
        link: &mut Link,
        rails: &Rails,
        exports: &Exports,
        (start, len): (Remote, u64),
    ) -> Option<()> {
        // The peer may have fewer rails, and so use keys for less than this end offers them for.
        (len >= REGISTER_FROM as u64).then_some(())?;
        let (all, mut is_alone) = (self.shared.entry(link.id).or_default(), true);
        for other in all.iter_mut().filter(|it| it.overlaps(start, len) && !it.is(start, len)) {
            other.offer.iter_mut().for_each(|offer| offer.withdraw(link));
            is_alone = false;
        }
        let position = all.iter().position(|it| it.is(start, len)).unwrap_or_else(|| {
            all.push(Shared { start, len, sends: 0, offer: None, charge: None });
            all.len() - 1
        });
        let shared = &mut all[position];
        shared.sends += 1;
        (is_alone && !rails.is_short(len as usize)).then_some(())?;
        if shared.offer.is_none() {
            let charge = self.budget.charge(len.checked_mul(rails.len() as u64)?)?;
            let pinned = exports.register_range(rails, start, len)?.ok()?;
            self.next_id += 1;
            let offer = Offer { id: self.next_id, pinned, uses: 0 };
            (shared.offer, shared.charge) = (Some(offer), Some(charge));
        }
        let offer = shared.offer.as_mut()?;
        offer.uses += 1;
        let remote_key = disclose(link, &offer.pinned, start, len);
        link.piggyback(Control::RangeKey { offer: offer.id, key: start.key, remote_key });
        Some(())
    }

    /// One of a range's sends has ended. With the last, so does its registration.
    pub(super) fn withdraw(&mut self, link: &mut Link, start: Remote, len: u64) {
        let Some(all) = self.shared.get_mut(&link.id) else { return };
        let Some(position) = all.iter().position(|it| it.is(start, len)) else { return };
        all[position].sends -= 1;
        if all[position].sends == 0 {
            all.swap_remove(position).offer.iter_mut().for_each(|offer| offer.withdraw(link));
        }
    }

    /// Ends the offers to a link that has ended.
    pub(super) fn forget(&mut self, link: LinkId) {
        self.shared.remove(&link);
    }
}
