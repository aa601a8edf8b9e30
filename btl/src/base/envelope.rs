//! What a matched message says about itself.

use crate::Peer;

/// The part of a message that receives are matched against.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Envelope {
    /// Keeps one communicator's messages apart from the others'.
    pub context: u32,
    /// The sender's rank in that context.
    pub source: u32,
    /// A negative one matches only a receive that names it.
    pub tag: i32,
}

/// What is known of a matched message besides its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The device that sent it.
    pub peer: Peer,
    /// What it was sent with.
    pub envelope: Envelope,
    /// The sender's number for the type of its contents, or 0. It plays no part in matching.
    pub fingerprint: u32,
    /// Its whole length in bytes, even if it was truncated.
    pub len: usize,
}
