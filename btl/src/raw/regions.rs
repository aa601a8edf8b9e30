//! The memory that this process offers to its peers.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, PoisonError, RwLock};

use crate::Result;
use crate::os::random;
use crate::transport::{Key, Remote};

#[derive(Debug, Default)]
pub(crate) struct Regions(RwLock<HashMap<Key, Range<u64>>>);

impl Regions {
    pub(super) fn insert(&self, key: Key, range: Range<u64>) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).insert(key, range);
    }

    /// Runs `access` on the start of a range, if a region holds it. The region outlasts the call.
    pub(crate) fn with<T>(
        &self,
        start: Remote,
        len: usize,
        access: impl FnOnce(*mut u8) -> T,
    ) -> Option<T> {
        let regions = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let region = regions.get(&start.key)?;
        let end = start.address.checked_add(len as u64)?;
        (region.start <= start.address && end <= region.end)
            .then(|| access(start.address as *mut u8))
    }
}

/// Memory that peers may put to, get from and change atomically, until this is dropped.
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
        self.regions.0.write().unwrap_or_else(PoisonError::into_inner).remove(&self.start.key);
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
