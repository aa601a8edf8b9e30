//! What a wait needs before it can end.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::{Ranks, words};

/// One thing that another rank must do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Need {
    /// What this rank is doing.
    pub deed: Deed,
    /// Who must act.
    pub peer: Peer,
    /// None for a device's own calls, which any rank of the job can answer.
    pub communicator: Option<Communicator>,
    /// None for a receive of any tag.
    pub tag: Option<i32>,
    /// The length of a send, or the room in a receive.
    pub bytes: Option<u64>,
}

/// The kinds of [`Need`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Deed {
    /// A receive or a probe.
    Receive,
    /// A send that its receiver has yet to take.
    Send,
    /// A put, a get or an atomic, or the copying of a message that has matched.
    Transfer,
    /// A part in a collective.
    Collective {
        /// Such as `allreduce`.
        name: Cow<'static, str>,
        /// Equal for calls that suit each other, if they may pass data outside messages.
        signature: Option<u32>,
    },
    /// `MPI_Finalize`, which needs every rank.
    Finalize,
    /// Anything else, in words that follow "waits for".
    Other(Cow<'static, str>),
}

/// Who can meet a [`Need`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Peer {
    /// A rank of the job, by its calls on one device. Under MPI that counts as device 0.
    Rank(u32, u16),
    /// Any member of the communicator.
    Any,
    /// A process of another job, or something else that cannot be asked.
    Unknown,
}

/// A communicator, as one of its members knows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Communicator {
    /// Its number, which is 0 for the world. Communicators with no member in common may share one.
    pub context: u32,
    /// What the program calls it, if anything.
    pub name: Option<String>,
    /// None if some are of another job.
    pub members: Option<Ranks>,
}

impl Deed {
    /// A word or two for it.
    pub fn name(&self) -> &str {
        match self {
            Self::Receive => "receive",
            Self::Send => "send",
            Self::Transfer => "transfer",
            Self::Finalize => "MPI_Finalize",
            Self::Collective { name, .. } | Self::Other(name) => name,
        }
    }
}

impl Communicator {
    /// As a sentence names it, unless it is the world. Control characters are escaped.
    pub fn label(&self) -> Option<String> {
        match &self.name {
            Some(name) => Some(format!("{name:?}")),
            None => (self.context != 0).then(|| format!("communicator {}", self.context)),
        }
    }
}

impl Need {
    /// One with no communicator, tag or length.
    pub fn new(deed: Deed, peer: Peer) -> Self {
        Self { deed, peer, communicator: None, tag: None, bytes: None }
    }

    /// Its peer's rank, if it has one.
    pub fn rank(&self) -> Option<u32> {
        if let Peer::Rank(rank, _) = self.peer { Some(rank) } else { None }
    }

    /// Whether the two are parts in one collective.
    pub(crate) fn is_same_collective(&self, other: &Self) -> bool {
        let group =
            |need: &Self| need.communicator.as_ref().map(|it| (it.context, it.members.clone()));
        matches!(self.deed, Deed::Collective { .. })
            && self.deed == other.deed
            && group(self) == group(other)
    }

    /// What follows "waits", with the given words for the peer. Those may be empty in a collective.
    pub fn phrase(&self, peer: &str) -> String {
        let message = self.tag.map_or("a message".into(), |tag| format!("tag {tag}"));
        let label = self.communicator.as_ref().and_then(Communicator::label);
        let place = label.map(|label| format!(" on {label}")).unwrap_or_default();
        let len = self.bytes.map(|bytes| format!(" ({})", words::bytes(bytes))).unwrap_or_default();
        match &self.deed {
            Deed::Receive => format!("for {message} from {peer}{place}"),
            Deed::Send => format!("to send {message}{len} to {peer}{place}"),
            Deed::Transfer => format!("for a transfer{len} with {peer}"),
            Deed::Other(what) => format!("for {what}"),
            deed if peer.is_empty() => format!("in {}{place}", deed.name()),
            deed => format!("in {}{place} for {peer}", deed.name()),
        }
    }
}
