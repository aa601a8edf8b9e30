//! Memory that a port has registered, once for all the connections that share it.

use std::collections::HashMap;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::slice_from_raw_parts_mut;
use std::sync::{Arc, Weak};

use antidote::{Mutex, MutexGuard};
use bytelane::raw::{Engine, Registration};
use bytelane::transport::Key;
use bytelane_cuda::{Context, Location};

use super::port::Port;
use crate::error::{Error, Result};

/// A dma-buf, and some memory's offset in it.
type DmaBuf<'a> = (BorrowedFd<'a>, u64);

/// What NCCL says that some memory is.
pub(crate) enum Kind<'a> {
    Host,
    Gpu(Option<DmaBuf<'a>>),
}

/// What registrations must have in common to share a region.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Identity {
    range: Range<usize>,
    /// CUDA's id of the allocation, for GPU memory.
    allocation: Option<u64>,
    /// Senders keep apart, so that [`Region::change_key`] never concerns them.
    is_for_receiving: bool,
}

#[derive(Default)]
pub(super) struct Regions(Mutex<HashMap<Identity, Weak<Region>>>);

impl Regions {
    fn lock(&self) -> MutexGuard<'_, HashMap<Identity, Weak<Region>>> {
        self.0.lock()
    }
}

pub(super) struct Region {
    /// The error is that of registering it anew.
    registration: Mutex<Result<Registration>>,
    identity: Identity,
    /// That of GPU memory.
    pub(super) context: Option<Context>,
    pub(super) port: Arc<Port>,
}

impl Region {
    /// The port's region for `bytes`, which is registered if it has none.
    ///
    /// # Safety
    /// `bytes` must be of that kind, and stay valid until the result is dropped.
    pub(super) unsafe fn share(
        port: &Arc<Port>,
        (bytes, kind): (*mut [u8], Kind<'_>),
        is_for_receiving: bool,
    ) -> Result<Arc<Self>> {
        let ((allocation, context), dma_buf) = match kind {
            Kind::Gpu(dma_buf) if !bytes.is_empty() => (Some(locate(bytes)?).unzip(), dma_buf),
            _ => Default::default(),
        };
        let range = bytes.addr()..bytes.addr() + bytes.len();
        let identity = Identity { range, allocation, is_for_receiving };
        let mut regions = port.regions.lock();
        if let Some(region) = regions.get(&identity).and_then(Weak::upgrade) {
            return Ok(region);
        }
        // SAFETY: the caller's promise, which each later sharer makes too.
        let registration = Mutex::new(Ok(unsafe { identity.register(&port.engine, dma_buf) }?));
        let region = Arc::new(Self { registration, identity, context, port: port.clone() });
        regions.insert(region.identity.clone(), Arc::downgrade(&region));
        Ok(region)
    }

    pub(super) fn holds(&self, address: usize, len: usize) -> bool {
        self.identity.range.contains(&address) && len <= self.identity.range.end - address
    }

    pub(super) fn key(&self) -> Result<Key> {
        self.registration().as_ref().map(|it| it.start().key).map_err(Error::clone)
    }

    /// Returns once no peer can write by the old key. Puts that still try it fail.
    pub(super) fn change_key(&self) {
        // SAFETY: the memory is valid while the region is shared.
        *self.registration() = unsafe { self.identity.register(&self.port.engine, None) };
    }

    fn registration(&self) -> MutexGuard<'_, Result<Registration>> {
        self.registration.lock()
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        let mut regions = self.port.regions.lock();
        // Another thread may have registered the memory again already.
        if regions.get(&self.identity).is_some_and(|region| region.strong_count() == 0) {
            regions.remove(&self.identity);
        }
    }
}

impl Identity {
    /// # Safety
    /// The memory must stay valid until the result is dropped.
    unsafe fn register(
        &self,
        engine: &Engine,
        dma_buf: Option<DmaBuf<'_>>,
    ) -> Result<Registration> {
        let bytes = slice_from_raw_parts_mut(self.range.start as *mut u8, self.range.len());
        // SAFETY: the caller's promise.
        let registration = unsafe {
            match self.allocation {
                Some(_) => engine.register_gpu(bytes, dma_buf)?,
                None => engine.register(bytes)?,
            }
        };
        // The engine would copy what the NIC cannot reach: in no certain order, and for a GPU by
        // calls that can wait for NCCL's own kernel.
        if !bytes.is_empty() {
            engine.pin(&registration)?;
        }
        Ok(registration)
    }
}

/// The id of the allocation, and its context.
fn locate(bytes: *mut [u8]) -> Result<(u64, Context)> {
    match Location::of(bytes.cast())? {
        Location::Device(allocation) => Ok((allocation.buffer_id(), allocation.context()?)),
        other => Err(Error::Misuse(format!("{} memory was registered as a GPU's", other.kind()))),
    }
}
