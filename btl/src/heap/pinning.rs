//! Whether a device may be using this process's pages directly.
//!
//! It would go on using the file's after a remap, while the program sees a private copy. The kernel
//! does not say which pages are pinned, and any library may pin them, so every sign of it counts.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fs, io};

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

pub(super) fn is_possible() -> bool {
    kernel_counts_pins().unwrap_or(true) || has_driver_open().unwrap_or(true)
}

/// It counts those of RDMA and io_uring, but not those of every GPU.
fn kernel_counts_pins() -> io::Result<bool> {
    let status = fs::read("/proc/self/status")?;
    let status = String::from_utf8_lossy(&status);
    Ok(status.lines().filter_map(|line| line.strip_prefix("VmPin:")).any(|n| n.trim() != "0 kB"))
}

fn has_driver_open() -> io::Result<bool> {
    let mut open = fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.path());
    Ok(open.any(|fd| fs::read_link(fd).is_ok_and(|file| is_driver(&file))))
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
}
