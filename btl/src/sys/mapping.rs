//! Memory that processes share by passing a file descriptor. It has no name, and dies with them.

use std::fs::{File, read_to_string};
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};

use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::io::Errno;
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

use crate::base::error::Doing;
use crate::{Error, Result};

/// Makes a file of `len` zeros that can never shrink under a mapping.
pub(crate) fn create_file(name: &str, len: usize) -> Result<OwnedFd> {
    let action = format!("create {len} bytes of shared memory");
    check_file_size(len).doing(&action)?;
    let file = create_growing_file(name)?;
    fs::ftruncate(&file, len as u64).doing(&action)?;
    Ok(file)
}

/// Makes an empty file that [`reserve`] can extend, and nothing can shrink.
pub(crate) fn create_growing_file(name: &str) -> Result<OwnedFd> {
    let action = "create shared memory";
    let file =
        fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).doing(action)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK).doing(action)?;
    Ok(file)
}

/// Going past this limit would raise SIGXFSZ.
pub(crate) fn check_file_size(len: usize) -> Result<(), Errno> {
    let too_long = getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < len as u64);
    if too_long { Err(Errno::FBIG) } else { Ok(()) }
}

/// Backs part of a file with memory now, so that a shortage is an error and not a later SIGBUS.
pub(crate) fn reserve(file: impl AsFd, range: Range<usize>) -> Result<()> {
    let action = format!("reserve {} bytes of shared memory", range.len());
    check_file_size(range.end).doing(&action)?;
    let (mut start, mut step) = (range.start, range.len());
    while start < range.end {
        let len = step.min(range.end - start);
        match fs::fallocate(&file, FallocateFlags::empty(), start as u64, len as u64) {
            Ok(()) => start += len,
            // On Linux 6.1, any signal undoes the whole call, and a timer's would do so for ever.
            Err(Errno::INTR) => step = (len / 4).max(page_size()),
            Err(error) => {
                let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                _ = fs::fallocate(&file, punch, range.start as u64, (start - range.start) as u64);
                return Err(error).doing(&action);
            }
        }
    }
    Ok(())
}

/// The limit on a process's mappings, if this one has reached it.
fn reached_map_count() -> Option<usize> {
    let limit = read_to_string("/proc/sys/vm/max_map_count").ok()?.trim().parse().ok()?;
    // Line by line, since a long string would need a mapping itself.
    let mappings = BufReader::new(File::open("/proc/self/maps").ok()?).split(b'\n');
    (mappings.map_while(Result::ok).count() >= limit).then_some(limit)
}

/// Such a file, or part of it, in this process's address space.
#[derive(Debug)]
pub(crate) struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to the process, and this type hands out only a raw pointer into it.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub(crate) fn new(file: impl AsFd) -> Result<Self> {
        let action = "map shared memory";
        if !fs::fcntl_get_seals(&file).doing(action)?.contains(SealFlags::SHRINK) {
            return Err(Error::Malformed("shared memory, which could shrink".into()));
        }
        let len = fs::fstat(&file).doing(action)?.st_size as usize;
        Self::of_range(file, 0..len)
    }

    pub(crate) fn of_range(file: impl AsFd, range: Range<usize>) -> Result<Self> {
        let (offset, len, action) = (range.start as u64, range.len(), "map shared memory");
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks an unused address.
        let start =
            unsafe { mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, file, offset) };
        if start == Err(Errno::NOMEM)
            && let Some(limit) = reached_map_count()
        {
            return Err(Error::System(format!(
                "cannot {action}: this process has {limit} mappings, which is the limit; \
                 hold fewer regions and buffers, or raise the sysctl `vm.max_map_count`"
            )));
        }
        let start = NonNull::new(start.doing(action)?.cast()).expect("nothing is mapped at null");
        Ok(Self { start, len })
    }

    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Takes the page faults of a reserved range at once, where the kernel can.
    pub(crate) fn prefault(&self, range: Range<usize>) {
        let start = self.start().wrapping_add(range.start).cast();
        // SAFETY: this advice changes no contents.
        unsafe { libc::madvise(start, range.len(), libc::MADV_POPULATE_WRITE) };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's, and pointers into it are valid only while it lives.
        unsafe { libc::munmap(self.start().cast(), self.len) };
    }
}
