//! What can go wrong, and what to do about it.

use std::time::Duration;

use crate::{ProcessName, Record};

/// The result of a modex operation.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a modex operation failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The process has published no record, or does not exist.
    #[error("{0} has published no address; check that it exists and that it uses bytelane too")]
    NotPublished(ProcessName),

    /// This process has already published its record.
    #[error("this rank has already published its address; a process joins its job only once")]
    AlreadyPublished,

    /// The launcher was used after [`Launcher::finalize`](crate::Launcher::finalize).
    #[error("this rank has left its job; finish all communication before leaving")]
    Finalized,

    /// The launcher failed or refused, as the text explains.
    #[error("{0}")]
    Launcher(String),

    /// Not every rank reached a fence in time.
    #[error(
        "{} did not arrive within {limit:?}; check that every rank starts and joins the job, \
         or raise the time limit",
        describe_ranks(missing)
    )]
    Timeout {
        /// How long this rank waited.
        limit: Duration,
        /// The ranks that did not arrive. Empty if the launcher cannot tell.
        missing: Vec<u32>,
    },

    /// A peer's record is in a format that this release does not read.
    #[error(
        "a peer runs bytelane {peer_release} (record format {peer_format}) and this rank runs \
         {own_release} (format {own_format}); use the same release on every rank"
    )]
    Version {
        /// The format of the peer's record.
        peer_format: u16,
        /// The release that wrote it.
        peer_release: String,
        /// The format that this release reads.
        own_format: u16,
        /// This release.
        own_release: &'static str,
    },

    /// The bytes are not a record, for the reason given.
    #[error("a peer's record is malformed: {0}; use the same bytelane build on every rank")]
    Malformed(&'static str),

    /// A lookup found the record of another process.
    #[error("the record of {wanted} describes {found}; each rank must publish its own name")]
    WrongProcess {
        /// The process that was looked up.
        wanted: ProcessName,
        /// The process that the record names.
        found: ProcessName,
    },

    /// A record exceeds [`Record::MAX_ENCODED_LEN`].
    #[error(
        "this rank's record takes {len} bytes and the limit is {}; use fewer devices or transports",
        Record::MAX_ENCODED_LEN
    )]
    TooLarge {
        /// The size of the encoded record.
        len: usize,
    },
}

fn describe_ranks(ranks: &[u32]) -> String {
    const MOST_LISTED: usize = 8;
    let list = |ranks: &[u32]| Vec::from_iter(ranks.iter().map(u32::to_string)).join(", ");
    match ranks.len() {
        0 => "at least one rank".into(),
        1 => format!("rank {}", ranks[0]),
        2..=MOST_LISTED => format!("ranks {}", list(ranks)),
        count => format!("{count} ranks ({}, ...)", list(&ranks[..MOST_LISTED])),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_ranks_are_listed_briefly() {
        assert_eq!(describe_ranks(&[]), "at least one rank");
        assert_eq!(describe_ranks(&[3]), "rank 3");
        assert_eq!(describe_ranks(&[1, 4]), "ranks 1, 4");
        assert_eq!(
            describe_ranks(&Vec::from_iter(0..1000)),
            "1000 ranks (0, 1, 2, 3, 4, 5, 6, 7, ...)"
        );
    }
}
