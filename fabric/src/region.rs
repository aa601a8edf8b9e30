//! Registered memory.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr;

use crate::object::{Object, Parent, call};
use crate::{Buffer, Code, Endpoint, Error, Result, sys};

/// `FI_KEY_NOTAVAIL`, which bindgen cannot evaluate.
const NO_KEY: u64 = u64::MAX;

/// Who may use a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Only this endpoint's own operations.
    Local,
    /// Also the writes, reads and atomics of whoever has the key.
    Remote,
}

/// Memory that the provider knows. Dropping it ends the registration, and frees no memory.
#[derive(Debug)]
pub struct Region {
    _object: Object<sys::fid_mr>,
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
        let flags = match access {
            Access::Local => local,
            Access::Remote => local | sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE,
        };
        let bound = demands(sys::FI_MR_ENDPOINT);
        let parent: Parent = if bound { endpoint.object.clone() } else { domain.clone() };
        let (start, len) = (memory.cast::<c_void>(), memory.len());
        // SAFETY: the caller keeps the memory mapped, and the parent keeps the domain open.
        let object = unsafe {
            Object::<sys::fid_mr>::open("fi_mr_reg", vec![parent], |out| {
                call!(
                    (*domain.raw()).mr,
                    reg(domain.fid(), start, len, flags, 0, key, 0, out, ptr::null_mut())
                )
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
        Ok(Self { _object: object, memory, descriptor, key, base })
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
