//! Whether a device may be using pages of this process that bytelane does not know of.
//!
//! It would go on using the file's after a remap, while the program sees a private copy. The kernel
//! does not say which pages are pinned, and any library may pin them, so every sign of it counts.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::SMALLEST_BLOCK;

/// Unlike `/proc/self`, it is complete after the main thread has ended.
const PROCESS: &str = "/proc/thread-self";

/// How the names under `/dev` start that are no driver of a NIC, a GPU or the like.
const HARMLESS: [&str; 12] = [
    "console",
    "full",
    "hugepages/",
    "mqueue/",
    "null",
    "ptmx",
    "pts/",
    "random",
    "shm/",
    "tty",
    "urandom",
    "zero",
];

/// Whether anyone may have pinned pages but bytelane's verbs `endpoints`. It allocates no large block.
pub(super) fn is_possible_beyond(endpoints: u64) -> bool {
    // An endpoint pins its provider's queues and buffers too, so the count then says nothing.
    (endpoints == 0 && kernel_counts_pins().unwrap_or(true))
        || has_pinning_file(endpoints).unwrap_or(true)
}

/// Whether the program is linked with a library through which it could register memory on bytelane's
/// own descriptors. bytelane loads them without making their symbols visible.
pub(super) fn has_rdma_libraries() -> bool {
    // SAFETY: the names are terminated.
    let is_visible = |name: &_| unsafe { !libc::dlsym(libc::RTLD_DEFAULT, *name).is_null() };
    [c"fi_getinfo".as_ptr(), c"rdma_get_devices".as_ptr()].iter().any(is_visible)
}

/// It leaves out those of some GPUs, and those of a privileged process's io_uring.
fn kernel_counts_pins() -> io::Result<bool> {
    Ok(field(Path::new("status"), b"VmPin:")?.is_some_and(|pinned| pinned != b"0 kB"))
}

fn has_pinning_file(endpoints: u64) -> io::Result<bool> {
    let mut own = OwnFiles::of(endpoints);
    for fd in fs::read_dir(Path::new(PROCESS).join("fd"))? {
        let fd = fd?;
        let pins = match fs::read_link(fd.path()) {
            Ok(file) if file == Path::new("anon_inode:[io_uring]") => {
                has_fixed_buffers(&fd.file_name())
            }
            file => file.is_ok_and(|file| is_driver(&file) && !own.take(file)),
        };
        if pins || is_direct(&fd.file_name()) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The drivers' files that bytelane's verbs endpoints account for.
///
/// librdmacm opens each NIC once for all its users, and each endpoint, anyone's, opens a channel of its
/// own. Other users of verbs open the NIC again. The efa and cxi providers also open a NIC once for all
/// users, but an endpoint opens nothing more, so there bytelane cannot tell that it is alone.
struct OwnFiles {
    channels: u64,
    /// Those that have been seen. None if no NIC is accounted for.
    nics: Option<BTreeSet<PathBuf>>,
}

impl OwnFiles {
    fn of(endpoints: u64) -> Self {
        Self { channels: endpoints, nics: (endpoints > 0).then(BTreeSet::new) }
    }

    /// False if one more descriptor for `file` must be someone else's.
    fn take(&mut self, file: PathBuf) -> bool {
        match file.as_os_str().as_bytes().strip_prefix(b"/dev/infiniband/") {
            Some(b"rdma_cm") => self.channels.checked_sub(1).map(|n| self.channels = n).is_some(),
            Some(name) if name.starts_with(b"uverbs") => {
                self.nics.as_mut().is_some_and(|nics| nics.insert(file))
            }
            _ => false,
        }
    }
}

/// A read with `O_DIRECT` pins its buffer until the disk has answered, and nothing counts that.
fn is_direct(fd: &OsStr) -> bool {
    // SAFETY: this only reads flags, and fails if the descriptor has been closed.
    let flags = |fd| unsafe { libc::fcntl(fd, libc::F_GETFL) };
    let flags = fd.to_str().and_then(|fd| fd.parse().ok()).map(flags);
    flags.is_some_and(|flags| flags >= 0 && flags & libc::O_DIRECT != 0)
}

fn has_fixed_buffers(ring: &OsStr) -> bool {
    !matches!(field(&Path::new("fdinfo").join(ring), b"UserBufs:"), Ok(Some(n)) if n == b"0")
}

/// What follows `name` on a line of one of the process's files. It fails if that file is long.
fn field(file: &Path, name: &[u8]) -> io::Result<Option<Vec<u8>>> {
    const LONGEST: usize = SMALLEST_BLOCK / 4;
    let mut text = Vec::with_capacity(LONGEST);
    File::open(Path::new(PROCESS).join(file))?.take(LONGEST as u64).read_to_end(&mut text)?;
    if text.len() == LONGEST {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let value = text.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(name));
    Ok(value.map(|value| value.trim_ascii().into()))
}

fn is_driver(file: &Path) -> bool {
    let name = file.as_os_str().as_bytes().strip_prefix(b"/dev/");
    name.is_some_and(|name| !HARMLESS.iter().any(|start| name.starts_with(start.as_bytes())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nics_and_gpus_are_told_from_what_every_process_has_open() {
        let drivers = ["/dev/infiniband/uverbs0", "/dev/nvidiactl", "/dev/kfd", "/dev/cxi0"];
        assert!(drivers.iter().all(|file| is_driver(Path::new(file))));
        let others = ["/dev/null", "/dev/pts/3", "/dev/shm/vader_segment", "socket:[7]", "/dev"];
        assert!(!others.iter().any(|file| is_driver(Path::new(file))));
    }

    #[test]
    fn endpoints_account_for_a_channel_each_and_for_each_nic_once() {
        let are_own = |endpoints, names: &[&str]| {
            let mut own = OwnFiles::of(endpoints);
            names.iter().all(|name| own.take(Path::new("/dev/infiniband").join(name)))
        };
        assert!(are_own(2, &["uverbs0", "rdma_cm", "uverbs1", "rdma_cm"]));
        assert!(!are_own(1, &["uverbs0", "rdma_cm", "rdma_cm"]));
        assert!(!are_own(1, &["uverbs0", "rdma_cm", "uverbs0"]));
        assert!(!are_own(1, &["/dev/nvidiactl"]) && !are_own(0, &["uverbs0"]));
    }
}
