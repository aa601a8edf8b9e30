//! Cuts a lost peer off from this process's memory. It may only be stopped, and go on later.
//!
//! The engine reuses memory once it hears of the loss, so it hears only when the peer's keys are
//! void, and the provider has let go of every transfer with it.

use std::mem;
use std::sync::Weak;

use bytelane_fabric::Connections;
use zerocopy::IntoBytes;

use super::exports::Exports;
use super::heartbeat::Heartbeat;
use super::link::{Link, LinkId};
use super::links::Links;
use super::rails::Rails;
use super::registration::Pinned;

/// A TCP provider checks a key only when a write begins. Within this many heartbeats, one that has
/// begun has ended, or else its connection has fallen silent and is reset.
const HEARTBEATS_TO_DRAIN: u32 = 3;

/// What remains to be done about a link that has ended. The default is for a peer that has gone.
#[derive(Default)]
pub(super) struct Fence {
    /// Its keys have yet to be revoked.
    has_keys: bool,
    /// The registrations whose keys it had. Other peers may still be giving them up.
    revoked: Vec<Weak<Pinned>>,
    /// Heartbeats since the loss.
    age: u32,
    /// It may be in the midst of a write over TCP.
    pub(super) is_draining: bool,
    /// It would otherwise take this process for a stopped one, and wait.
    pub(super) owes_rejection: bool,
}

impl Fence {
    pub(super) fn for_lost_peer() -> Self {
        Self { has_keys: true, owes_rejection: true, ..Self::default() }
    }
}

/// Voids the keys of a link that has ended. True once they give its peer no access any more.
pub(super) fn revoke_keys(
    links: &mut Links,
    id: LinkId,
    rails: &Rails,
    exports: &mut Exports,
) -> bool {
    let Some(mut fence) = links[id].fence.take() else { return true };
    if mem::take(&mut fence.has_keys) {
        fence.revoked = exports.revoke(links, id);
        // A key that was offered before the link opened has never left.
        let knows_keys = !fence.revoked.is_empty() && links[id].far.is_some();
        fence.is_draining = knows_keys && rails.connections == Connections::Tcp;
    }
    exports.forget(id);
    let fence = links[id].fence.insert(fence);
    !fence.is_draining && fence.revoked.iter().all(|keys| keys.strong_count() == 0)
}

/// Counts a heartbeat for a link that has ended. Returns the rails that must be reopened, as the only
/// way left to end its chunks.
pub(super) fn on_heartbeat(link: &mut Link, rails: &mut Rails, beat: &Heartbeat) -> Vec<usize> {
    let Some(fence) = &mut link.fence else { return Vec::new() };
    fence.age = fence.age.saturating_add(1);
    let (age, was_draining) = (fence.age, fence.is_draining);
    fence.is_draining &= age < HEARTBEATS_TO_DRAIN;
    if let Some(far) = link.far.filter(|_| fence.owes_rejection)
        && link.send_out_of_band(rails, link.main, far.as_bytes())
    {
        link.owe_rejection(false);
    }
    let (is_tcp, has_chunks) = (rails.connections == Connections::Tcp, link.has_chunks());
    if is_tcp && (was_draining || has_chunks) && age >= HEARTBEATS_TO_DRAIN {
        beat.reset_connections(link.paths.iter(), rails, beat.interval());
    } else if has_chunks && beat.has_expired(age) {
        // efa never ends a chunk that it emulates, since it waits for the peer's software.
        return link.paths.iter().filter(|path| path.chunks > 0).map(|path| path.rail).collect();
    }
    Vec::new()
}
