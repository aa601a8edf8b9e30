//! Memory that processes share by passing a file descriptor. It has no name, and dies with them.

use std::fs::{File, read_to_string};
use std::io::{BufRead, BufReader};
use std::mem;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::ptr::{self, NonNull};

use rustix::fs::{self, FallocateFlags, MemfdFlags, Mode, OFlags, SealFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::mm::{self, MapFlags, MremapFlags, ProtFlags};
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

use crate::base::error::Doing;
use crate::{Error, Result};

/// Makes an empty file that can grow, and can never shrink under a mapping.
pub(crate) fn create_file(name: &str) -> Result<OwnedFd> {
    let action = "create shared memory";
    let file =
        fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).doing(action)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK).doing(action)?;
    Ok(file)
}

/// Opens such a file of another process through `/proc`, if its name starts with `name`. The pid may be a
/// stranger's, and merely opening some files has effects. So this looks first.
pub(crate) fn open_of_process(pid: libc::pid_t, fd: RawFd, name: &str) -> Option<OwnedFd> {
    let path = format!("/proc/{pid}/fd/{fd}");
    let target = fs::readlink(&path, Vec::new()).ok()?;
    target.as_bytes().strip_prefix(b"/memfd:")?.strip_prefix(name.as_bytes())?;
    let flags = OFlags::RDWR | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
    fs::open(&path, flags, Mode::empty()).ok()
}

/// Fails unless a peer's file is of that kind.
pub(crate) fn check_seal(file: impl AsFd) -> Result<()> {
    match fs::fcntl_get_seals(file).doing("map shared memory")?.contains(SealFlags::SHRINK) {
        true => Ok(()),
        false => Err(Error::Malformed("shared memory, which could shrink".into())),
    }
}

pub(crate) fn grow_file(file: impl AsFd, len: usize) -> Result<(), Errno> {
    check_file_size(len).and_then(|()| fs::ftruncate(file, len as u64))
}

/// Gives a range's memory back to the system, and leaves zeros.
pub(crate) fn punch(file: impl AsFd, range: Range<usize>) -> Result<(), Errno> {
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    retry_on_intr(|| fs::fallocate(&file, flags, range.start as u64, range.len() as u64))
}

/// Whether touching a shared page that cannot be had raises SIGBUS. Otherwise it is like any memory.
pub(crate) fn is_accounting_strict() -> bool {
    !std::fs::read("/proc/sys/vm/overcommit_memory").is_ok_and(|mode| !mode.starts_with(b"2"))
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
                _ = punch(&file, range.start..start);
                return Err(error).doing(&action);
            }
        }
    }
    Ok(())
}

pub(super) fn no_such_part() -> Error {
    Error::Malformed("place in shared memory".into())
}

/// What a call that makes a mapping returned.
fn mapped(start: Result<*mut libc::c_void, Errno>) -> Result<NonNull<u8>> {
    let action = "map shared memory";
    if start == Err(Errno::NOMEM)
        && let Some(limit) = reached_map_count()
    {
        return Err(Error::System(format!(
            "cannot {action}: this process has {limit} mappings, which is the limit; \
             hold fewer regions and buffers, or raise the sysctl `vm.max_map_count`"
        )));
    }
    Ok(NonNull::new(start.doing(action)?.cast()).expect("nothing is mapped at null"))
}

