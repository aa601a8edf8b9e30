//! Finds the driver if the program has loaded it, and loads it only when told to.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use libloading::os::unix::{Library, RTLD_LAZY};

use crate::sys::Driver;
use crate::{Error, Result};

const SONAME: &str = "libcuda.so.1";

static DRIVER: OnceLock<Driver> = OnceLock::new();

/// The driver, if it is in the process already.
pub(crate) fn loaded() -> Option<&'static Driver> {
    /// What [`libraries_added`] was before the last search that found nothing.
    static ABSENT_AT: AtomicU64 = AtomicU64::new(0);

    if let Some(driver) = DRIVER.get() {
        return Some(driver);
    }
    // Even RTLD_NOLOAD searches the file system, so it waits until some library has been added.
    // Relaxed, for both: the count guards no data, and an old one only costs a search.
    let added = libraries_added();
    if ABSENT_AT.load(Ordering::Relaxed) == added {
        return None;
    }
    open(libc::RTLD_NOLOAD).inspect_err(|_| ABSENT_AT.store(added, Ordering::Relaxed)).ok()
}

/// Loads the driver for good.
pub(crate) fn load() -> Result<&'static Driver> {
    DRIVER.get().map_or_else(|| open(0), Ok)
}

fn open(flags: c_int) -> Result<&'static Driver> {
    // SAFETY: the driver may be loaded at any time, and does nothing until `cuInit`.
    let library = unsafe { Library::open(Some(SONAME), RTLD_LAZY | flags) };
    let library = library.map_err(|cause| Error::Load(cause.to_string()))?;
    // SAFETY: that name is the driver's. The look-ups come first so that no thread waits for the
    // loader's lock while others wait for it.
    let driver = unsafe { Driver::new(library) };
    Ok(DRIVER.get_or_init(|| driver))
}

/// How many libraries the process has ever loaded. It takes no system call.
fn libraries_added() -> u64 {
    unsafe extern "C" fn read(info: *mut libc::dl_phdr_info, _: usize, to: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid entry, and the count's address from below.
        unsafe { *to.cast() = (*info).dlpi_adds };
        1 // Every entry has the same count, so stop.
    }
    let mut added = 0u64;
    // SAFETY: the callback writes only the count.
    unsafe { libc::dl_iterate_phdr(Some(read), (&raw mut added).cast()) };
    added
}
