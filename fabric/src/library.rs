//! Loads libfabric and finds the few functions that it exports.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;
use std::sync::LazyLock;
use std::{mem, ptr};

use libloading::os::unix::{self, RTLD_LOCAL, RTLD_NOW};

use crate::sys::{fi_fabric_attr, fi_info, fid, fid_fabric};
use crate::{Error, Result};

const SONAME: &str = "libfabric.so.1";
const OLDEST_API: u32 = 1 << 16 | 17;
const WANTED_API: u32 = 1 << 16 | 18;
/// Fixes the layout of `fi_info` at that of 1.17. An unversioned look-up would find the newest.
const INFO_ABI: &CStr = c"FABRIC_1.3";

type GetInfo = unsafe extern "C" fn(
    u32,
    *const c_char,
    *const c_char,
    u64,
    *const fi_info,
    *mut *mut fi_info,
) -> c_int;
type OpenFabric =
    unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int;
type Open = unsafe extern "C" fn(
    u32,
    *const c_char,
    *mut c_void,
    usize,
    u64,
    *mut *mut fid,
    *mut c_void,
) -> c_int;

#[derive(Debug)]
pub(crate) struct Library {
    /// The version of the interface to ask for.
    pub api: u32,
    /// Likewise for endpoints that reach GPU memory.
    pub gpu_api: u32,
    pub version: u32,
    pub getinfo: GetInfo,
    pub dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    pub freeinfo: unsafe extern "C" fn(*mut fi_info),
    pub fabric: OpenFabric,
    pub open: Open,
    strerror: unsafe extern "C" fn(c_int) -> *const c_char,
}

/// Loads libfabric at the first call. It is never unloaded, since providers run threads.
pub(crate) fn library() -> Result<&'static Library> {
    static LIBRARY: LazyLock<Result<Library>> = LazyLock::new(|| {
        // The bare name comes first, as it finds the copy that an MPI library has loaded.
        Library::load(Path::new(SONAME)).or_else(|first| {
            Library::load(&Path::new(env!("FABRIC_LIBRARY_DIR")).join(SONAME)).map_err(|_| first)
        })
    });
    LIBRARY.as_ref().map_err(Error::clone)
}

/// libfabric's major and minor version. This loads it, and does not yet start its providers.
pub fn version() -> Result<(u32, u32)> {
    library().map(|library| (library.version >> 16, library.version & 0xffff))
}

/// Whether libfabric's destructor will run before those of the program or library that this code is
/// part of. That is so if it was loaded earlier.
pub fn is_torn_down_first() -> bool {
    /// The start of the dynamic linker's `link_map`.
    #[repr(C)]
    struct Loaded {
        _place_name_and_section: [usize; 3],
        next: *const Loaded,
    }
    const RTLD_DL_LINKMAP: c_int = 2;
    let holder = |function: *const c_void| {
        let mut loaded = ptr::null_mut();
        // SAFETY: zeroes are a valid `Dl_info`, and both results are only written.
        unsafe { libc::dladdr1(function, &mut mem::zeroed(), &mut loaded, RTLD_DL_LINKMAP) };
        loaded.cast_const().cast::<Loaded>()
    };
    let own = holder(is_torn_down_first as _);
    let mut later = library().map_or(ptr::null(), |library| holder(library.getinfo as _));
    while !later.is_null() && later != own {
        // SAFETY: it is the linker's list of what is loaded.
        later = unsafe { (*later).next };
    }
    !later.is_null()
}

impl Library {
    fn load(path: &Path) -> Result<Self> {
        // SAFETY: libfabric may be loaded at any time.
        let open = || unsafe { unix::Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) };
        let opened = keeping_signal_handlers(open);
        let handle = opened.map_err(|cause| Error::Load(cause.to_string()))?.into_raw();
        // SAFETY: the handle stays open, and each type is that of the symbol at that version.
        unsafe {
            let version: unsafe extern "C" fn() -> u32 =
                function(handle, c"fi_version", c"FABRIC_1.0")?;
            Ok(Self {
                api: api_for(version())?,
                gpu_api: version().min(DMA_BUF_API),
                version: version(),
                getinfo: function(handle, c"fi_getinfo", INFO_ABI)?,
                dupinfo: function(handle, c"fi_dupinfo", INFO_ABI)?,
                freeinfo: function(handle, c"fi_freeinfo", INFO_ABI)?,
                fabric: function(handle, c"fi_fabric", c"FABRIC_1.1")?,
                open: function(handle, c"fi_open", c"FABRIC_1.5")?,
                strerror: function(handle, c"fi_strerror", c"FABRIC_1.0")?,
            })
        }
    }

    pub fn describe(&self, error: c_int) -> String {
        // SAFETY: any number yields a terminated string, which is copied at once.
        unsafe { CStr::from_ptr((self.strerror)(error)) }.to_string_lossy().into_owned()
    }
}

/// The first that registers a dma-buf.
pub(crate) const DMA_BUF_API: u32 = 0x1_0014;

fn api_for(version: u32) -> Result<u32> {
    if version < OLDEST_API {
        return Err(Error::Load(format!("found version {}.{}", version >> 16, version & 0xffff)));
    }
    Ok(version.min(WANTED_API))
}

/// # Safety
/// `handle` must come from `dlopen`, and `F` must be the symbol's function pointer type.
unsafe fn function<F>(handle: *mut c_void, name: &CStr, version: &CStr) -> Result<F> {
    // SAFETY: the handle is open and both strings are terminated.
    let address = unsafe { libc::dlvsym(handle, name.as_ptr(), version.as_ptr()) };
    if address.is_null() {
        return Err(Error::Load(format!("it has no {name:?} of version {version:?}")));
    }
    // SAFETY: the caller vouches for the type.
    Ok(unsafe { mem::transmute_copy(&address) })
}

/// Some builds link libinfinipath, which takes these signals from the program as it loads.
fn keeping_signal_handlers<T>(load: impl FnOnce() -> T) -> T {
    use libc::{SIGABRT, SIGBUS, SIGILL, SIGINT, SIGSEGV, SIGTERM};
    let saved = [SIGABRT, SIGBUS, SIGILL, SIGINT, SIGSEGV, SIGTERM].map(|signal| {
        // SAFETY: zeroes are a valid `sigaction`, and a null new action only reads.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            (signal, action)
        }
    });
    let loaded = load();
    for (signal, action) in saved {
        // SAFETY: this is the action that the program had installed.
        unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
    }
    loaded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_library_names_the_remedy() {
        let message = Library::load(Path::new("libabsent.so.1")).unwrap_err().to_string();
        assert!(message.contains("libabsent.so.1"), "{message}");
        assert!(message.contains("LD_LIBRARY_PATH"), "{message}");
    }

    #[test]
    fn a_library_without_the_symbols_is_refused() {
        let message = Library::load(Path::new("libc.so.6")).unwrap_err().to_string();
        assert!(message.contains("fi_version"), "{message}");
    }

    #[test]
    fn asks_for_1_18_where_the_library_has_it() {
        assert_eq!(api_for(0x1_0010), Err(Error::Load("found version 1.16".into())));
        assert_eq!(api_for(0x1_0011), Ok(0x1_0011));
        assert_eq!(api_for(0x2_0006), Ok(0x1_0012));
    }
}
