//! From ranks and device indexes to the engine's peers, and back.

use std::collections::HashMap;

use super::State;
use crate::{Address, DeviceName, Error, Peer, Result};

/// A device of some rank. A rank alone stands for its device 0.
///
/// ```
/// use bytelane::Endpoint;
///
/// assert_eq!(Endpoint::from(3), Endpoint { rank: 3, device: 0 });
/// assert_eq!(Endpoint::from((3, 1)), Endpoint { rank: 3, device: 1 });
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Endpoint {
    /// The rank.
    pub rank: u32,
    /// The index of the device there.
    pub device: u16,
}

impl Endpoint {
    pub(super) fn of(name: DeviceName) -> Self {
        Self { rank: name.process.rank, device: name.index }
    }
}

impl From<u32> for Endpoint {
    #[inline]
    fn from(rank: u32) -> Self {
        Self { rank, device: 0 }
    }
}

impl From<(u32, u16)> for Endpoint {
    #[inline]
    fn from((rank, device): (u32, u16)) -> Self {
        Self { rank, device }
    }
}

/// Every table grows as it is used.
#[derive(Default)]
pub(super) struct Directory {
    /// By device index, then by rank.
    peers: Vec<Vec<Option<Peer>>>,
    /// By rank: the device that puts, gets and atomics go through.
    partners: Vec<Option<Peer>>,
    /// By peer.
    endpoints: Vec<Endpoint>,
    pub(super) fates: HashMap<Peer, Error>,
}

fn entry<T: Default>(table: &mut Vec<T>, index: usize) -> &mut T {
    table.resize_with(table.len().max(index + 1), T::default);
    &mut table[index]
}

impl State {
    #[inline(always)]
    pub(super) fn known_peer(&self, Endpoint { rank, device }: Endpoint) -> Option<Peer> {
        *self.directory.peers.get(usize::from(device))?.get(rank as usize)?
    }

    pub(super) fn peer(&mut self, to: Endpoint) -> Result<Peer> {
        if let Some(peer) = self.known_peer(to) {
            return Ok(peer);
        }
        let peer = self.raw.connect(&Address::new(&*self.roster.record(to.rank)?, to.device)?)?;
        *entry(entry(&mut self.directory.peers, to.device.into()), to.rank as usize) = Some(peer);
        Ok(peer)
    }

    /// The device with this one's index, as far as `rank` has that many.
    #[inline]
    pub(super) fn partner(&mut self, rank: u32) -> Result<Peer> {
        if let Some(&Some(peer)) = self.directory.partners.get(rank as usize) {
            return Ok(peer);
        }
        let device = self.raw.name().index % self.roster.record(rank)?.devices.max(1);
        let peer = self.peer(Endpoint { rank, device })?;
        *entry(&mut self.directory.partners, rank as usize) = Some(peer);
        Ok(peer)
    }

    #[inline(always)]
    pub(super) fn endpoint_of(&mut self, peer: Peer) -> Endpoint {
        if peer.index() >= self.directory.endpoints.len() {
            self.learn_endpoints();
        }
        self.directory.endpoints[peer.index()]
    }

    #[cold]
    fn learn_endpoints(&mut self) {
        for peer in self.raw.peers().skip(self.directory.endpoints.len()) {
            self.directory.endpoints.push(Endpoint::of(self.raw.peer_name(peer)));
        }
    }
}
