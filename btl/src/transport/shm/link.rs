//! This device's links to its local peers, from first use to the peer's exit.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use super::node::{Contact, Fate, Mail, Neighbour, Node};
use super::outbound::Outbound;
use super::private_rings::Demand;
use super::writers::Identity;
use crate::base::error::ENDED;
use crate::transport::Remote;
use crate::{DeviceName, Error, Peer};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Unused,
    /// It is open, or will be when the peer has answered.
    Used,
    /// It has failed or its peer has gone, and that peer's last messages are being read.
    Ending,
    Reported,
}

pub(super) struct Link {
    /// Present from when the peer's segment is mapped until the link ends.
    pub(super) outbound: Option<Outbound>,
    name: DeviceName,
    neighbour: Arc<Neighbour>,
    phase: Phase,
    /// The number on the peer's messages to us, while it has one.
    pub(super) source: Option<u16>,
    pub(super) demand: Demand,
    /// Our ring that the peer was granted.
    pub(super) private_ring: Option<usize>,
    /// Why the link has ended, if not because the peer has gone.
    error: Option<Error>,
    /// How it stood when it ended.
    last_description: Option<String>,
}

impl Link {
    pub(super) fn is_open(&self) -> bool {
        self.phase == Phase::Used
    }

    pub(super) fn is_gone(&self) -> bool {
        self.neighbour.fate().is_some()
    }

    fn report(&mut self, has_left: bool) -> Option<Error> {
        if std::mem::replace(&mut self.phase, Phase::Reported) == Phase::Reported {
            return None;
        }
        self.last_description = self.describe();
        self.error.take().or(Some(match has_left || self.neighbour.fate() == Some(Fate::Left) {
            true => Error::PeerLeft { peer: self.name },
            false if self.last_description.is_some() => self.lost(&format!("{ENDED} abruptly")),
            false => self.lost(ENDED),
        }))
    }

    fn lost(&self, reason: &str) -> Error {
        Error::PeerLost { peer: self.name, reason: reason.into() }
    }

    pub(super) fn describe(&self) -> Option<String> {
        let one_way = || self.source.map(|_| "only its messages came".into());
        let description = self.outbound.as_ref().map(Outbound::describe);
        description.or_else(|| self.last_description.clone()).or_else(one_way)
    }
}

pub(super) struct Links {
    by_peer: Vec<Option<Box<Link>>>,
    /// With whether its messages are heeded, which they are until its link is reported.
    by_source: Vec<Option<(Peer, bool)>>,
    /// Links that have ended, and have yet to be reported or to give up their source numbers.
    pub(super) ended: Vec<Peer>,
    pub(super) node: Arc<Node>,
    own: DeviceName,
}

impl Links {
    pub(super) fn new(own: DeviceName, node: Arc<Node>) -> Self {
        Self { by_peer: Vec::new(), by_source: Vec::new(), ended: Vec::new(), node, own }
    }

    #[inline(always)]
    pub(super) fn get(&self, peer: Peer) -> Option<&Link> {
        self.by_peer.get(peer.index())?.as_deref()
    }

    #[inline(always)]
    fn get_mut(&mut self, peer: Peer) -> Option<&mut Link> {
        self.by_peer.get_mut(peer.index())?.as_deref_mut()
    }

    #[inline(always)]
    pub(super) fn outbound(&mut self, peer: Peer) -> Option<&mut Outbound> {
        self.get_mut(peer)?.outbound.as_mut()
    }

    #[inline(always)]
    pub(super) fn peer_of(&self, source: u16) -> Option<Peer> {
        Some((*self.by_source.get(usize::from(source))?)?.0)
    }

    #[inline(always)]
    pub(super) fn heeded(&self, source: u16) -> Option<Peer> {
        let (peer, is_heeded) = (*self.by_source.get(usize::from(source))?)?;
        is_heeded.then_some(peer)
    }

    /// Why a link has ended, the first time that this is called. Its peer may have said that it `has_left`.
    pub(super) fn report(&mut self, peer: Peer, has_left: bool) -> Option<Error> {
        self[peer].source.inspect(|&it| self.by_source[usize::from(it)] = Some((peer, false)));
        self[peer].report(has_left)
    }

