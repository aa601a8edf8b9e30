//! What becomes of a failure once the program has called `MPI_Finalize`.

use bytelane::Result;

use crate::opal::PMPI_Finalized;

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
    // SAFETY: it may be called at any time.
    unsafe { PMPI_Finalized(&mut has_begun) };
    has_begun != 0
}
