//! Registers memory with the provider.
//!
//! No registration outlives its memory, here or in the provider's cache. A region's lasts until the
//! region is released, and any other for one transfer, unless it pins nothing.

use std::ops::Range;
use std::os::fd::AsFd;

use bytelane_cuda::{DmaBuf, Location};
use bytelane_fabric::{self as fabric, Access, Buffer, Code, Endpoint, GpuMemory, Region};

use super::rail::Rail;
use super::wire::RemoteKey;
use crate::memory::heap;
use crate::memory::regions::{GpuRegion, Hold};
use crate::sys::random;
use crate::{Error, Result};

/// # Safety
/// As for [`Region::register`].
pub(super) unsafe fn register(
    endpoint: &Endpoint,
    (memory, gpu): (*mut [u8], Option<GpuMemory<'_>>),
    access: Access,
) -> Result<Region> {
    // Short keys can clash.
    let mut tries = 0..8;
    loop {
        let key = u64::from_ne_bytes(random()?);
        // SAFETY: the caller's promise.
        match unsafe { Region::register_any(endpoint, (memory, gpu), access, key) } {
            Ok(region) => return Ok(region),
            Err(fabric::Error::Call { code: Code::KEY_IN_USE, .. }) if tries.next().is_some() => {}
            Err(error) => {
                let len = memory.len();
                let remedy = gpu.map_or("raise `ulimit -l`", |_| "load nvidia-peermem");
                return Err(Error::System(format!(
                    "cannot register {len} bytes with the NIC: {error}; {remedy}"
                )));
            }
        }
    }
}

/// # Safety
/// As for [`Region::register`].
unsafe fn register_gpu(
    endpoint: &Endpoint,
    (memory, region): (*mut [u8], &GpuRegion),
    access: Access,
) -> Result<Region> {
    let allocation = match Location::of(memory.cast())? {
        _ if !endpoint.limits().reaches_gpu_memory => {
            let remedy = "if it can, start CUDA before joining or set BYTELANE_GPU_DIRECT=on";
            return Err(Error::Gpu(format!("the NIC does not reach GPU memory; {remedy}")));
        }
        Location::Device(allocation) => allocation,
        other => return Err(Error::Gpu(format!("no NIC reaches {} memory", other.kind()))),
    };
    allocation.prepare_for_rdma()?;
    let (ordinal, takes_dma_buf) = (allocation.gpu().ordinal(), endpoint.limits().takes_dma_buf);
    let given = region.dma_buf.as_ref().filter(|_| takes_dma_buf);
    let dma_buf = given.map(|(fd, offset)| (fd.as_fd(), *offset));
    // SAFETY: the caller's promise.
    let attempt = |gpu: GpuMemory<'_>| unsafe { register(endpoint, (memory, Some(gpu)), access) };
    // Unless a dma-buf is given, by address first, since exporting one costs a descriptor.
    attempt(GpuMemory { ordinal, dma_buf }).or_else(|error| {
        if given.is_some() {
            return attempt(GpuMemory { ordinal, dma_buf: None });
        }
        let exported = takes_dma_buf.then(|| DmaBuf::export(memory.cast(), memory.len()));
        let exported = exported.and_then(Result::ok).ok_or(error)?;
        attempt(GpuMemory { ordinal, dma_buf: Some((exported.as_fd(), exported.offset() as u64)) })
    })
}

/// A range of memory, registered on each of a port's rails.
pub(super) struct Pinned {
    range: Range<u64>,
    regions: Vec<Region>,
    /// Keeps a fork from remapping the range, until the regions have been dropped.
    _heap_entry: Option<heap::Entry>,
}

impl Pinned {
    /// `gpu` is the memory's region, if it is a GPU's.
    ///
    /// # Safety
    /// The memory must stay valid for as long as any transfer uses this.
    pub(super) unsafe fn new(
        rails: &[Rail],
        (range, gpu): (Range<u64>, Option<Hold>),
        access: Access,
    ) -> Result<Self> {
        if gpu.is_none() && rails[0].endpoint.domain().may_keep_registrations() {
            return Err(Error::Network(
                "another library controls libfabric's registration cache, \
                 so host memory is copied"
                    .into(),
            ));
        }
        let is_verbs = rails[0].endpoint.limits().connections == fabric::Connections::Rdma;
        let _heap_entry = is_verbs.then(|| heap::Entry::registration(range.clone())).flatten();
        let len = (range.end - range.start) as usize;
        let memory = std::ptr::slice_from_raw_parts_mut(range.start as *mut u8, len);
        // SAFETY: the caller's promise.
        let regions = rails.iter().map(|rail| unsafe {
            match &gpu {
                Some(region) => register_gpu(&rail.endpoint, (memory, region), access),
                None => register(&rail.endpoint, (memory, None), access),
            }
        });
        Ok(Self { range, regions: regions.collect::<Result<_>>()?, _heap_entry })
    }

    pub(super) fn remote_key(&self) -> RemoteKey {
        let Range { start, end } = self.range;
        let mut remote_key = RemoteKey { start, len: end - start, ..RemoteKey::default() };
        for (keys, region) in remote_key.keys.iter_mut().zip(&self.regions) {
            *keys = [region.key(), region.base()];
        }
        remote_key
    }

    /// None unless `memory` lies in the range.
    pub(super) fn buffer(&self, rail: usize, memory: *mut [u8]) -> Option<Buffer> {
        let offset = memory.addr().checked_sub(self.range.start as usize)?;
        self.regions[rail].buffer(offset..offset + memory.len())
    }
}
