//! What becomes of a failure once the program has called `MPI_Finalize`.

use std::ffi::c_int;

use bytelane::Result;
use libloading::os::unix::{Library, RTLD_LAZY};

/// Has a send that fails then count as done. Peers leave while this rank still polls, and what it has
/// left for them is what they never asked for.
#[inline(always)]
pub(crate) fn excuse<T>(result: Result<T>, done: T) -> Result<T> {
    result.or_else(|error| if has_begun() { Ok(done) } else { Err(error) })
}

/// From here on, Open MPI 5's own error handler ignores a BTL's failures.
#[cold]
pub(crate) fn has_begun() -> bool {
    let mut has_begun = 0;
    // SAFETY: nothing is loaded, and the function has this type and may be called at any time.
    unsafe {
        if let Ok(libmpi) = Library::open(Some("libmpi.so.40"), RTLD_LAZY | libc::RTLD_NOLOAD)
            && let Ok(finalized) =
                libmpi.get::<extern "C" fn(&mut c_int) -> c_int>(b"PMPI_Finalized")
        {
            finalized(&mut has_begun);
        }
    }
    has_begun != 0
}
