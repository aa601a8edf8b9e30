//! Whether a device may be using this process's pages directly.
//!
//! It would go on using the file's after a remap, while the program sees a private copy. The kernel
//! does not say which pages are pinned, and any library may pin them, so every sign of it counts.

use std::ffi::OsStr;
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
    kernel_counts_pins().unwrap_or(true) || has_pinning_file().unwrap_or(true)
}

/// It leaves out those of some GPUs, and those of a privileged process's io_uring.
fn kernel_counts_pins() -> io::Result<bool> {
    let status = fs::read("/proc/self/status")?;
    let status = String::from_utf8_lossy(&status);
    Ok(status.lines().filter_map(|line| line.strip_prefix("VmPin:")).any(|n| n.trim() != "0 kB"))
}

fn has_pinning_file() -> io::Result<bool> {
    Ok(fs::read_dir("/proc/self/fd")?.flatten().any(|fd| match fs::read_link(fd.path()) {
        Ok(file) if file == Path::new("anon_inode:[io_uring]") => {
            has_fixed_buffers(&fd.file_name())
        }
        file => file.is_ok_and(|file| is_driver(&file)),
    }))
}

fn has_fixed_buffers(ring: &OsStr) -> bool {
    let facts = fs::read_to_string(Path::new("/proc/self/fdinfo").join(ring));
    !facts.is_ok_and(|facts| facts.lines().any(|line| line == "UserBufs:\t0"))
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
