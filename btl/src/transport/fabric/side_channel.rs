//! Requests and replies between the ranks' monitors. They share the first port's endpoints and
//! connections, on links of their own that the program never sees or waits for.

use std::collections::{HashMap, VecDeque};
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use bytelane_fabric::Connections;
use bytelane_fabric::tcp::{Answer, Probe};

use super::wire::{Handshake, MAX_MESSAGE};
use super::{Fabric, NAME};
use crate::transport::{Directory, Host, Label, Notice, Outgoing, Route, Transport, TransportId};
use crate::{Address, DeviceName, Peer};

/// In place of a device's index.
pub(crate) const SIDE_CHANNEL: u16 = u16::MAX;

/// A peer that takes nothing for this long is asked whether it exists.
const PROBE_AFTER: Duration = Duration::from_millis(100);

/// A stopped peer gets no more than so many texts when it resumes.
const MOST_QUEUED: usize = 8;

// Tags.
const MORE: u16 = 0;
const LAST: u16 = 1;

pub(crate) enum News {
    Text(Peer, Vec<u8>),
    /// With whether its process has ended.
    Lost(Peer, bool),
}

#[derive(Default)]
struct Correspondent {
    outgoing: VecDeque<Vec<u8>>,
    /// How much of the first has gone.
    sent: usize,
    incoming: Vec<u8>,
    held_up: Option<(Instant, Probe)>,
}

/// A peer whose link has ended is forgotten, and gets a new number if it is met again.
#[derive(Default)]
struct Correspondents {
    by_name: HashMap<DeviceName, Peer>,
    all: Vec<Correspondent>,
}

impl Directory for Correspondents {
    fn admit(&mut self, device: DeviceName, _: &Route) -> Peer {
        *self.by_name.entry(device).or_insert_with(|| {
            self.all.push(Correspondent::default());
            Peer(self.all.len() as u32 - 1)
        })
    }

    fn locate(&mut self, _: Peer, _: String) {}
}

pub(crate) struct SideChannel {
    fabric: Fabric,
    route: Route,
    peers: Correspondents,
    notices: VecDeque<Notice>,
}

impl SideChannel {
    pub(super) fn new(fabric: Fabric) -> Self {
        let (peers, notices) = Default::default();
        Self { route: Route::new(TransportId::Fabric, NAME, &fabric), fabric, peers, notices }
    }

    /// Readable when there is news, once it is [armed](Self::arm). The port's own descriptors are
    /// left to its first device, or else each of the program's messages would wake this too.
    pub(crate) fn doorbell(&self) -> BorrowedFd<'_> {
        self.fabric.wait_fds().next().flatten().expect("the doorbell comes first")
    }

    /// False if there is news already.
    pub(crate) fn arm(&mut self) -> bool {
        self.fabric.port.lock().queues.of(SIDE_CHANNEL).arm()
    }

    pub(crate) fn accept(&mut self, handshake: Handshake) {
        let Self { fabric, route, peers, notices } = self;
        fabric.accept(handshake, &mut Host { route, peers, notices });
    }

    /// None if no route leads there.
    pub(crate) fn connect(&mut self, address: &Address) -> Option<Peer> {
        let peer = self.peers.admit(address.device(), &self.route);
        let is_linked =
            self.fabric.peer_state(peer).is_some() || self.fabric.connect(peer, address).is_ok();
        is_linked.then_some(peer)
    }

    pub(crate) fn send(&mut self, peer: Peer, text: Vec<u8>) {
        let is_known = self.peers.by_name.values().any(|&known| known == peer);
        let outgoing = &mut self.peers.all[peer.index()].outgoing;
        outgoing.extend((is_known && outgoing.len() < MOST_QUEUED).then_some(text));
    }

    pub(crate) fn is_sending(&self) -> bool {
        self.peers.all.iter().any(|it| !it.outgoing.is_empty())
    }

    pub(crate) fn poll(&mut self) -> Vec<News> {
        let mut news = Vec::new();
        for peer in (0..self.peers.all.len() as u32).map(Peer) {
            if !self.send_queued(peer) && self.has_ended(peer) {
                self.peers.all[peer.index()] = Correspondent::default();
                news.push(News::Lost(peer, true));
            }
        }
        let Self { fabric, route, peers, notices } = self;
        fabric.progress(&mut Host { route, peers, notices });
        while let Some(arrival) = fabric.receive(&mut Host { route, peers, notices }) {
            let incoming = &mut peers.all[arrival.peer.index()].incoming;
            // SAFETY: it has not been released.
            incoming.extend(unsafe { &*arrival.bytes });
            fabric.release(arrival.slot);
            news.extend(
                (arrival.label.tag == LAST)
                    .then(|| News::Text(arrival.peer, std::mem::take(incoming))),
            );
        }
        for notice in notices.drain(..) {
            if let Notice::Lost(peer, why) = notice {
                peers.by_name.retain(|_, known| *known != peer);
                peers.all[peer.index()] = Correspondent::default();
                news.push(News::Lost(
                    peer,
                    why.is_peer_exit() || matches!(why, crate::Error::PeerLeft { .. }),
                ));
            }
        }
        news
    }

    /// True if none is left.
    fn send_queued(&mut self, peer: Peer) -> bool {
        let Correspondent { outgoing, sent, held_up, .. } = &mut self.peers.all[peer.index()];
        while let Some(text) = outgoing.front() {
            let end = text.len().min(*sent + MAX_MESSAGE / 2);
            let label = Label { channel: 0, tag: if end == text.len() { LAST } else { MORE } };
            if !self.fabric.send(peer, &Outgoing::new(label, &text[*sent..end], &[])) {
                return false;
            }
            *sent = end;
            if label.tag == LAST {
                *sent = 0;
                outgoing.pop_front();
            }
        }
        *held_up = None;
        true
    }

    /// The heartbeat would take seconds to find out.
    fn has_ended(&mut self, peer: Peer) -> bool {
        let (since, probe) = self.peers.all[peer.index()]
            .held_up
            .get_or_insert_with(|| (Instant::now(), Probe::default()));
        let Some(id) = self.fabric.use_link(peer).filter(|_| since.elapsed() >= PROBE_AFTER) else {
            return false;
        };
        let port = self.fabric.port.lock();
        let (link, is_tcp) = (&port.links[id], port.rails.connections == Connections::Tcp);
        let sockets = link.paths.get(link.main).and_then(|path| port.rails.sockets(path));
        sockets
            .is_some_and(|(near, far)| is_tcp && matches!(probe.poll(near, far), Answer::Refused))
    }
}
