//! Registers memory with the provider.
//!
//! Nothing here caches by address, so no registration can outlive its memory. A region's lasts
//! until the region is released, and any other for one transfer, unless it pins nothing.

use std::ops::Range;

use bytelane_fabric::{self as fabric, Access, Buffer, Code, Endpoint, Region};

use super::rail::Rail;
use super::wire::Lease;
use crate::os::random;
use crate::{Error, Result};

/// # Safety
/// As for [`Region::register`].
pub(super) unsafe fn register(
    endpoint: &Endpoint,
    memory: *mut [u8],
    access: Access,
) -> Result<Region> {
    // Short keys can clash.
    let mut tries = 0..8;
    loop {
        // SAFETY: the caller's promise.
        match unsafe { Region::register(endpoint, memory, access, u64::from_ne_bytes(random()?)) } {
            Ok(region) => return Ok(region),
            Err(fabric::Error::Call { code: Code::KEY_IN_USE, .. }) if tries.next().is_some() => {}
            Err(error) => {
                let len = memory.len();
                return Err(Error::System(format!(
                    "cannot register {len} bytes with the NIC: {error}; raise `ulimit -l`"
                )));
            }
        }
    }
}

/// A range of memory, registered on each of a port's rails.
pub(super) struct Pinned {
    range: Range<u64>,
    regions: Vec<Region>,
}

impl Pinned {
    /// # Safety
    /// The memory must stay valid for as long as any transfer uses this.
    pub(super) unsafe fn new(rails: &[Rail], range: Range<u64>, access: Access) -> Result<Self> {
        let len = (range.end - range.start) as usize;
        let memory = std::ptr::slice_from_raw_parts_mut(range.start as *mut u8, len);
        // SAFETY: the caller's promise.
        let regions = rails.iter().map(|rail| unsafe { register(&rail.endpoint, memory, access) });
        Ok(Self { range, regions: regions.collect::<Result<_>>()? })
    }

    pub(super) fn lease(&self) -> Lease {
        let Range { start, end } = self.range;
        let mut lease = Lease { start, len: end - start, ..Lease::default() };
        for (keys, region) in lease.keys.iter_mut().zip(&self.regions) {
            *keys = [region.key(), region.base()];
        }
        lease
    }

    /// None unless `memory` lies in the range.
    pub(super) fn buffer(&self, rail: usize, memory: *mut [u8]) -> Option<Buffer> {
        let offset = memory.addr().checked_sub(self.range.start as usize)?;
        self.regions[rail].buffer(offset..offset + memory.len())
    }
}
