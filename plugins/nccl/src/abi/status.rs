//! What every function returns.

use crate::error::{Error, Result};

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) enum Status {
    Success = 0,
    SystemError = 2,
    InternalError = 3,
    InvalidUsage = 5,
    RemoteError = 6,
}

/// NCCL passes on only the status, so the reason goes to its log.
pub(super) fn status(call: impl FnOnce() -> Result<()>) -> Status {
    let Err(error) = call() else { return Status::Success };
    tracing::warn!("{error}");
    match error {
        Error::System(_) => Status::SystemError,
        Error::Misuse(_) => Status::InternalError,
        Error::Usage(_) => Status::InvalidUsage,
        Error::Remote(_) => Status::RemoteError,
    }
}