/// The limit on a process's mappings, if this one has reached it.
fn reached_map_count() -> Option<usize> {
    let limit = read_to_string("/proc/sys/vm/max_map_count").ok()?.trim().parse().ok()?;
    // Line by line, since a long string would need a mapping itself.
    let mappings = BufReader::new(File::open("/proc/self/maps").ok()?).split(b'\n');
    // The kernel moves a mapping only while it has room for a few more.
    (mappings.map_while(Result::ok).count() + 6 >= limit).then_some(limit)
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
    pub(crate) fn of_range(file: impl AsFd, range: Range<usize>) -> Result<Self> {
        let (offset, len) = (range.start as u64, range.len());
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks an unused address.
        let start =
            unsafe { mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, file, offset) };
        Ok(Self { start: mapped(start)?, len })
    }

    /// Likewise of a peer's file, which may not be as it should.
    pub(crate) fn checked(file: impl AsFd, range: Range<usize>) -> Result<Self> {
        check_seal(&file)?;
        if (fs::fstat(&file).doing("map shared memory")?.st_size as usize) < range.end {
            return Err(no_such_part());
        }
        Self::of_range(file, range)
    }

    /// The pages before `at`, and the rest.
    pub(crate) fn split_at(mut self, at: usize) -> (Self, Self) {
        assert!(at < self.len && at.is_multiple_of(page_size()));
        // SAFETY: it lies within the mapping.
        let rest = Self { start: unsafe { self.start.add(at) }, len: self.len - at };
        self.len = at;
        (self, rest)
    }

    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }
}

/// For a peer's files.
#[expect(
    clippy::disallowed_methods,
    reason = "no library registers these, and some hooks misread a move"
)]
impl Mapping {
    /// Takes in more of the file, if it is that long. The mapping may move even if this fails.
    pub(crate) fn grow(&mut self, len: usize) -> Result<()> {
        let former = self.len;
        // SAFETY: the range is this mapping's, and pointers into it last only while it is borrowed.
        let start = unsafe { mm::mremap(self.start().cast(), former, len, MremapFlags::MAYMOVE) };
        (self.start, self.len) = (mapped(start)?, len);
        if !self.ends_within_file() {
            self.truncate(former);
            return Err(no_such_part());
        }
        Ok(())
    }

    /// Touching a page past the file's end would raise SIGBUS, where a system call only fails.
    fn ends_within_file(&self) -> bool {
        let last_word = self.start().wrapping_add(self.len / 4 * 4 - 4);
        // SAFETY: a wake-up changes no memory.
        unsafe { libc::syscall(libc::SYS_futex, last_word, libc::FUTEX_WAKE, 0, 0, 0, 0) >= 0 }
    }

    /// Unmaps the pages from `len` on.
    pub(super) fn truncate(&mut self, len: usize) {
        if let Some(excess @ 1..) = self.len.checked_sub(len) {
            // SAFETY: as in `grow`.
            _ = unsafe { mm::munmap(self.start().add(len).cast(), excess) };
            self.len = len;
        }
    }

    /// Moves the pages from `at` on to a place of their own. Left where they are, they would keep a
    /// gap of the address space from being used well.
    pub(super) fn split_off(&mut self, at: usize) -> Result<Self> {
        let (tail, len) = (self.start().wrapping_add(at).cast(), self.len - at);
        // SAFETY: the kernel picks an unused address.
        let place = unsafe {
            mm::mmap_anonymous(ptr::null_mut(), len, ProtFlags::empty(), MapFlags::PRIVATE)
        };
        // A move that fails may have unmapped it.
        let place = mem::ManuallyDrop::new(Self { start: mapped(place)?, len });
        // SAFETY: as in `grow`, and the new place is unused.
        mapped(unsafe {
            mm::mremap_fixed(tail, len, len, MremapFlags::MAYMOVE, place.start().cast())
        })?;
        self.len = at;
        Ok(mem::ManuallyDrop::into_inner(place))
    }

    pub(super) fn unlock(&self) {
        // SAFETY: it changes no contents.
        _ = unsafe { mm::munlock(self.start().cast(), self.len) };
    }

    /// [`punch`], for a file of which there is only this mapping.
    pub(crate) fn punch(&self) {
        // SAFETY: the contents are reached only by raw pointers, and any process may change them.
        _ = unsafe { mm::madvise(self.start().cast(), self.len, mm::Advice::LinuxRemove) };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's, and pointers into it are valid only while it lives.
        unsafe { libc::munmap(self.start().cast(), self.len) };
    }
}
