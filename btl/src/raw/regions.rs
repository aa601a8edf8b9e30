//! The memory that this process offers to its peers.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock, PoisonError, RwLock, Weak};

use crate::Result;
use crate::os::random;
use crate::transport::fabric::Network;
use crate::transport::{Key, Remote};

#[derive(Debug, Default)]
pub(crate) struct Regions {
    /// Held only for a look-up, so that a port may take it while it is locked itself.
    table: RwLock<HashMap<Key, Range<u64>>>,
    /// Read-locked while this process's CPU works on a region for a peer.
    in_use: RwLock<()>,
    /// Its peers work on regions without this process's CPU.
    pub(super) network: OnceLock<Weak<Network>>,
}

impl Regions {
    pub(super) fn insert(&self, key: Key, range: Range<u64>) {
        self.table.write().unwrap_or_else(PoisonError::into_inner).insert(key, range);
    }

    /// Returns once no peer is using the region, and none will.
    fn remove(&self, key: Key) {
        if self.table.write().unwrap_or_else(PoisonError::into_inner).remove(&key).is_some() {
            drop(self.in_use.write());
            self.network.get().and_then(Weak::upgrade).inspect(|network| network.recall(key));
        }
    }

    /// All of the region that holds a range, if one does.
    pub(crate) fn holding(&self, start: Remote, len: u64) -> Option<Range<u64>> {
        let table = self.table.read().unwrap_or_else(PoisonError::into_inner);
        let (region, end) = (table.get(&start.key)?, start.address.checked_add(len)?);
        (region.start <= start.address && end <= region.end).then(|| region.clone())
    }

    /// Runs `access` on the start of a range, if a region holds it. The region outlasts the call.
    pub(crate) fn with<T>(
        &self,
        start: Remote,
        len: usize,
        access: impl FnOnce(*mut u8) -> T,
    ) -> Option<T> {
        let _in_use = self.in_use.read();
        self.holding(start, len as u64).map(|_| access(start.address as *mut u8))
    }
}

/// Memory that peers may put to, get from and change atomically, until this is dropped. The drop
/// waits for an answer from each peer on another node that has used it.
#[derive(Debug)]
pub struct Registration {
    regions: Arc<Regions>,
    start: Remote,
}

impl Registration {
    pub(super) fn new(regions: Arc<Regions>, memory: *mut [u8]) -> Result<Self> {
        // Odd, so that it is neither the address space's key nor an extent's.
        Ok(Self::with_key(regions, Key(u64::from_ne_bytes(random()?) | 1), memory))
    }

    pub(crate) fn with_key(regions: Arc<Regions>, key: Key, memory: *mut [u8]) -> Self {
        let address = memory.cast::<u8>() as u64;
        regions.insert(key, address..address + memory.len() as u64);
        Self { regions, start: Remote { key, address } }
    }

    /// Returns once no request is using the memory, and none will.
    pub(crate) fn withdraw(&self) {
        self.regions.remove(self.start.key);
    }

    /// The memory's first byte, as peers must name it.
    pub fn start(&self) -> Remote {
        self.start
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.withdraw();
    }
}
