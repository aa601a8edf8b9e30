//! Lets a NIC read and write device memory.

use std::ffi::{c_int, c_uint};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use crate::{Allocation, Code, Context, Error, Location, Result, sys};

impl Allocation {
    /// Makes the program's synchronous copies to this memory finish before they return, so that a NIC
    /// cannot overtake them. Call it before registering the memory.
    ///
    /// Returns false for memory that has no such setting, such as that from `cuMemCreate`. The program
    /// must then synchronise its own copies.
    pub fn prepare_for_rdma(&self) -> Result<bool> {
        let on: c_uint = 1;
        // SAFETY: the attribute is a boolean, and the driver checks the address.
        let set = self.context()?.run(|driver| unsafe {
            driver.cuPointerSetAttribute(
                (&raw const on).cast(),
                sys::POINTER_SYNC_MEMOPS,
                self.base(),
            )
        });
        match set {
            // The second is for a reserved range whose start is not mapped.
            Err(Error::Call { code: Code::NOT_SUPPORTED | Code::INVALID_VALUE, .. }) => Ok(false),
            other => other.map(|()| true),
        }
    }
}

impl Context {
    /// Blocks until the GPU sees all that a NIC has reported written to this context's memory.
    ///
    /// After [`Error::Unsupported`], a read of that memory through the NIC has the same effect.
    pub fn flush_rdma_writes(self) -> Result<()> {
        if self.gpu().attribute(sys::DEVICE_WRITE_ORDERING) >= sys::ORDERED_FOR_OWNER {
            return Ok(());
        }
        if self.gpu().attribute(sys::DEVICE_FLUSH_OPTIONS) & sys::FLUSH_OPTION_HOST == 0 {
            return Err(Error::Unsupported("flushing RDMA writes"));
        }
        // SAFETY: this touches none of our memory.
        self.run(|driver| unsafe {
            driver.cuFlushGPUDirectRDMAWrites(sys::FLUSH_CURRENT_CONTEXT, sys::FLUSH_TO_OWNER)
        })
    }
}

/// A file descriptor for the whole pages around a range of device memory.
#[derive(Debug)]
pub struct DmaBuf {
    fd: OwnedFd,
    offset: usize,
    size: usize,
}

impl DmaBuf {
    /// Exports `len` bytes of device memory, and [prepares](Allocation::prepare_for_rdma) them.
    pub fn export(pointer: *const u8, len: usize) -> Result<Self> {
        let allocation = Location::of(pointer)?.on_device()?;
        allocation.check_range(pointer, len)?;
        if !allocation.gpu().supports_dma_buf() {
            return Err(Error::Unsupported("dma-buf"));
        }
        allocation.prepare_for_rdma()?;

        // SAFETY: this only reads a constant.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let offset = pointer.addr() % page;
        let (start, size) = (pointer.addr() - offset, (offset + len.max(1)).next_multiple_of(page));
        // SAFETY: this type of handle is an `int`.
        let fd = allocation.context()?.fetch(|driver, fd: *mut c_int| unsafe {
            driver.cuMemGetHandleForAddressRange(
                fd.cast(),
                start,
                size,
                sys::HANDLE_TYPE_DMA_BUF,
                0,
            )
        })?;
        // SAFETY: the descriptor is new, and ours to close.
        Ok(Self { fd: unsafe { OwnedFd::from_raw_fd(fd) }, offset, size })
    }

    /// Where the exported range starts in the file.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The file's length.
    pub fn size(&self) -> usize {
        self.size
    }
}

impl AsFd for DmaBuf {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
