//! PMIx's C interface, and the library that provides it.

use std::path::Path;
use std::sync::LazyLock;

use libloading::os::unix::{self, RTLD_GLOBAL, RTLD_NOW};

use crate::{Error, Result};

pub(super) use generated::*;

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/pmix.rs"));
}

const SONAME: &str = "libpmix.so.2";

/// Loads PMIx at the first call. It is never unloaded, since it runs a thread of its own.
pub(super) fn library() -> Result<&'static Library> {
    static LIBRARY: LazyLock<Result<Library>> = LazyLock::new(|| {
        // The bare name comes first, as it finds the copy that an MPI library has loaded.
        load(Path::new(SONAME))
            .or_else(|_| load(&Path::new(env!("PMIX_LIBRARY_DIR")).join(SONAME)))
            .map_err(|cause| {
                Error::Launcher(format!(
                    "a PMIx launcher started this process, but PMIx cannot be loaded ({cause}); \
                     add the directory of the launcher's {SONAME} to LD_LIBRARY_PATH"
                ))
            })
    });
    LIBRARY.as_ref().map_err(Error::clone)
}

fn load(path: &Path) -> std::result::Result<Library, libloading::Error> {
    // SAFETY: PMIx may be loaded at any time, and the soname promises the ABI that was bound.
    // Its symbols are made global because some builds' plugins do not link back to it.
    unsafe { Library::from_library(unix::Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL)?) }
}
