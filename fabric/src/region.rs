//! Registered memory.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr;

use crate::monitor::Cover;
use crate::object::{Object, Parent, call};
use crate::provider::{self, Cache};
use crate::{Buffer, Code, Endpoint, Error, GpuMemory, Result, sys};

/// `FI_KEY_NOTAVAIL`, which bindgen cannot evaluate.
const NO_KEY: u64 = u64::MAX;

/// `OFI_MR_NOCACHE`. No public header has it, but rxm relies on it in every release from 1.17 to 2.6.
const NO_CACHE: u64 = 1 << 60;

/// Who may use a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Only this endpoint's own operations.
    Local,
    /// Also the writes, reads and atomics of whoever has the key.
    Remote,
}

/// Memory that the provider knows. Dropping it ends the registration, in the provider's cache too, and
/// frees no memory.
#[derive(Debug)]
pub struct Region {
    /// Dropped first, so that closing the region releases its pages at once.
    _cover: Option<Cover>,
    _object: Object<sys::fid_mr>,
    /// The registration that the descriptor is from, if it is another.
    _local: Option<Box<Region>>,
    memory: *mut [u8],
    descriptor: *mut c_void,
    key: u64,
    base: u64,
}

// SAFETY: the pointers are only handed on, to calls whose own contracts cover their use.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    /// Registers `memory` for use through `endpoint`.
    ///
    /// `wanted_key` is cut to the provider's key size, and must then be unique in the domain or the
    /// error is [`Code::KEY_IN_USE`]. Providers that choose keys themselves ignore it.
    ///
    /// # Safety
    /// The memory must stay mapped and writable until the region is dropped and the peers'
    /// operations on it have ended. With [`Access::Remote`] it may be read or changed at any time
    /// until then, so no reference may cover bytes that a peer is using.
    pub unsafe fn register(
        endpoint: &Endpoint,
        memory: *mut [u8],
        access: Access,
        wanted_key: u64,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::register_any(endpoint, (memory, None), access, wanted_key) }
    }

    /// [`register`](Self::register), for memory that may be a GPU's.
    ///
    /// # Safety
    /// The same.
    pub unsafe fn register_any(
        endpoint: &Endpoint,
        (memory, gpu): (*mut [u8], Option<GpuMemory<'_>>),
        access: Access,
        wanted_key: u64,
    ) -> Result<Self> {
        if gpu.is_some() && !endpoint.limits().reaches_gpu_memory {
            return Err(Error::Invalid("this endpoint does not reach GPU memory"));
        }
        let domain = &endpoint.domain.object;
        let demands = |bit| endpoint.domain.offer().mr_mode & bit != 0;
        let key = if demands(sys::FI_MR_PROV_KEY) {
            0
        } else {
            match cut(wanted_key, endpoint.limits().key_size) {
                NO_KEY => return Err(Error::Invalid("a key of all ones is reserved")),
                key => key,
            }
        };
        let local = sys::FI_SEND | sys::FI_RECV | sys::FI_READ | sys::FI_WRITE;
        let access_flags = match access {
            Access::Local => local,
            Access::Remote => local | sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE,
        };
        let bound = endpoint.limits().binds_regions;
        let parent: Parent = if bound { endpoint.object.clone() } else { domain.clone() };
        let (start, len) = (memory.cast::<c_void>(), memory.len());
        let has_flag = provider::cache(endpoint.domain.offer().provider()) == Cache::Bypassed;
        // The flag makes verbs forget that memory is a GPU's, and copy a short write with the CPU. So
        // the descriptor comes from the cache, which tells GPU allocations apart by itself. Only a
        // key that peers learn must be kept out of it.
        let is_by_gpu_address = gpu.is_some_and(|gpu| gpu.dma_buf.is_none());
        let bypasses = has_flag && (!is_by_gpu_address || access == Access::Remote);
        // SAFETY: the caller's promise.
        let register_locally =
            || unsafe { Self::register_any(endpoint, (memory, gpu), Access::Local, wanted_key) };
        let local = (bypasses && is_by_gpu_address).then(register_locally).transpose()?;
        let flags = if bypasses { NO_CACHE } else { 0 };
        let monitor = endpoint.domain.monitor.filter(|_| gpu.is_none());
        let cover = monitor.map(|monitor| monitor.cover(memory));
        // SAFETY: the caller keeps the memory mapped, and the parent keeps the domain open.
        let object = unsafe {
            Object::<sys::fid_mr>::open("fi_mr_reg", vec![parent], |out| match gpu {
                Some(gpu) => gpu.register(domain, memory, (access_flags, key, flags), out),
                None => call!(
                    (*domain.raw()).mr,
                    reg(
                        domain.fid(),
                        start,
                        len,
                        access_flags,
                        0,
                        key,
                        flags,
                        out,
                        ptr::null_mut()
                    )
                ),
            })
        }?;
        if bound {
            // SAFETY: the endpoint is the region's parent.
            unsafe { object.bind("fi_mr_bind", &endpoint.object, 0) }?;
            object.enable("fi_mr_enable")?;
        }
        // SAFETY: the region is open and enabled, so these fields are final.
        let (descriptor, key) = unsafe { ((*object.raw()).mem_desc, (*object.raw()).key) };
        if key == NO_KEY && access == Access::Remote {
            return Err(Code::NO_KEY.during("fi_mr_key"));
        }
        let base = if demands(sys::FI_MR_VIRT_ADDR) { start.addr() as u64 } else { 0 };
        let descriptor = local.as_ref().map_or(descriptor, |local| local.descriptor);
        Ok(Self {
            _cover: cover,
            _object: object,
            _local: local.map(Box::new),
            memory,
            descriptor,
            key,
            base,
        })
    }

    /// What peers name the region by.
    pub fn key(&self) -> u64 {
        self.key
    }

    /// The address by which peers name its first byte: 0 or the virtual address.
    pub fn base(&self) -> u64 {
        self.base
    }

    /// A part of the region, for a local operation; none if `range` is not within it.
    pub fn buffer(&self, range: Range<usize>) -> Option<Buffer> {
        (range.start <= range.end && range.end <= self.memory.len()).then(|| Buffer {
            start: self.memory.cast::<c_void>().wrapping_byte_add(range.start),
            len: range.len(),
            descriptor: Some(self.descriptor),
        })
    }
}

