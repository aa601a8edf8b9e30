//! What can go wrong, in the kinds that NCCL tells apart.

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    /// This host or its network has failed.
    #[error("{0}")]
    System(String),
    /// The caller has broken the plugin's contract.
    #[error("{0}")]
    Misuse(String),
    /// The user's settings or the ranks' sizes are wrong.
    #[error("{0}")]
    Usage(String),
    /// The other end has gone.
    #[error("{0}")]
    Remote(String),
}

impl From<bytelane::Error> for Error {
    fn from(error: bytelane::Error) -> Self {
        use bytelane::Error::{NoSuchRegion, PeerLeft, PeerLost, Setting};
        let kind = match error {
            Setting(_) => Self::Usage,
            PeerLeft { .. } | PeerLost { .. } | NoSuchRegion { .. } => Self::Remote,
            _ => Self::System,
        };
        kind(error.to_string())
    }
}

impl From<bytelane_fabric::Error> for Error {
    fn from(error: bytelane_fabric::Error) -> Self {
        bytelane::Error::from(error).into()
    }
}

impl From<bytelane_cuda::Error> for Error {
    fn from(error: bytelane_cuda::Error) -> Self {
        Self::System(error.to_string())
    }
}
