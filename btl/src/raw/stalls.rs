//! Finds a device's operations that have stood still.

use super::state::State;
use crate::Peer;
use crate::messaging::{Messenger, Work};

/// How many times in the time of the `stall_notice` setting the service thread looks.
pub(super) const LOOKS: u32 = 4;

/// So many peers are named, and the rest counted.
const MOST_NAMED: usize = 4;

/// The service thread's look, for an owner such as MPI whose waits the engine never sees.
pub(super) fn look(state: &mut State) -> Vec<String> {
    let mut stalled = Vec::new();
    for (peer, entry) in state.messenger.peers.iter_mut() {
        entry.idle_looks =
            if entry.incomplete > 0 { entry.idle_looks.saturating_add(1) } else { 0 };
        stalled.extend((entry.idle_looks == LOOKS + 1).then_some(peer));
    }
    let describe = |&peer| describe_operations(&state.messenger, |other| other == peer);
    stalled.iter().map(describe).collect()
}

fn describe_operations(messenger: &Messenger, is_wanted: impl Fn(Peer) -> bool) -> String {
    let operations = messenger.requests.operations().filter_map(|(_, request)| {
        let deed = match request.work {
            Work::Send { .. } => "make room by receiving",
            Work::Rendezvous => "receive a message",
            _ => "finish a transfer",
        };
        Some((request.peer.filter(|&peer| is_wanted(peer))?.index(), deed))
    });
    let waits = std::collections::BTreeSet::from_iter(operations);
    let more = (waits.len() > MOST_NAMED).then(|| format!("{} more", waits.len() - MOST_NAMED));
    let named = waits.into_iter().take(MOST_NAMED).map(|(peer, deed)| {
        format!("{} to {deed}", messenger.peers[Peer(peer as u32)].whereabouts())
    });
    Vec::from_iter(named.chain(more)).join(", and for ")
}
