//! What can go wrong.

use std::time::Duration;
use std::{fmt, io, panic, process};

use rustix::io::Errno;

use crate::DeviceName;

/// The result of a bytelane call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call or an operation failed.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no room just now. Nothing was sent or lost: poll the device and try again.
    #[error("the queue is full; poll the device and try again")]
    Full,

    /// A blocking call ran out of time. Each call says what becomes of its work.
    #[error("timed out after {0:?}; check that the peers take part, or allow more time")]
    Timeout(Duration),

    /// A [`Waker`](crate::Waker) ended the wait for a message.
    #[error("woken by another thread before a message came")]
    Woken,

    /// A message is longer than the call can carry, or than the buffer that was given for it.
    #[error(
        "a message of {len} bytes is over this call's limit of {limit}; use `send` or `recv`, which take any size"
    )]
    TooLarge {
        /// The message's length.
        len: usize,
        /// The most that would have been taken.
        limit: usize,
    },

    /// A matched message is longer than its receive's buffer, which holds its start.
    #[error("a message of {len} bytes was cut to {limit}; give its receive a longer buffer")]
    Truncated {
        /// The message's length.
        len: usize,
        /// The buffer's.
        limit: usize,
    },

    /// A message has another type or length than its receive. It is still there to be received.
    #[error("{0}")]
    Mismatch(String),

    /// Another rank of a job that is [run in this process](crate::run_in_process) has failed.
    #[error("rank {rank} has failed, which ends the job; see its error")]
    Aborted {
        /// The first to fail.
        rank: u32,
    },

    /// A matched send or receive was cancelled before it matched.
    #[error("the operation was cancelled")]
    Cancelled,

    /// Ranks wait for each other, since one has no room for more unreceived messages.
    #[error(
        "deadlock: this rank waits for {peer}, and no rank that it waits for can go on, since unreceived messages have reached the set_aside limit of {limit} bytes; receive before sending more, or raise BYTELANE_SET_ASIDE"
    )]
    Deadlock {
        /// One of those that this device waits for.
        peer: DeviceName,
        /// The `set_aside` setting of a device that has reached it.
        limit: usize,
    },

    /// No transport leads to a peer.
    #[error("cannot reach {peer}: {reason}")]
    Unreachable {
        /// The peer.
        peer: DeviceName,
        /// What each transport said.
        reason: String,
    },

    /// A peer shut bytelane down in an orderly way.
    #[error("{peer} has left the job")]
    PeerLeft {
        /// The peer.
        peer: DeviceName,
    },

    /// A peer died, or the connection to it failed.
    #[error("lost {peer}: {reason}")]
    PeerLost {
        /// The peer.
        peer: DeviceName,
        /// What happened.
        reason: String,
    },

    /// A put, get or atomic named memory that its target does not offer.
    #[error("{peer} has no such memory: the region was released, or the range lies outside it")]
    NoSuchRegion {
        /// The target.
        peer: DeviceName,
    },

    /// Bytes from elsewhere do not follow bytelane's formats.
    #[error("malformed {0}; check that every rank runs the same build of bytelane")]
    Malformed(String),

    /// A setting has an unknown name or a bad value.
    #[error("{0}")]
    Setting(String),

    /// An argument makes no sense.
    #[error("{0}")]
    Invalid(String),

    /// The operating system refused something.
    #[error("{0}")]
    System(String),

    /// libfabric is missing, has nothing usable, or refused something.
    #[error("{0}")]
    Network(String),

    /// CUDA is missing, or has refused something.
    #[error("{0}")]
    Gpu(String),

    /// The launcher or the address exchange failed.
    #[error(transparent)]
    Modex(Box<bytelane_modex::Error>),
}

/// The message, since this is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Part of the reason for losing a peer that has exited or been killed.
pub(crate) const ENDED: &str = "its process has ended";

impl Error {
    /// Whether a peer is lost because its process seems to have ended, which its launcher then knows too.
    pub fn is_peer_exit(&self) -> bool {
        matches!(self, Self::PeerLost { reason, .. } if reason.contains(ENDED))
    }

    pub(crate) fn no_such_rank(rank: u32, size: u32) -> Self {
        Self::Invalid(format!("there is no rank {rank}; the ranks are 0 to {}", size - 1))
    }

    pub(crate) fn device_in_use(index: u16) -> Self {
        let remedy = "drop it first, or give each thread an index of its own";
        Self::Invalid(format!("device {index} is in use; {remedy}"))
    }
}

impl From<bytelane_modex::Error> for Error {
    fn from(error: bytelane_modex::Error) -> Self {
        Self::Modex(Box::new(error))
    }
}

impl From<bytelane_fabric::Error> for Error {
    fn from(error: bytelane_fabric::Error) -> Self {
        match error {
            bytelane_fabric::Error::Credentials(_) => Self::Setting(error.to_string()),
            _ => Self::Network(error.to_string()),
        }
    }
}

impl From<bytelane_cuda::Error> for Error {
    fn from(error: bytelane_cuda::Error) -> Self {
        Self::Gpu(error.to_string())
    }
}

/// For work that must not be left half done.
pub(crate) fn abort_on_panic<T>(work: impl FnOnce() -> T) -> T {
    panic::catch_unwind(panic::AssertUnwindSafe(work)).unwrap_or_else(|_| process::abort())
}

/// Turns a failed system call into an [`Error`] that says what it was for.
pub(crate) trait Doing<T> {
    /// `action` completes "cannot ...".
    fn doing(self, action: &str) -> Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: &str) -> Result<T> {
        self.map_err(|error| {
            let error = error.into();
            let remedy = match Errno::from_io_error(&error) {
                Some(Errno::MFILE | Errno::TOOMANYREFS) => "; raise `ulimit -n`",
                Some(Errno::FBIG) => "; raise `ulimit -f`",
                Some(Errno::NOMEM | Errno::NOSPC) => {
                    "; raise the job's memory limit or `ulimit -v`"
                }
                _ => "",
            };
            Error::System(format!("cannot {action}: {error}{remedy}"))
        })
    }
}
