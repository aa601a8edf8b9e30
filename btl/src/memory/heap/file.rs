//! The heap's file: which parts hold memory, and which a forked child may still read.

use std::ffi::c_int;
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::{io, iter, mem};

use rustix::fs::{SeekFrom, seek};
use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::param::page_size;

use crate::memory::runs::Runs;
use crate::sys::mapping::{self, Mapping};

/// The number changes with the header's layout, since the program and the Open MPI component may
/// hold different releases of this crate.
pub(super) const FILE_NAME: &str = "bytelane-heap-2";

pub(super) struct HeapFile(OwnedFd);

impl HeapFile {
    pub(super) fn new() -> Option<Self> {
        // Before `main`, a standard stream that was closed has yet to be replaced.
        fcntl_dupfd_cloexec(mapping::create_file(FILE_NAME).ok()?, 3).ok().map(Self)
    }

    pub(super) fn grow_to(&self, len: usize) -> Result<(), Errno> {
        mapping::grow_file(&self.0, len)
    }

    /// The parts of `range` that may hold memory. Reading any other would allocate it.
    pub(super) fn data(&self, mut range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        iter::from_fn(move || {
            let start = match seek(&self.0, SeekFrom::Data(range.start as u64)) {
                Err(Errno::NXIO) => range.end,
                start => start.map_or(range.start, |start| start as usize),
            };
            (start < range.end).then(|| {
                let hole = seek(&self.0, SeekFrom::Hole(start as u64));
                range.start = hole.map_or(range.end, |hole| range.end.min(hole as usize));
                start..range.start
            })
        })
    }

    /// Gives a range's memory back to the system, and leaves zeros.
    pub(super) fn punch(&self, range: Range<usize>) -> Result<(), Errno> {
        mapping::punch(&self.0, range)
    }

    /// Locks `runs` for as long as the result is mapped in any process.
    ///
    /// A lock belongs to an open file, which a mapping keeps open. So a child and its descendants
    /// hold it until they exit or exec, whichever descriptors they close.
    pub(super) fn lock_for_child(&self, runs: &Runs) -> Option<Mapping> {
        let path = format!("/proc/self/fd/{}", self.0.as_raw_fd());
        let file = File::options().read(true).write(true).open(path).ok()?;
        for run in runs.iter() {
            lock(&file, libc::F_OFD_SETLK, libc::F_RDLCK, run).ok()?;
        }
        Mapping::of_range(file, 0..page_size()).ok()
    }

    pub(super) fn is_locked(&self, range: Range<usize>) -> bool {
        !matches!(lock(self, libc::F_OFD_GETLK, libc::F_WRLCK, range), Ok(libc::F_UNLCK))
    }
}

impl AsFd for HeapFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Returns the kind of lock that the kernel answers with.
fn lock(file: impl AsFd, command: c_int, kind: c_int, range: Range<usize>) -> io::Result<c_int> {
    // SAFETY: it is plain data.
    let mut lock: libc::flock = unsafe { mem::zeroed() };
    (lock.l_type, lock.l_start, lock.l_len) = (kind as _, range.start as _, range.len() as _);
    // SAFETY: the commands on locks use only `lock`.
    match unsafe { libc::fcntl(file.as_fd().as_raw_fd(), command, &raw mut lock) } {
        0 => Ok(lock.l_type.into()),
        _ => Err(io::Error::last_os_error()),
    }
}
