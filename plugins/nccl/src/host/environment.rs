//! Adds to the environment of a process whose other threads are reading it.

use std::ffi::{CString, c_char};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::IntoRawFd;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use bytelane_fabric::platform::Changes;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::error::{Error, Result};

unsafe extern "C" {
    static environ: AtomicPtr<*mut c_char>;
}

/// `setenv` would free the array that another thread's `getenv` may be reading. This swaps in a
/// longer one, and leaves the old alone.
pub(super) fn apply(changes: &Changes) {
    changes.warning.iter().for_each(|warning| tracing::warn!("{warning}"));
    if changes.additions.is_empty() {
        return;
    }
    let mut entries = Vec::new();
    // SAFETY: the C library's array is null or ends with a null.
    unsafe {
        let mut entry = environ.load(Ordering::Relaxed);
        while !entry.is_null() && !entry.read().is_null() {
            entries.push(entry.read());
            entry = entry.add(1);
        }
    }
    for (name, value) in &changes.additions {
        tracing::info!("setting {name}={value}");
        entries.push(CString::new(format!("{name}={value}")).expect("no NUL").into_raw());
    }
    entries.push(ptr::null_mut());
    // SAFETY: the array ends with a null, and lasts for ever, as do the new strings.
    // Release: pairs with `getenv`'s load, on which its reads of the array depend.
    unsafe { environ.store(entries.leak().as_mut_ptr(), Ordering::Release) };
}

/// Puts `text` in a file that lasts as long as this process, and returns its path.
pub(super) fn publish(text: String) -> Result<String> {
    let write = || -> io::Result<_> {
        let mut file = File::from(memfd_create("nccl-topology", MemfdFlags::CLOEXEC)?);
        file.write_all(text.as_bytes())?;
        // By number, since children inherit the variable that will hold it.
        let process = fs::canonicalize("/proc/self")?;
        Ok(format!("{}/fd/{}", process.display(), file.into_raw_fd()))
    };
    write().map_err(|error| Error::System(format!("cannot write NCCL's topology file: {error}")))
}
