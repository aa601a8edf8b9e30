//! Notices operations that have stood still, for callers such as MPI whose waits the engine never sees.

use std::time::Duration;

use super::state::State;
use crate::Peer;

/// How many times in the time of the `stall_notice` setting the service thread looks.
pub(super) const LOOKS: u32 = 4;

/// For one peer.
#[derive(Default)]
pub(super) struct Stall {
    /// The looks since one of its operations last ended.
    pub(super) looks: u32,
    has_been_told: bool,
}

impl State {
    pub(super) fn look_for_stalls(&mut self, limit: Duration) {
        for peer in self.peers.all() {
            let entry = &mut self.peers[peer];
            entry.stall.looks =
                if entry.incomplete > 0 { entry.stall.looks.saturating_add(1) } else { 0 };
            if entry.stall.looks > LOOKS && !std::mem::replace(&mut entry.stall.has_been_told, true)
            {
                let (sends, transfers) = (entry.sends.len(), entry.incomplete - entry.sends.len());
                tracing::warn!(
                    "{sends} sends and {transfers} transfers have waited {limit:?} for {}; \
                     check that it is running and receiving",
                    self.whereabouts(peer)
                );
            }
        }
    }

    /// A peer's name, and its host if that is known.
    pub(super) fn whereabouts(&self, peer: Peer) -> String {
        let entry = &self.peers[peer];
        entry
            .host
            .as_ref()
            .map_or(entry.name.to_string(), |host| format!("{} on {host}", entry.name))
    }
}
