//! What is under way on a thread's communicators, for the monitor.
//!
//! Waiting for anything moves everything along. So a wait is taken to need any one of those things,
//! which may miss a deadlock but never invents one.

use std::collections::HashMap;

use bytelane_status::{Communicator, Deed, Need, Peer};

use super::inbox::{Filter, Inbox};
use crate::raw::{self, Awaited};

#[derive(Default)]
pub(super) struct Needs {
    /// By context.
    communicators: HashMap<u32, Communicator>,
    /// The context of each collective that has its turn, and the rank of the job that it last waited for.
    collectives: Vec<(u32, Option<(Deed, u32)>)>,
    pub(super) probe: Option<Filter>,
}

impl Needs {
    pub(super) fn add(&mut self, context: u32, members: &[u32]) {
        let members = Some(members.iter().copied().collect());
        self.communicators.insert(context, Communicator { context, name: None, members });
        self.collectives.reserve(1);
    }

    pub(super) fn remove(&mut self, context: u32) {
        self.communicators.remove(&context);
    }

    pub(super) fn note_collective(&mut self, context: u32, awaited: Option<(Deed, u32)>) {
        self.end_collective(context);
        self.collectives.push((context, awaited));
    }

    pub(super) fn end_collective(&mut self, context: u32) {
        self.collectives.retain(|collective| collective.0 != context);
    }

    pub(super) fn list(&self, inbox: &Inbox, device: &mut raw::Device, needs: &mut Vec<Need>) {
        let on = |context, need| Need {
            communicator: self.communicators.get(&context).cloned(),
            ..need
        };
        needs.extend(self.collectives.iter().map(|(context, awaited)| match awaited {
            Some((deed, rank)) => {
                on(*context, Need::new(deed.clone(), Peer::Rank(*rank, device.index())))
            }
            None => Need::new(Deed::Other("a collective".into()), Peer::Unknown),
        }));
        for Filter { pattern, sender } in self.probe.into_iter().chain(inbox.filters()) {
            let peer = sender.map_or(Peer::Any, |sender| device.status_peer(sender));
            // Another from the same peer adds nothing.
            let is_listed =
                |it: &Need| it.deed == Deed::Receive && it.peer == peer && peer != Peer::Any;
            if !needs.iter().any(is_listed) {
                needs.push(on(
                    pattern.context,
                    Need { tag: pattern.tag, ..Need::new(Deed::Receive, peer) },
                ));
            }
        }
        needs.extend(inbox.is_fetching().then(|| Need::new(Deed::Transfer, Peer::Unknown)));
        // A collective's own sends have negative tags.
        device.describe(Awaited::Operations, needs, |context, need| {
            (need.tag >= Some(0)).then(|| on(context, need))
        });
    }
}
