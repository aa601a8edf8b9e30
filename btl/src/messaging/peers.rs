//! The peer table: all that a device knows of each of the others.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::ops::{Index, IndexMut};

use super::credit::{Allowance, Grants};
use super::reminder::Reminder;
use super::rma::Reply;
use super::{RequestId, Traffic};
use crate::transport::{Directory, Route};
use crate::{DeviceName, Error, Peer, Result};

pub(crate) struct Entry {
    pub(crate) name: DeviceName,
    pub(crate) host: Option<String>,
    pub(crate) route: Route,
    pub(crate) allowance: Allowance,
    pub(crate) grants: Grants,
    pub(crate) traffic: Traffic,
    /// The bytes of those of its transfers that were gets.
    pub(crate) fetched: u64,
    /// Why it has gone.
    error: Option<Error>,

    /// Sends that wait for room in the transport, in order.
    pub(super) backlog: VecDeque<RequestId>,
    /// Plain sends that join the backlog once the allowance covers their positions.
    pub(super) uncredited: VecDeque<(u64, RequestId)>,
    /// Puts, gets and atomics that the transport has not wholly taken.
    pub(super) transfers: VecDeque<RequestId>,
    /// Answers owed for the peer's emulated operations.
    pub(super) replies: VecDeque<Reply>,
    is_listed: bool,
    /// Its connection has been opened on purpose, so that its death is noticed.
    pub(super) is_watched: bool,

    /// Operations posted to it that have not ended.
    pub(crate) incomplete: usize,
    /// Those of them that its CPU must serve: emulated transfers, and matched sends.
    pub(super) emulated: usize,
    pub(super) unmatched: usize,
    pub(super) reminder: Reminder,
    /// The service thread's looks for stalls since one of its operations last ended.
    pub(crate) idle_looks: u32,
}

impl Entry {
    /// Fails if it has gone.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        self.error.as_ref().map_or(Ok(()), |error| Err(error.clone()))
    }

    pub(super) fn fail(&mut self, why: Error) {
        (self.backlog, self.uncredited, self.transfers, self.replies) = Default::default();
        (self.error, self.grants.is_owed) = (Some(why), false);
    }

    /// Whether the transport has yet to make room for a send.
    pub(crate) fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Whether something here goes on only when a message of its engine's has been read.
    pub(super) fn awaits_answer(&self) -> bool {
        self.emulated + self.unmatched + self.uncredited.len() > 0
    }

    /// Its name, and its host if that is known.
    pub(crate) fn whereabouts(&self) -> String {
        let name = self.name;
        self.host.as_ref().map_or(name.to_string(), |host| format!("{name} on {host}"))
    }
}

#[derive(Default)]
pub(crate) struct Peers {
    entries: Vec<Entry>,
    by_name: HashMap<DeviceName, Peer>,
    /// By device index and then by rank, for the peers of an owner who counts in ranks.
    by_rank: Vec<Vec<Option<Peer>>>,
    /// Those that polling must see to.
    pub(super) listed: Vec<Peer>,
    /// Those whose credit is being withheld.
    pub(super) withheld: Vec<Peer>,
}

impl Peers {
    pub(crate) fn find(&self, name: DeviceName) -> Option<Peer> {
        self.by_name.get(&name).copied()
    }

    #[inline(always)]
    pub(crate) fn of_rank(&self, rank: u32, device: u16) -> Option<Peer> {
        *self.by_rank.get(usize::from(device))?.get(rank as usize)?
    }

    /// Lets [`of_rank`](Self::of_rank) find `peer`.
    pub(crate) fn index_by_rank(&mut self, peer: Peer) {
        fn grown<T: Default>(table: &mut Vec<T>, index: usize) -> &mut T {
            table.resize_with(table.len().max(index + 1), T::default);
            &mut table[index]
        }
        let DeviceName { process, index } = self[peer].name;
        *grown(grown(&mut self.by_rank, index.into()), process.rank as usize) = Some(peer);
    }

    /// What the next new peer will be.
    pub(super) fn next(&self) -> Peer {
        Peer(self.entries.len() as u32)
    }

    pub(super) fn add(&mut self, name: DeviceName, route: &Route) -> Peer {
        let peer = self.next();
        self.by_name.insert(name, peer);
        self.entries.push(Entry {
            name,
            host: None,
            route: *route,
            allowance: Allowance::new(route),
            grants: Grants::default(),
            traffic: Traffic::default(),
            fetched: 0,
            error: None,
            backlog: VecDeque::new(),
            uncredited: VecDeque::new(),
            transfers: VecDeque::new(),
            replies: VecDeque::new(),
            is_listed: false,
            is_watched: false,
            incomplete: 0,
            emulated: 0,
            unmatched: 0,
            reminder: Reminder::default(),
            idle_looks: 0,
        });
        peer
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Peer, &Entry)> {
        (0..).map(Peer).zip(&self.entries)
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (Peer, &mut Entry)> {
        (0..).map(Peer).zip(&mut self.entries)
    }

    /// Has polling see to `peer` until it has no unfinished business.
    pub(super) fn list(&mut self, peer: Peer) {
        if !mem::replace(&mut self[peer].is_listed, true) {
            self.listed.push(peer);
        }
    }

    pub(super) fn unlist(&mut self, position: usize) {
        let peer = self.listed.swap_remove(position);
        self[peer].is_listed = false;
        self[peer].reminder.reset();
    }

    #[inline(always)]
    pub(crate) fn have_unfinished_business(&self) -> bool {
        !self.listed.is_empty()
    }

    pub(crate) fn await_answers(&self) -> bool {
        self.listed.iter().any(|&peer| self[peer].awaits_answer())
    }
}

impl Directory for Peers {
    fn admit(&mut self, device: DeviceName, route: &Route) -> Peer {
        self.find(device).unwrap_or_else(|| self.add(device, route))
    }

    fn locate(&mut self, peer: Peer, host: String) {
        self[peer].host.get_or_insert(host);
    }
}

impl Index<Peer> for Peers {
    type Output = Entry;

    #[inline(always)]
    fn index(&self, peer: Peer) -> &Entry {
        &self.entries[peer.index()]
    }
}

impl IndexMut<Peer> for Peers {
    #[inline(always)]
    fn index_mut(&mut self, peer: Peer) -> &mut Entry {
        &mut self.entries[peer.index()]
    }
}
