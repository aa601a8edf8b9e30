//! What can go wrong.

use std::fmt;

use crate::library::library;
use crate::sys;

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The library is missing or too old; this holds the cause.
    #[error(
        "libfabric cannot be loaded ({0}); install version 1.17 or later (Debian: libfabric1), \
         or add the directory of libfabric.so.1 to LD_LIBRARY_PATH"
    )]
    Load(String),
    /// libfabric refused a call.
    #[error("{call} failed: {code}{}", hidden_cause(call, *code))]
    Call {
        /// The function's name in libfabric's manual.
        call: &'static str,
        /// What it returned.
        code: Code,
    },
    /// A transfer exceeds one of the offer's [`Limits`](crate::Limits).
    #[error("{len} bytes exceed the provider's limit of {limit}")]
    TooLong {
        /// The transfer's length.
        len: usize,
        /// The most that the provider takes.
        limit: usize,
    },
    /// An argument was refused before libfabric saw it.
    #[error("{0}")]
    Invalid(&'static str),
    /// A variable that holds one of the site's credentials is malformed; this names it.
    #[error("{0}")]
    Credentials(String),
    /// No network serves this process, or none reaches a peer; this holds the cause and the remedy.
    #[error("{0}")]
    NoRoute(String),
}

/// The TCP providers give `EIO` for a socket that they cannot make, and drop the reason.
fn hidden_cause(call: &str, code: Code) -> &'static str {
    if (call, code.0) == ("fi_endpoint", libc::EIO) { "; `ulimit -n` may be too low" } else { "" }
}

/// One of libfabric's error numbers, which extend `errno`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(i32);

impl Code {
    /// A message was longer than the buffer that received it.
    pub const TRUNCATED: Self = Self(sys::FI_ETRUNC as i32);
    /// A receive was canceled.
    pub const CANCELED: Self = Self(sys::FI_ECANCELED as i32);
    /// Another socket has the port.
    pub const PORT_IN_USE: Self = Self(sys::FI_EADDRINUSE as i32);
    /// Another region of the domain has the requested key.
    pub const KEY_IN_USE: Self = Self(sys::FI_ENOKEY as i32);
    /// The provider lacks the function.
    pub const UNSUPPORTED: Self = Self(sys::FI_ENOSYS as i32);

    pub(crate) const AGAIN: Self = Self(sys::FI_EAGAIN as i32);
    pub(crate) const BAD_ADDRESS: Self = Self(sys::FI_EADDRNOTAVAIL as i32);
    pub(crate) const ERROR_AVAILABLE: Self = Self(sys::FI_EAVAIL as i32);
    pub(crate) const NO_DATA: Self = Self(sys::FI_ENODATA as i32);
    pub(crate) const NO_KEY: Self = Self(sys::FI_EKEYREJECTED as i32);
    pub(crate) const NO_MEMORY: Self = Self(sys::FI_ENOMEM as i32);
    pub(crate) const NOT_FOUND: Self = Self(sys::FI_ENOENT as i32);
    pub(crate) const TIMED_OUT: Self = Self(sys::FI_ETIMEDOUT as i32);

    /// Takes either sign, since providers disagree on that of an error entry.
    pub(crate) fn new(number: i32) -> Self {
        Self(number.saturating_abs())
    }

    /// The number, which is positive.
    pub fn number(self) -> i32 {
        self.0
    }

    /// Whether it is how connecting fails while a link is down, or the peer does not listen.
    pub(crate) fn is_no_route(self) -> bool {
        use libc::{EADDRNOTAVAIL, ECONNREFUSED, EHOSTUNREACH, ENETDOWN, ENETUNREACH, ETIMEDOUT};
        [EADDRNOTAVAIL, ECONNREFUSED, EHOSTUNREACH, ENETDOWN, ENETUNREACH, ETIMEDOUT]
            .contains(&self.0)
    }

    pub(crate) fn during(self, call: &'static str) -> Error {
        Error::Call { call, code: self }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match library() {
            Ok(library) => write!(f, "{} (error {})", library.describe(self.0), self.0),
            Err(_) => write!(f, "error {}", self.0),
        }?;
        if self.0 == libc::EMFILE { f.write_str("; raise `ulimit -n`") } else { Ok(()) }
    }
}

/// Splits what a call returned into a count and an error.
pub(crate) fn outcome(status: isize) -> Result<usize, Code> {
    usize::try_from(status).map_err(|_| Code::new(status as i32))
}

pub(crate) fn check(call: &'static str, status: isize) -> Result<usize> {
    outcome(status).map_err(|code| code.during(call))
}
