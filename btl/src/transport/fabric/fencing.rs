//! Cuts a lost peer off from this process's memory. It may only be stopped, and go on later.
//!
//! The engine reuses memory once it hears of the loss, so it hears only when the peer's keys are
//! void, and the provider has let go of every transfer with it.

use std::sync::Weak;
use std::time::Duration;

use bytelane_fabric::Connections;
use zerocopy::IntoBytes;

use super::heartbeat::Heartbeat;
use super::link::LinkId;
use super::port::Port;
use super::registration::Pinned;

/// A TCP provider checks a key only when a write begins. Within this many heartbeats, one that has
/// begun has ended, or else its connection has fallen silent and is reset.
const HEARTBEATS_TO_DRAIN: u32 = 3;

/// What remains to be done about a link that has ended. The default is for a peer that has gone.
#[derive(Default)]
pub(super) struct Fence {
    /// The registrations whose keys it had. Others may still be returning them.
    revoked: Vec<Weak<Pinned>>,
    /// Heartbeats since the loss.
    age: u32,
    /// It may be in the midst of a write over TCP.
    pub(super) is_draining: bool,
    /// It would otherwise take this process for a stopped one, and wait.
    pub(super) owes_rejection: bool,
}

impl Fence {
    pub(super) fn is_complete(&self) -> bool {
        !self.is_draining && self.revoked.iter().all(|keys| keys.strong_count() == 0)
    }
}

impl Port {
    pub(super) fn begin_fencing(&mut self, id: LinkId) {
        let revoked = self.revoke_keys(id);
        let is_draining = !revoked.is_empty() && self.connections() == Connections::Tcp;
        self.links[id].fence = Some(Fence { revoked, age: 0, is_draining, owes_rejection: true });
    }

    /// At each heartbeat, for a link that has ended.
    pub(super) fn fence(&mut self, id: LinkId, beat: &Heartbeat) {
        let (link, is_tcp) = (&mut self.links[id], self.process.connections() == Connections::Tcp);
        let (has_chunks, far) = (link.has_chunks(), link.far);
        let Some(fence) = &mut link.fence else { return };
        fence.age = fence.age.saturating_add(1);
        let (age, was_draining) = (fence.age, fence.is_draining);
        fence.is_draining &= age < HEARTBEATS_TO_DRAIN;
        if let Some(far) = far.filter(|_| fence.owes_rejection)
            && self.send_out_of_band(id, 0, far.as_bytes())
        {
            self.links[id].fence.iter_mut().for_each(|fence| fence.owes_rejection = false);
        }
        if is_tcp && (was_draining || has_chunks) && age >= HEARTBEATS_TO_DRAIN {
            self.reset_connections(id, beat, beat.interval());
        } else if has_chunks && beat.has_expired(age) {
            // efa never ends a chunk that it emulates, since it waits for the peer's software.
            let stuck = self.links[id].paths.iter().filter(|path| path.chunks > 0);
            let stuck = Vec::from_iter(stuck.map(|path| path.rail));
            stuck.into_iter().for_each(|rail| self.reopen_rail(rail));
        }
    }

    /// Those of the link's on which nothing has arrived for `silence`.
    pub(super) fn reset_connections(&self, id: LinkId, beat: &Heartbeat, silence: Duration) {
        for (near, far) in (0..self.links[id].paths.len()).filter_map(|at| self.sockets(id, at)) {
            beat.sockets.reset(near, far, silence);
        }
    }
}
