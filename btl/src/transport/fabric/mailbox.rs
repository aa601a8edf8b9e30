//! What a port has for one of its devices, whichever thread found it.

use std::collections::VecDeque;

use super::link::LinkId;
use crate::memory::BounceBuffers;
use crate::sys::Doorbell;
use crate::transport::{Arrival, Label, OperationId};
use crate::{Error, Peer, Result};

/// What must reach the engine in order.
pub(super) enum Mail {
    Message(Arrival),
    Gone(Peer, Error),
}

// SAFETY: a message's bytes belong to the mailbox and not to a thread.
unsafe impl Send for Mail {}

/// What need not wait behind messages.
pub(super) enum Report {
    Finished(OperationId, Result<u64>),
    Emulate(OperationId),
    Fault(Error),
}

pub(super) struct Mailbox {
    pub(super) mail: VecDeque<Mail>,
    pub(super) reports: Vec<Report>,
    /// There is mail, a report, or room for what was refused.
    pub(super) has_news: bool,
    /// Someone may be asleep on the bell.
    awaited: bool,
    bell: Doorbell,
    buffers: BounceBuffers,
}

impl Mailbox {
    pub(super) fn new(bell: Doorbell) -> Self {
        let (mail, reports, buffers) = Default::default();
        Self { mail, reports, has_news: false, awaited: false, bell, buffers }
    }

    pub(super) fn rouse(&mut self) {
        self.has_news = true;
        if std::mem::take(&mut self.awaited) {
            self.bell.ring();
        }
    }

    /// Has the bell rung for the next news. False if there is some already.
    pub(super) fn await_news(&mut self) -> bool {
        if !self.has_news && !std::mem::replace(&mut self.awaited, true) {
            self.bell.clear();
        }
        !self.has_news
    }

    pub(super) fn report(&mut self, report: Report) {
        self.reports.push(report);
        self.rouse();
    }

    pub(super) fn post(&mut self, mail: Mail) {
        self.mail.push_back(mail);
        self.rouse();
    }

    /// Copies a message out of its frame, so that the receive can be posted again at once.
    pub(super) fn deliver(&mut self, (link, peer): (LinkId, Peer), label: Label, bytes: &[u8]) {
        let buffer = self.buffers.store(bytes.len(), |room| room.copy_from_slice(bytes));
        let slot = (link as u64) << 32 | buffer as u64;
        self.post(Mail::Message(Arrival::new(peer, label, self.buffers.bytes(buffer), slot)));
    }

    /// Returns the message's link and length.
    pub(super) fn discard(&mut self, slot: u64) -> (LinkId, usize) {
        let buffer = slot as u32 as usize;
        let len = self.buffers.bytes(buffer).len();
        self.buffers.discard(buffer);
        ((slot >> 32) as LinkId, len)
    }
}
