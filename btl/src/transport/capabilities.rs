//! What a transport tells the engine about itself.

/// What a transport can do, and at what cost. Start from the default, which suits any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// Where its peers are.
    pub locality: Locality,
    /// Whether [`start`](super::Transport::start) may be given GPU memory.
    pub reaches_gpu: bool,
    /// Whether it moves only while it is polled. The service thread then polls for a quiet owner;
    /// otherwise it comes when a peer [`remind`](super::Transport::remind)s it.
    pub needs_polling: bool,
    /// Whether [`send_batch`](super::Transport::send_batch) is cheaper than a send for each.
    pub batches: bool,
    /// The best length for the messages that stand in for a put or a get.
    pub piece_len: usize,
    /// The most bytes on their way to one peer, counting 128 more for each message. Too low a
    /// figure only slows streams down.
    pub in_flight: usize,
}

/// Where a transport's peers are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Locality {
    /// On this node, so that GPUs can copy between them directly.
    Node,
    /// Across a network.
    Network,
    /// It does not say.
    Unknown,
}

impl Default for Capabilities {
    fn default() -> Self {
        Self {
            locality: Locality::Unknown,
            reaches_gpu: false,
            needs_polling: true,
            batches: false,
            // Short enough for both ends to copy at once.
            piece_len: 16 << 10,
            in_flight: 320 << 10,
        }
    }
}

impl Capabilities {
    /// Those of a transport that works through this node's memory.
    pub(super) fn of_memory() -> Self {
        Self {
            locality: Locality::Node,
            needs_polling: false,
            piece_len: 32 << 10,
            ..Self::default()
        }
    }
}
