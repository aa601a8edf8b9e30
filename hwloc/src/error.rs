//! What can go wrong, and what to do about it.

/// The result of a topology query.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a topology query failed. Each variant holds an account of the cause.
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
        "cannot read this process's CPU binding ({0}); check that /proc is mounted and that \
         sched_getaffinity is permitted"
    )]
    Binding(String),

    /// The kernel refused a binding.
    #[error("cannot bind to CPUs {0}; use CPUs that this node has and the job is allowed")]
    Bind(String),

    /// A file or text is no topology that hwloc can load.
    #[error("cannot load a topology from {0}; write one with `lstopo --of xml FILE`")]
    Xml(String),

    /// KFD's account of the AMD GPUs could not be read.
    #[error("cannot read {0}; the folder must be a whole copy of /sys/class/kfd/kfd/topology")]
    Kfd(String),

    /// A value is malformed or out of range.
    #[error("{0}")]
    Invalid(String),
}
