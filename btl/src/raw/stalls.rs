//! Says what a device waits for, once that has stood still.

use super::state::State;
use crate::Peer;
use crate::messaging::{Messenger, Work};

/// How many times in the time of the `stall_notice` setting the service thread looks.
pub(super) const LOOKS: u32 = 4;

/// So many peers are named, and the rest counted.
const MOST_NAMED: usize = 4;

/// What a blocking call waits for.
#[derive(Clone, Copy)]
pub(crate) enum Awaited {
    Message,
    /// For a message of this length.
    Room(Peer, usize),
    /// A peer's part in the collective of this name.
    Signal(Peer, &'static str),
    /// The end of such a call on a communicator.
    Call(&'static str),
    /// The end of the rank's other threads.
    Threads,
    /// The end of some of those that are running.
    Operations,
}

const MAKE_ROOM: &str = "make room by receiving";

impl Awaited {
    /// It completes "has waited for".
    pub(super) fn describe(self, messenger: &Messenger) -> String {
        let whereabouts = |peer| messenger.peers[peer].whereabouts();
        match self {
            Self::Message => "a message from any rank".into(),
            Self::Room(peer, _) => format!("{} to {MAKE_ROOM}", whereabouts(peer)),
            Self::Signal(peer, call) => format!("{} to get through `{call}`", whereabouts(peer)),
            Self::Call(call) => format!("other ranks to do their part in {call}"),
            Self::Threads => "its other threads".into(),
            Self::Operations => describe_operations(messenger, |_| true),
        }
    }
}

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
            Work::Send { .. } => MAKE_ROOM,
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
