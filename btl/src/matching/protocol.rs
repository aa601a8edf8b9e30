//! How a matched message travels.

use super::Header;

/// When a matched send is complete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Once its memory is free again.
    #[default]
    Standard,
    /// Once a receive has matched it too, even if it is empty.
    Synchronous,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    /// The payload follows the envelope.
    Eager,
    /// Likewise in pieces, so that the receiver copies one out while the sender copies the next in.
    EagerInPieces,
    /// The payload follows the envelope, and the receiver says when it has matched.
    AcknowledgedEager,
    /// The receiver gets the payload once it has matched.
    Rendezvous,
    /// Likewise, or sooner if it has room, since the program expects not to wait for a receive.
    BufferedRendezvous,
}

/// What the choice rests on.
#[derive(Clone, Copy)]
pub(crate) struct Conditions {
    pub(crate) eager_limit: usize,
    /// That of the peer's transport.
    pub(crate) max_message: usize,
    /// The receiver has room for the payload.
    pub(crate) has_credit: bool,
    /// Pieces pay at this length, and the transport has room for all of them. They may then go beyond
    /// the eager limit.
    pub(crate) takes_pieces: bool,
    pub(crate) is_on_gpu: bool,
}

impl Protocol {
    /// Half of a ring.
    pub(crate) const LONGEST_IN_PIECES: usize = 128 << 10;

    #[inline]
    pub(crate) fn choose(len: usize, mode: Mode, conditions: Conditions) -> Self {
        let Conditions { eager_limit, max_message, has_credit, takes_pieces, is_on_gpu } =
            conditions;
        // Fetched ahead, GPU memory would pass through the host.
        let is_short = len <= eager_limit && !is_on_gpu;
        if takes_pieces && has_credit && !is_on_gpu && mode == Mode::Standard {
            return Self::EagerInPieces;
        }
        let can_follow = len + Header::LONGEST_EAGER <= max_message && has_credit;
        // An empty message is its envelope, which needs no credit.
        match (len == 0 || (is_short && can_follow), is_short, mode) {
            (true, _, Mode::Standard) => Self::Eager,
            (true, _, Mode::Synchronous) => Self::AcknowledgedEager,
            (false, true, Mode::Standard) => Self::BufferedRendezvous,
            (false, ..) => Self::Rendezvous,
        }
    }
}
