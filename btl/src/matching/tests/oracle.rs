//! MPI's matching as the standard words it: two lists, each searched from the front.

use crate::base::envelope::Envelope;
use crate::matching::Pattern;

/// Receives and messages are known by number.
#[derive(Default)]
pub(super) struct Oracle {
    pub(super) posted: Vec<(usize, Pattern)>,
    pub(super) unexpected: Vec<(usize, Envelope)>,
}

fn accepts(pattern: Pattern, envelope: Envelope) -> bool {
    pattern.context == envelope.context
        && pattern.source.is_none_or(|source| source == envelope.source)
        && pattern.tag.map_or(envelope.tag >= 0, |tag| tag == envelope.tag)
}

impl Oracle {
    /// The receive that takes the message, if any does.
    pub(super) fn arrive(&mut self, message: usize, envelope: Envelope) -> Option<usize> {
        let position = self.posted.iter().position(|&(_, pattern)| accepts(pattern, envelope));
        if position.is_none() {
            self.unexpected.push((message, envelope));
        }
        Some(self.posted.remove(position?).0)
    }

    /// The message that the receive takes, if it takes any.
    pub(super) fn post(&mut self, receive: usize, pattern: Pattern) -> Option<usize> {
        let message = self.probe(pattern).inspect(|&message| _ = self.remove_message(message));
        if message.is_none() {
            self.posted.push((receive, pattern));
        }
        message
    }

    pub(super) fn probe(&self, pattern: Pattern) -> Option<usize> {
        Some(self.unexpected.iter().find(|&&(_, envelope)| accepts(pattern, envelope))?.0)
    }

    /// False if it was not waiting.
    pub(super) fn remove_message(&mut self, message: usize) -> bool {
        self.unexpected.extract_if(.., |it| it.0 == message).count() > 0
    }

    pub(super) fn remove_receive(&mut self, receive: usize) -> bool {
        self.posted.extract_if(.., |it| it.0 == receive).count() > 0
    }
}