fn cut(key: u64, bytes: usize) -> u64 {
    if (1..8).contains(&bytes) { key & ((1 << (8 * bytes)) - 1) } else { key }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use super::*;
    use crate::stand_in::{self, PROVIDER_KEY};
    use crate::{Context, Posted};

    const WANTED_KEY: u64 = 0x1122_3344_5566_7788;

    fn register(endpoint: &Endpoint) -> Region {
        let memory = vec![0_u8; 64].leak();
        // SAFETY: the memory is leaked.
        unsafe { Region::register(endpoint, memory, Access::Remote, WANTED_KEY) }.unwrap()
    }

    #[test]
    fn the_key_is_cut_to_size_unless_the_provider_chooses() {
        assert_eq!(register(&stand_in::endpoint(0)).key(), 0x5566_7788);
        assert_eq!(register(&stand_in::endpoint(sys::FI_MR_PROV_KEY)).key(), PROVIDER_KEY);
    }

    #[test]
    fn the_base_is_an_address_only_on_demand() {
        assert_eq!(register(&stand_in::endpoint(0)).base(), 0);
        let region = register(&stand_in::endpoint(sys::FI_MR_VIRT_ADDR));
        assert_eq!(region.base(), region.memory.addr() as u64);
    }

    #[test]
    fn the_old_basic_mode_means_addresses() {
        let region = register(&stand_in::endpoint(1));
        assert_eq!(region.base(), region.memory.addr() as u64);
    }

    #[test]
    fn a_bound_region_is_enabled_and_closes_before_its_endpoint() {
        let endpoint = stand_in::endpoint(sys::FI_MR_ENDPOINT | sys::FI_MR_PROV_KEY);
        let region = register(&endpoint);
        assert_eq!(region.key(), PROVIDER_KEY);
        drop(endpoint);
        assert_eq!(stand_in::take_calls(), ["register", "bind", "enable"]);
        drop(region);
        let closed = ["close region", "close endpoint", "close domain", "close fabric"];
        assert_eq!(stand_in::take_calls(), closed);
    }

    #[test]
    fn an_unbound_region_keeps_only_the_domain() {
        let endpoint = stand_in::endpoint(0);
        let region = register(&endpoint);
        drop(endpoint);
        assert_eq!(stand_in::take_calls(), ["register", "close endpoint"]);
        drop(region);
        assert_eq!(stand_in::take_calls(), ["close region", "close domain", "close fabric"]);
    }

    #[test]
    fn local_buffers_carry_their_descriptor_or_are_refused() {
        let endpoint = stand_in::endpoint(sys::FI_MR_LOCAL);
        let (region, context) = (register(&endpoint), pin!(Context::new()));
        // SAFETY: the stand-in keeps neither buffer nor context.
        let receive = |buffer| unsafe { endpoint.receive(buffer, context.as_ref()) };
        assert_eq!(receive(region.buffer(8..16).unwrap()), Ok(Posted::Accepted));
        assert!(matches!(receive(Buffer::unregistered(region.memory)), Err(Error::Invalid(_))));
    }
}
