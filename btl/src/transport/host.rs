//! How a transport reports to the engine.

use std::collections::VecDeque;

use super::{OperationId, Route};
use crate::{DeviceName, Error, Peer, Result};

/// The device's table of peers.
pub(crate) trait Directory {
    fn admit(&mut self, device: DeviceName, route: &Route) -> Peer;
    fn locate(&mut self, peer: Peer, host: String);
}

pub(crate) enum Notice {
    Finished(OperationId, Result<u64>),
    Emulate(OperationId),
    Lost(Peer, Error),
    Fault(Error),
}

/// The engine, as a transport sees it.
pub struct Host<'a> {
    pub(super) route: &'a Route,
    pub(super) peers: &'a mut dyn Directory,
    pub(super) notices: &'a mut VecDeque<Notice>,
}

impl Host<'_> {
    /// The peer for a device that has got in touch and shown the cookie. If the engine did not know
    /// it, it will answer through this transport, without calling `connect`.
    pub fn admit(&mut self, device: DeviceName) -> Peer {
        self.peers.admit(device, self.route)
    }

    /// Says where a peer runs, for errors.
    pub(crate) fn locate(&mut self, peer: Peer, host: String) {
        self.peers.locate(peer, host);
    }

    /// A pending operation has ended, with an atomic's result or else 0.
    pub fn finished(&mut self, id: OperationId, result: Result<u64>) {
        self.notices.push_back(Notice::Finished(id, result));
    }

    /// The transport has let go of a pending put or get, which the engine must redo with messages.
    pub fn emulate(&mut self, id: OperationId) {
        self.notices.push_back(Notice::Emulate(id));
    }

    /// A peer has gone, and its last message has been received. The engine fails its operations.
    pub fn lost(&mut self, peer: Peer, why: Error) {
        self.notices.push_back(Notice::Lost(peer, why));
    }

    /// Something malformed arrived, and was dropped.
    pub fn fault(&mut self, what: Error) {
        self.notices.push_back(Notice::Fault(what));
    }
}
