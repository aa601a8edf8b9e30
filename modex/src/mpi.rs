//! The state of an MPI library in this process, which uses the same launcher.

use std::ffi::c_int;

use libloading::os::unix::Library;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mpi {
    Absent,
    NotStarted,
    Running,
    Finalized,
}

impl Mpi {
    pub(crate) fn state() -> Self {
        match (query("MPI_Initialized"), query("MPI_Finalized")) {
            (None, _) => Self::Absent,
            (Some(false), _) => Self::NotStarted,
            (Some(true), Some(true)) => Self::Finalized,
            (Some(true), _) => Self::Running,
        }
    }
}

fn query(function: &str) -> Option<bool> {
    type Query = unsafe extern "C" fn(*mut c_int) -> c_int;
    let mut flag = 0;
    // SAFETY: the MPI standard gives both queries this signature, and allows them at any time.
    unsafe { Library::this().get::<Query>(function.as_bytes()).ok()?(&mut flag) };
    Some(flag != 0)
}
