//! What a port has for one of its devices, whichever thread found it.

use std::collections::{BTreeMap, VecDeque};

use super::link::LinkId;
use crate::memory::BounceBuffers;
use crate::sys::Doorbell;
use crate::transport::{Arrival, Label, OperationId};
use crate::{Error, Peer, Result};

/// What must reach the engine in order.
pub(super) enum Event {
    Message(Arrival),
    PeerError(Peer, Error),
}

// SAFETY: a message's bytes belong to the event queue and not to a thread.
unsafe impl Send for Event {}

/// What need not wait behind messages.
pub(super) enum Report {
    Finished(OperationId, Result<u64>),
    Emulate(OperationId),
    Fault(Error),
}

/// By device index.
#[derive(Default)]
pub(super) struct EventQueues(pub(super) BTreeMap<u16, EventQueue>);

impl EventQueues {
    pub(super) fn of(&mut self, device: u16) -> &mut EventQueue {
        self.0.get_mut(&device).expect("a device that has attached")
    }
}

pub(super) struct EventQueue {
    pub(super) events: VecDeque<Event>,
    pub(super) reports: Vec<Report>,
    /// There is an event, a report, or room for what was refused.
    pub(super) has_activity: bool,
    /// Someone may be asleep on the doorbell.
    awaited: bool,
    doorbell: Doorbell,
    buffers: BounceBuffers,
}

impl EventQueue {
    pub(super) fn new(doorbell: Doorbell) -> Self {
        let (events, reports, buffers) = Default::default();
        Self { events, reports, has_activity: false, awaited: false, doorbell, buffers }
    }

    pub(super) fn wake(&mut self) {
        self.has_activity = true;
        if std::mem::take(&mut self.awaited) {
            self.doorbell.ring();
        }
    }

    /// Has the doorbell rung at the next activity. False if there has been some already.
    pub(super) fn arm(&mut self) -> bool {
        if !self.has_activity && !std::mem::replace(&mut self.awaited, true) {
            self.doorbell.clear();
        }
        !self.has_activity
    }

    pub(super) fn report(&mut self, report: Report) {
        self.reports.push(report);
        self.wake();
    }

    pub(super) fn push(&mut self, event: Event) {
        self.events.push_back(event);
        self.wake();
    }

    /// Copies a message out of its frame, so that the receive can be posted again at once.
    pub(super) fn deliver(&mut self, (link, peer): (LinkId, Peer), label: Label, bytes: &[u8]) {
        let buffer = self.buffers.store(bytes.len(), |room| room.copy_from_slice(bytes));
        let slot = (link as u64) << 32 | buffer as u64;
        self.push(Event::Message(Arrival::new(peer, label, self.buffers.bytes(buffer), slot)));
    }

    /// Returns the message's link and length.
    pub(super) fn discard(&mut self, slot: u64) -> (LinkId, usize) {
        let buffer = slot as u32 as usize;
        let len = self.buffers.bytes(buffer).len();
        self.buffers.discard(buffer);
        ((slot >> 32) as LinkId, len)
    }
}
