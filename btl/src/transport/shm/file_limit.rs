//! Keeps the descriptors that local peers cost from using up the program's `ulimit -n`.
//!
//! A large job gets a higher soft limit, and the peers' descriptors take the numbers that this
//! adds. The program's own files still get low ones, which `select` needs. A small job changes
//! nothing.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::LazyLock;

use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The size of a new process's table of descriptors. Growing that takes milliseconds.
const FEW: RawFd = 64;

/// Not all that the hard limit allows: children inherit it, and some close every number below it.
const ADDED: u64 = 16 << 10;

/// Raises the soft limit when first used, and is the number from which descriptors are ours.
static FIRST_ADDED: LazyLock<RawFd> = LazyLock::new(|| {
    let limit = getrlimit(Resource::Nofile);
    let [soft, hard] = [limit.current, limit.maximum].map(|files| files.unwrap_or(u64::MAX));
    // The table has a slot for every lower number, so a very high one would waste memory.
    let first = soft.min(ADDED);
    let raised = (first + ADDED).clamp(soft, hard);
    _ = setrlimit(Resource::Nofile, Rlimit { current: Some(raised), ..limit });
    first as RawFd
});

/// Makes `call`, and if the soft limit refuses it, makes it again under the higher one.
pub(super) fn raising<T>(call: impl Fn() -> Result<T, Errno>) -> Result<T, Errno> {
    match call() {
        Err(Errno::MFILE | Errno::TOOMANYREFS) => {
            LazyLock::force(&FIRST_ADDED);
            call()
        }
        result => result,
    }
}

/// Moves `file` beyond the program's numbers, if many are taken and the hard limit has room.
pub(super) fn renumber(file: OwnedFd) -> OwnedFd {
    if file.as_raw_fd() < FEW || file.as_raw_fd() >= *FIRST_ADDED {
        return file;
    }
    fcntl_dupfd_cloexec(&file, *FIRST_ADDED).unwrap_or(file)
}
