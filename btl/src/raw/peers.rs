//! What a device knows of each of its peers.

use std::collections::{HashMap, VecDeque};
use std::ops::{Index, IndexMut};

use super::descriptors::DescriptorIndex;
use super::emulation::{Patience, Reply};
use super::routes::Route;
use super::stalls::Stall;
use crate::{DeviceName, Error, Peer};

pub(crate) struct Entry {
    pub(super) name: DeviceName,
    pub(super) host: Option<String>,
    pub(super) route: Route,
    /// Sends that the transport has refused so far, in order.
    pub(super) sends: VecDeque<DescriptorIndex>,
    /// Puts, gets and atomics that the transport has not wholly taken. They queue apart from sends,
    /// which wait on the peer's program.
    pub(super) requests: VecDeque<DescriptorIndex>,
    /// Answers owed for the peer's emulated operations.
    pub(super) replies: VecDeque<Reply>,
    /// Operations posted to it that have not completed.
    pub(super) incomplete: usize,
    /// Those of them that the peer's CPU must serve.
    pub(super) emulated: usize,
    pub(super) patience: Patience,
    pub(super) stall: Stall,
    /// It is in the list of peers with unfinished business.
    pub(super) listed: bool,
    pub(super) fate: Option<Error>,
}

#[derive(Default)]
pub(crate) struct Peers {
    entries: Vec<Entry>,
    pub(super) admitting: Route,
    by_name: HashMap<DeviceName, Peer>,
}

impl Peers {
    pub(super) fn find(&self, name: DeviceName) -> Option<Peer> {
        self.by_name.get(&name).copied()
    }

    /// What the next new peer will be.
    pub(super) fn next(&self) -> Peer {
        Peer(self.entries.len() as u32)
    }

    pub(super) fn add(&mut self, name: DeviceName, route: Route) -> Peer {
        let peer = self.next();
        self.by_name.insert(name, peer);
        self.entries.push(Entry {
            name,
            host: None,
            route,
            sends: VecDeque::new(),
            requests: VecDeque::new(),
            replies: VecDeque::new(),
            incomplete: 0,
            emulated: 0,
            patience: Patience::default(),
            stall: Stall::default(),
            listed: false,
            fate: None,
        });
        peer
    }

    pub(super) fn all(&self) -> impl Iterator<Item = Peer> + use<> {
        (0..self.next().0).map(Peer)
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

impl crate::transport::Directory for Peers {
    fn admit(&mut self, device: DeviceName) -> Peer {
        self.find(device).unwrap_or_else(|| self.add(device, self.admitting))
    }

    fn locate(&mut self, peer: Peer, host: String) {
        self[peer].host.get_or_insert(host);
    }
}