    /// The error, if `peer` can be seen to have no such range.
    pub(super) fn lacking(&mut self, peer: Peer, range: (Remote, usize)) -> Option<Error> {
        let link = self.get_mut(peer)?;
        link.outbound
            .as_mut()?
            .reach
            .lacks(range)
            .then_some(Error::NoSuchRegion { peer: link.name })
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Link> {
        self.by_peer.iter_mut().flatten().map(Box::as_mut)
    }

    /// Notes where `peer` is, unless that is known. Its segment is mapped now if that takes no help, so
    /// that the first message need not wait.
    pub(super) fn add(&mut self, peer: Peer, name: DeviceName, contact: Contact) {
        self.by_peer.resize_with(self.by_peer.len().max(peer.index() + 1), || None);
        self.by_peer[peer.index()].get_or_insert_with(|| {
            let neighbour = self.node.neighbour(contact);
            // An error comes again when the link is used.
            _ = neighbour.map(name.index);
            Box::new(Link {
                outbound: None,
                name,
                neighbour,
                phase: Phase::Unused,
                source: None,
                demand: Demand::default(),
                private_ring: None,
                error: None,
                last_description: None,
            })
        });
    }

    /// Takes on a peer that has entered itself as `source`. False if another process has its name.
    pub(super) fn admit(&mut self, peer: Peer, source: u16, identity: Identity) -> bool {
        self.add(peer, identity.name.into(), identity.contact);
        let link = &mut self[peer];
        if link.source.is_some() || link.neighbour.contact.name != identity.contact.name {
            return false;
        }
        link.source = Some(source);
        let index = usize::from(source);
        self.by_source.resize(self.by_source.len().max(index + 1), None);
        self.by_source[index] = Some((peer, self[peer].phase != Phase::Reported));
        match self[peer].phase {
            Phase::Reported => self.ended.push(peer),
            _ => self.open(peer),
        }
        true
    }

    /// Frees the source number of a peer that has gone.
    pub(super) fn retire(&mut self, peer: Peer) -> Option<u16> {
        self[peer].source.take().inspect(|&source| self.by_source[usize::from(source)] = None)
    }

    /// The way to `peer`, unless it has ended or has to wait for an answer.
    pub(super) fn opened(&mut self, peer: Peer) -> Option<&mut Outbound> {
        if self.outbound(peer).is_none() {
            self.open(peer);
        }
        self.outbound(peer)
    }

    #[cold]
    fn open(&mut self, peer: Peer) {
        let Some(Some(link)) = self.by_peer.get_mut(peer.index()) else { return };
        if link.outbound.is_some() || !matches!(link.phase, Phase::Unused | Phase::Used) {
            return;
        }
        link.phase = Phase::Used;
        let (node, address) = (&self.node, (link.neighbour.contact.name, link.name.index));
        let outbound =
            node.open(&link.neighbour, link.name, link.source.is_some()).and_then(|opened| {
                opened
                    .map(|opened| Outbound::new(node.clone(), self.own, address, opened))
                    .transpose()
            });
        match outbound {
            Ok(None) if link.is_gone() => self.end(peer, None),
            Ok(outbound) => link.outbound = outbound,
            Err(error) => self.end(peer, Some(error)),
        }
    }

    fn end(&mut self, peer: Peer, error: Option<Error>) {
        let link = &mut self[peer];
        link.last_description = link.outbound.take().as_ref().map(Outbound::describe);
        (link.phase, link.error) = (Phase::Ending, error);
        self.ended.push(peer);
    }

    /// Acts on what has become of the peers and their segments.
    pub(super) fn review(&mut self) {
        for peer in (0..self.by_peer.len() as u32).map(Peer) {
            let Some(link) = self.get_mut(peer) else { continue };
            let is_gone = link.is_gone();
            match (link.phase, &mut link.outbound) {
                (Phase::Used, _) if is_gone => self.end(peer, None),
                (Phase::Used, None) => self.open(peer),
                (Phase::Used, Some(outbound)) if outbound.is_refused() => {
                    let error = link.lost("it could not connect in return; its own error says why");
                    self.end(peer, Some(error));
                }
                (Phase::Used, Some(outbound)) => outbound.review(),
                (Phase::Reported, _) if is_gone && link.source.is_some() => self.ended.push(peer),
                _ => {}
            }
        }
    }

    /// Looks for `peer`'s process now.
    pub(super) fn is_gone(&self, peer: Peer) -> bool {
        self.node.is_gone(&self[peer].neighbour)
    }

    /// Has `peer`'s device review its links.
    pub(super) fn prompt(&self, peer: Peer) {
        let link = &self[peer];
        self.node.post(link.neighbour.contact.name, Mail::Review(link.name.index));
    }

    /// Has `peer`'s service thread look at its rings, since its owner seems not to.
    pub(super) fn remind(&self, peer: Peer) {
        if let Some(link) = self.get(peer) {
            self.node.post(link.neighbour.contact.name, Mail::Reminder(link.name.index));
        }
    }

    /// Wakes the peers that write the ring, if they sleep.
    pub(super) fn wake_writers(&self, ring: usize) {
        let links = self.by_peer.iter().flatten().filter(|link| {
            link.private_ring == Some(ring) || link.source.map(super::inbox_of) == Some(ring)
        });
        for link in links {
            match &link.outbound {
                Some(outbound) => outbound.wake(),
                None => _ = self.node.wake(link.neighbour.contact.name, link.name.index),
            }
        }
    }
}

impl Index<Peer> for Links {
    type Output = Link;

    fn index(&self, peer: Peer) -> &Link {
        self.get(peer).expect("the peer has a link")
    }
}

impl IndexMut<Peer> for Links {
    fn index_mut(&mut self, peer: Peer) -> &mut Link {
        self.get_mut(peer).expect("the peer has a link")
    }
}
