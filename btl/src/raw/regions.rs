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
        // Odd, so that it is never the address space's key.
        let key = Key(u64::from_ne_bytes(random()?) | 1);
        let address = memory.cast::<u8>() as u64;
        regions.insert(key, address..address + memory.len() as u64);
        Ok(Self { regions, start: Remote { key, address } })
    }

    /// The memory's first byte, as peers must name it.
    pub fn start(&self) -> Remote {
        self.start
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.regions.0.write().unwrap_or_else(PoisonError::into_inner).remove(&self.start.key);
    }
}
