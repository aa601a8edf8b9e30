//! What a message is for. Its label holds that, and a tag whose meaning depends on it.

use crate::transport::Label;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Channel {
    /// A whole message of the program's, which is received in order of arrival.
    Plain = 0,
    /// The request to send a plain message that is too long for that.
    LongPlain,
    /// A message for the matcher, or the request to send one.
    Matched,
    /// A short matched message of the library's own, which no limit holds up.
    Note,
    /// The end of a rendezvous, or its sender's wish to cancel it.
    Finish,
    Credit,
    /// Part of the search for a deadlock.
    Deadlock,
    /// A request or an answer that stands in for a put, get or atomic.
    Rma,
    /// The next bytes of the matched message that came in pieces, and was counted whole.
    Piece,
}

impl Channel {
    const ALL: [Self; 9] = {
        use Channel::*;
        [Plain, LongPlain, Matched, Note, Finish, Credit, Deadlock, Rma, Piece]
    };

    #[inline]
    pub(crate) fn of(label: Label) -> Option<Self> {
        Self::ALL.get(usize::from(label.channel)).copied()
    }

    #[inline(always)]
    pub(crate) fn label(self, tag: u16) -> Label {
        Label { channel: self as u8, tag }
    }

    /// A matched message does not: without credit, its sender keeps the payload.
    pub(crate) fn waits_for_credit(self) -> bool {
        self <= Self::LongPlain
    }

    pub(crate) fn takes_credit(self) -> bool {
        self <= Self::Matched
    }

    /// Whether it counts as the program's traffic.
    pub(crate) fn is_counted(self) -> bool {
        self <= Self::Finish
    }
}
