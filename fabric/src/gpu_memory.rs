//! Lets a provider reach a GPU's memory. Headers before 1.20 lack part of this, so it is declared here.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;

use crate::error::outcome;
use crate::object::{Object, call};
use crate::{Result, sys};

const FI_MR_DMABUF: u64 = 1 << 40;
const FI_OPT_CUDA_API_PERMITTED: c_int = 10;

/// What a NIC must be told of CUDA device memory.
#[derive(Clone, Copy, Debug)]
pub struct GpuMemory<'a> {
    /// The GPU's number in this process.
    pub ordinal: usize,
    /// A dma-buf that holds the memory, and its offset there: see
    /// [`takes_dma_buf`](crate::Limits::takes_dma_buf).
    pub dma_buf: Option<(BorrowedFd<'a>, u64)>,
}

/// `struct fi_mr_dmabuf`.
#[repr(C)]
struct DmaBuf {
    fd: c_int,
    offset: u64,
    len: usize,
    base_addr: *mut c_void,
}

/// Later libraries read more fields than older headers declare.
#[derive(Default)]
#[repr(C)]
struct RoomyAttributes {
    known: sys::fi_mr_attr,
    spare: [u64; 8],
}

impl GpuMemory<'_> {
    /// Calls `fi_mr_regattr`, and returns its status.
    ///
    /// # Safety
    /// As for [`Region::register`](crate::Region::register).
    pub(crate) unsafe fn register(
        self,
        domain: &Object<sys::fid_domain>,
        memory: *mut [u8],
        (access, requested_key, flags): (u64, u64, u64),
        out: *mut *mut sys::fid_mr,
    ) -> isize {
        let (start, len) = (memory.cast::<c_void>(), memory.len());
        let range = libc::iovec { iov_base: start, iov_len: len };
        let dma_buf = self.dma_buf.map(|(fd, offset)| DmaBuf {
            fd: fd.as_raw_fd(),
            offset,
            len,
            base_addr: start.wrapping_byte_sub(offset as usize),
        });
        let (what, flags): (*const c_void, _) = match &dma_buf {
            Some(dma_buf) => (ptr::from_ref(dma_buf).cast(), FI_MR_DMABUF),
            None => (ptr::from_ref(&range).cast(), flags),
        };
        let mut attributes = RoomyAttributes::default();
        let known = &mut attributes.known;
        (known.iov_count, known.access, known.requested_key) = (1, access, requested_key);
        (known.iface, known.device.cuda) = (sys::FI_HMEM_CUDA, self.ordinal as c_int);
        // SAFETY: the first field is that pointer, under a name that differs between headers. The
        // domain is open, and the caller vouches for the memory.
        unsafe {
            (&raw mut attributes).cast::<*const c_void>().write(what);
            let attributes = (&raw const attributes).cast();
            call!((*domain.raw()).mr, regattr(domain.fid(), attributes, flags, out))
        }
    }
}

/// Keeps the provider from calling CUDA, which fails on memory from `cuMemCreate` and can wait for
/// the program's kernels. It refuses if it cannot reach GPU memory without.
pub(crate) fn forbid_cuda_calls(provider: &str, endpoint: &Object<sys::fid_ep>) -> Result<()> {
    let (level, option) = (sys::FI_OPT_ENDPOINT as c_int, FI_OPT_CUDA_API_PERMITTED);
    let off = ptr::from_ref(&false).cast();
    // SAFETY: the endpoint is open, and the value has that length.
    let status =
        unsafe { call!((*endpoint.raw()).ops, setopt(endpoint.fid(), level, option, off, 1)) };
    match outcome(status) {
        // Before 1.18, efa offers GPU memory only if the NIC reaches that.
        Err(code) if code.number() == libc::ENOPROTOOPT && provider == "efa" => Ok(()),
        other => other.map(drop).map_err(|code| code.during("fi_setopt")),
    }
}
