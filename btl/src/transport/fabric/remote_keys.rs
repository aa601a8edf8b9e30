//! The keys that one end of a link holds for the peer's memory. [`exports`](super::exports) is the
//! other side.

use std::collections::HashMap;

use super::wire::RemoteKey;
use crate::transport::Key;

#[derive(Default)]
pub(super) struct RemoteKeys {
    /// By region, until the peer recalls them.
    regions: HashMap<Key, RemoteKey>,
    /// Regions whose recall is acknowledged once no transfer is using their keys.
    recalled: Vec<Key>,
}

impl RemoteKeys {
    pub(super) fn get(&self, key: Key) -> Option<RemoteKey> {
        self.regions.get(&key).copied()
    }

    pub(super) fn insert(&mut self, key: Key, remote_key: RemoteKey) {
        self.regions.insert(key, remote_key);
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
