//! What can go wrong, and what to do about it.

/// The result of a topology query.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a topology query failed. Each variant holds hwloc's account of the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The node's topology could not be loaded.
    #[error(
        "hwloc cannot discover this node's topology ({0}); check that /sys is mounted and that \
         any HWLOC_* variables are right"
    )]
    Discovery(String),

    /// The process's CPU binding could not be read.
    #[error(
        "hwloc cannot read this process's CPU binding ({0}); check that /proc is mounted and \
         that sched_getaffinity is permitted"
    )]
    Binding(String),
}
