//! Says what a blocked call is waiting for, once it has waited long.

use super::State;
use super::operations::Kind;
use crate::Peer;
use crate::base::print_line;

/// So many peers are named, and the rest counted.
const MOST_NAMED: usize = 4;

#[derive(Clone, Copy)]
pub(super) enum Awaited {
    Message,
    Room(Peer),
    /// A collective, or operations that are running.
    Work,
}

impl State {
    /// Nothing is said twice, so that a server which is often idle stays quiet.
    #[cold]
    pub(super) fn tell_of_stall(&mut self, awaited: Awaited) {
        let what = match awaited {
            Awaited::Message => "a message from any rank".into(),
            Awaited::Room(peer) => {
                format!("{} to make room by receiving", self.raw.whereabouts(peer))
            }
            Awaited::Work => self.awaited_collective().unwrap_or_else(|| self.awaited_operations()),
        };
        if self.stalls_told.insert(what.clone()) {
            let (own, limit) = (self.raw.name(), self.roster.engine.settings().values.stall_notice);
            let host = &self.roster.engine.record().host;
            print_line(&format!(
                "bytelane: {own} on {host} has waited {limit:?} for {what}, and waits on"
            ));
        }
    }

    fn awaited_operations(&mut self) -> String {
        let mut waits = Vec::new();
        for id in self.operations.running_where(|_| true) {
            let operation = self.operations.get(id).expect("it is running");
            let wait = (operation.peer, matches!(operation.kind, Kind::Send | Kind::Offer));
            if !waits.contains(&wait) {
                waits.push(wait);
            }
        }
        let more = (waits.len() > MOST_NAMED).then(|| format!("{} more", waits.len() - MOST_NAMED));
        let named = waits.into_iter().take(MOST_NAMED).map(|(peer, is_send)| {
            let deed = if is_send { "receive a message" } else { "finish a transfer" };
            format!("{} to {deed}", self.raw.whereabouts(peer))
        });
        let text = Vec::from_iter(named.chain(more)).join(", and for ");
        if text.is_empty() { "its peers to make room by receiving".into() } else { text }
    }
}
