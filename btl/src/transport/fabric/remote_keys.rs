//! The keys that one end of a link holds for the peer's memory. [`exports`](super::exports) is the
//! other side.

use std::collections::HashMap;

use super::offers::MOST_RANGES;
use super::wire::RemoteKey;
use crate::transport::{Key, Remote};

/// With the keys of this many regions held, those that nobody has requested are dropped.
const MOST_REGIONS: usize = 4096;

#[derive(Default)]
pub(super) struct RemoteKeys {
    /// By region, until the peer recalls them.
    regions: HashMap<Key, RemoteKey>,
    /// Regions whose recall is acknowledged once no transfer is using their keys.
    recalled: Vec<Key>,
    offered: Vec<OfferedRange>,
}

/// The key to a range of the address space, as [`offers`](super::offers) sends it.
struct OfferedRange {
    offer: u64,
    key: Key,
    remote_key: RemoteKey,
    uses: usize,
}

impl RemoteKeys {
    pub(super) fn get(&self, key: Key) -> Option<RemoteKey> {
        self.regions.get(&key).copied()
    }

    pub(super) fn insert(&mut self, key: Key, remote_key: RemoteKey) {
        self.regions.insert(key, remote_key);
    }

    /// None if the peer cannot have sent it.
    pub(super) fn on_region_key(&mut self, key: Key, remote_key: RemoteKey) -> Option<()> {
        let is_new = !self.regions.contains_key(&key) && !self.recalled.contains(&key);
        (is_new && remote_key.is_possible()).then_some(())?;
        if self.regions.len() < MOST_REGIONS {
            self.insert(key, remote_key);
        }
        Some(())
    }

    /// None if the peer cannot have sent it.
    pub(super) fn on_range_key(
        &mut self,
        offer: u64,
        key: Key,
        remote_key: RemoteKey,
    ) -> Option<()> {
        if let Some(known) = self.offered.iter_mut().find(|it| it.offer == offer) {
            return (known.key == key && known.remote_key == remote_key).then(|| known.uses += 1);
        }
        (remote_key.is_possible() && self.offered.len() < MOST_RANGES)
            .then(|| self.offered.push(OfferedRange { offer, key, remote_key, uses: 1 }))
    }

    /// Takes one use of an offered key, for a get of its range or of the start of that.
    pub(super) fn take_offered(&mut self, start: Remote, len: usize) -> Option<RemoteKey> {
        let position =
            self.offered.iter().position(|OfferedRange { key, remote_key, .. }| {
                (*key, remote_key.start) == (start.key, start.address)
                    && len as u64 <= remote_key.len
            })?;
        self.offered[position].uses -= 1;
        Some(match self.offered[position] {
            OfferedRange { uses: 0, .. } => self.offered.swap_remove(position).remote_key,
            OfferedRange { remote_key, .. } => remote_key,
        })
    }

    pub(super) fn on_withdraw(&mut self, offer: u64) {
        self.offered.retain(|it| it.offer != offer);
    }

    pub(super) fn on_recall(&mut self, key: Key) {
        self.regions.remove(&key);
        self.recalled.push(key);
    }

    /// The next recalled region that is out of use.
    pub(super) fn pop_recalled(&mut self, is_in_use: impl Fn(Key) -> bool) -> Option<Key> {
        let position = self.recalled.iter().position(|&key| !is_in_use(key))?;
        Some(self.recalled.swap_remove(position))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_cannot_make_the_keys_grow_without_end() {
        let (mut keys, key) = (RemoteKeys::default(), RemoteKey { len: 8, ..RemoteKey::default() });
        assert!((0..2 * MOST_REGIONS).all(|at| keys.on_region_key(Key(at as u64), key).is_some()));
        assert_eq!(keys.regions.len(), MOST_REGIONS);
        let taken =
            (0..).take_while(|&id| keys.on_range_key(id, Key::ADDRESS_SPACE, key).is_some());
        assert_eq!(taken.count(), MOST_RANGES);
    }

    #[test]
    fn an_offered_range_can_neither_change_nor_wrap_round() {
        let (mut keys, key) = (RemoteKeys::default(), RemoteKey { len: 8, ..RemoteKey::default() });
        let mut offer = |id, key| keys.on_range_key(id, Key::ADDRESS_SPACE, key).is_some();
        assert!(offer(1, key) && offer(1, key));
        assert!(!offer(1, RemoteKey { len: 9, ..key }));
        assert!(!offer(2, RemoteKey { start: u64::MAX, ..key }));
    }
}
