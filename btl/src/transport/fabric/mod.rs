//! The transport between nodes, over libfabric's reliable-datagram endpoints.
//!
//! A process's [`network`] gives each device a [`port`], with a [`rail`] at each address. A [`race`]
//! finds the [`path`]s that work, and a [`handshake`] opens a [`link`] between two devices, which then exchange frames of messages within their
//! [`credit`]. For [`transfers`] (puts, gets and atomics), the target [`exports`] remote keys on
//! request, or [`offers`] them with a request to send, and the provider moves the [`chunks`]. The
//! [`heartbeat`] checks each link's [`liveness`], and sees to the [`fencing`] of lost peers.

mod affinity;
mod answers;
mod at_exit;
mod burst;
mod chunks;
mod credit;
mod event_queue;
mod exports;
mod fencing;
mod findings;
mod handshake;
mod heartbeat;
mod link;
mod links;
mod liveness;
#[cfg(test)]
mod malformed;
mod network;
#[cfg(test)]
mod offer_tests;
mod offers;
mod path;
mod port;
mod race;
mod rail;
mod rails;
mod receiving;
mod registration;
mod remote_keys;
mod reorder;
mod sending;
mod side_channel;
mod slots;
mod transfers;
mod trial;
mod unacknowledged;
mod wire;

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;
use std::{iter, mem};

use bytelane_modex::Cookie;

pub use self::affinity::pick_nics;
pub(crate) use self::affinity::pick_nics_under;
pub(crate) use self::network::Network;
pub use self::network::{describe_network, usable_nics};
pub(crate) use self::side_channel::{News, SIDE_CHANNEL, SideChannel};
pub(crate) use self::wire::{Handshake, MAX_MESSAGE};

use self::burst::Burst;
use self::event_queue::{Event, EventQueue, Report};
use self::link::{LinkId, Phase};
use self::port::SharedPort;
use super::{
    Arrival, Capabilities, Host, Locality, Operation, OperationId, Outgoing, Remote, Started,
    Transport,
};
use crate::base::error::Doing;
use crate::sys::Doorbell;
use crate::{Address, DeviceName, Peer, Result};

pub(crate) const NAME: &str = "fabric";

/// Polling a socket is a system call. After this many that found nothing, the network is looked at
/// only once in [`QUIET_GLANCES`], which keeps shared memory fast in a job that spans nodes.
const QUIET_AFTER: u32 = 256;
const QUIET_GLANCES: u32 = 16;

/// One device's share of a port.
pub(crate) struct Fabric {
    port: SharedPort,
    device: u16,
    /// By peer.
    peers: Vec<Option<PeerState>>,
    /// Taken from the event queue, so that receiving needs no lock.
    events: VecDeque<Event>,
    /// The event queue's doorbell, and each rail's descriptor if it has one.
    wait_fds: Vec<Option<OwnedFd>>,
    polls: u64,
    quiet_polls: u32,
    glances: u32,
    has_activity: bool,
}

struct PeerState {
    link: LinkId,
    burst: Burst,
}

/// When a port next needs polling.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum NextPoll {
    /// At once.
    Now,
    /// In a while, since nothing will say when.
    Soon,
    /// When one of [`Fabric::wait_fds`] is readable.
    OnEvent,
}

impl Fabric {
    fn new(port: SharedPort, device: u16) -> Result<Self> {
        let (doorbell, mut locked) = (Doorbell::new()?, port.lock());
        // Copies, since devices that share a port are watched through one epoll set.
        let wait_fds = iter::once(Some(doorbell.as_fd()))
            .chain(locked.rails.iter().map(|rail| rail.wait_fd()))
            .map(|fd| fd.map(|fd| fd.try_clone_to_owned()).transpose().doing("watch the NIC"))
            .collect::<Result<_>>()?;
        locked.queues.0.insert(device, EventQueue::new(doorbell));
        drop(locked);
        let (peers, events) = Default::default();
        let (polls, quiet_polls, glances, has_activity) = (0, 0, 0, false);
        Ok(Self {
            port,
            device,
            peers,
            events,
            wait_fds,
            polls,
            quiet_polls,
            glances,
            has_activity,
        })
    }

    fn peer_state(&mut self, peer: Peer) -> &mut Option<PeerState> {
        self.peers.resize_with(self.peers.len().max(peer.index() + 1), || None);
        &mut self.peers[peer.index()]
    }

    /// For something that is about to be sent, and may well be answered.
    fn use_link(&mut self, peer: Peer) -> Option<LinkId> {
        self.quiet_polls = 0;
        Some(self.peer_state(peer).as_ref()?.link)
    }

    pub(crate) fn accept(&mut self, handshake: Handshake, host: &mut Host<'_>) {
        let name = DeviceName::from(handshake.head.from);
        let peer = host.admit(name);
        host.locate(peer, handshake.host.clone());
        let far = (name, Cookie::from_bytes(handshake.head.senders_cookie));
        let link = match self.use_link(peer) {
            Some(link) => Ok(link),
            None => self.port.lock().links.add((self.device, peer), far, None),
        };
        match link {
            Ok(link) => {
                self.peer_state(peer).get_or_insert(PeerState { link, burst: Burst::default() });
                self.port.lock().accept(link, &handshake);
            }
            Err(error) => host.lost(peer, error),
        }
    }

    pub(crate) fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// Whether a glance should become a poll.
    #[inline]
    pub(crate) fn is_due(&mut self) -> bool {
        self.glances = self.glances.wrapping_add(1);
        self.quiet_polls < QUIET_AFTER || self.glances.is_multiple_of(QUIET_GLANCES)
    }

    /// Has the next glance become a poll.
    pub(crate) fn make_due(&mut self) {
        self.glances = QUIET_GLANCES - 1;
    }

    /// Whether anything has happened for this device since the last call.
    pub(crate) fn take_activity(&mut self) -> bool {
        mem::take(&mut self.has_activity)
    }

    pub(crate) fn wait_fds(&self) -> impl Iterator<Item = Option<BorrowedFd<'_>>> {
        self.wait_fds.iter().map(|fd| fd.as_ref().map(AsFd::as_fd))
    }

    /// Call it before each wait on the [`wait_fds`](Self::wait_fds).
    pub(crate) fn prepare_wait(&mut self) -> NextPoll {
        let mut port = self.port.lock();
        if !port.rails.iter_mut().all(|rail| rail.may_sleep()) {
            port.poll_rails(true);
        } else if port.queues.of(self.device).arm() {
            return if port.is_stalled() { NextPoll::Soon } else { NextPoll::OnEvent };
        }
        self.quiet_polls = 0;
        NextPoll::Now
    }
}

// SAFETY: a message lies in a bounce buffer until it is released. A transfer is reported, and its link
// lost, only once the provider has ended all of its chunks; the engine closes the ports on leaving.
unsafe impl Transport for Fabric {
    fn max_message(&self) -> usize {
        MAX_MESSAGE
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            locality: Locality::Network,
            reaches_gpu: true,
            needs_polling: true,
            batches: true,
            // Each piece costs a system call or a doorbell.
            piece_len: MAX_MESSAGE,
            in_flight: credit::WINDOW as usize,
        }
    }

    fn connect(&mut self, peer: Peer, address: &Address) -> Result<(), String> {
        let published = address.transport(NAME).ok_or("the peer does not offer it")?;
        let mut port = self.port.lock();
        let route = port.process.choice.route_to(published).map_err(|error| error.to_string())?;
        let link =
            port.links.add((self.device, peer), (address.device(), address.cookie()), Some(route));
        drop(port);
        let link = link.map_err(|error| error.to_string())?;
        *self.peer_state(peer) = Some(PeerState { link, burst: Burst::default() });
        Ok(())
    }

    fn send(&mut self, peer: Peer, message: &Outgoing<'_>) -> bool {
        self.use_link(peer)
            .is_some_and(|link| self.port.lock().send(link, iter::once(*message)) == 1)
    }

    /// They share a frame.
    fn send_batch<'a>(&mut self, peer: Peer, nth: &dyn Fn(usize) -> Option<Outgoing<'a>>) -> usize {
        self.use_link(peer).map_or(0, |link| self.port.lock().send(link, (0..).map_while(nth)))
    }

    fn defers(&mut self, peer: Peer, len: usize) -> bool {
        let polls = self.polls;
        self.peer_state(peer).as_mut().is_some_and(|it| it.burst.holds(len, polls, Instant::now()))
    }

    /// From now on, the silence of `peer`'s host counts.
    fn remind(&mut self, peer: Peer) {
        if let Some(PeerState { link, .. }) = *self.peer_state(peer) {
            let link = &mut self.port.lock().links[link];
            link.paths.get_mut(link.main).into_iter().for_each(|it| it.liveness.is_held_up = true);
        }
    }

    fn receive(&mut self, host: &mut Host<'_>) -> Option<Arrival> {
        loop {
            match self.events.pop_front()? {
                Event::Message(arrival) => return Some(arrival),
                Event::PeerError(peer, why) => host.lost(peer, why),
            }
        }
    }

    fn release(&mut self, slot: u64) {
        self.port.lock().release(self.device, slot);
    }

    unsafe fn start(&mut self, peer: Peer, operation: &Operation, id: OperationId) -> Started {
        let Some(link) = self.use_link(peer) else { return Started::Busy };
        // SAFETY: the caller's promise.
        unsafe { self.port.lock().start(link, (*operation, id)) }
    }

    fn share_key(&mut self, peer: Peer, start: Remote, len: usize) {
        if let Some(link) = self.use_link(peer) {
            self.port.lock().share_key(link, start, len);
        }
    }

    fn withdraw_key(&mut self, peer: Peer, start: Remote, len: usize) {
        if let Some(PeerState { link, .. }) = *self.peer_state(peer) {
            self.port.lock().withdraw_key(link, start, len);
        }
    }

    fn progress(&mut self, host: &mut Host<'_>) {
        let mut port = self.port.lock();
        port.progress();
        let queue = port.queues.of(self.device);
        self.polls += 1;
        self.quiet_polls = self.quiet_polls.saturating_add(1);
        if mem::take(&mut queue.has_activity) {
            (self.has_activity, self.quiet_polls) = (true, 0);
            self.events.append(&mut queue.events);
            for report in queue.reports.drain(..) {
                match report {
                    Report::Finished(id, result) => host.finished(id, result),
                    Report::Emulate(id) => host.emulate(id),
                    Report::Fault(what) => host.fault(what),
                }
            }
        }
    }

    fn describe(&self, peer: Peer) -> Option<String> {
        let port = self.port.lock();
        let link = &port.links[self.peers.get(peer.index())?.as_ref()?.link];
        let offer = &port.process.choice.offers()[0];
        let used = link.paths.iter().filter(|path| path.is_used);
        let interfaces = Vec::from_iter(used.map(|path| &*port.rails[path.rail].interface));
        let mut text = match link.phase {
            Phase::Unused(_) => return None,
            _ if link.far.is_none() => return Some(format!("{}, no answer", offer.provider())),
            _ => format!("{} on {}", offer.provider(), interfaces.join(" + ")),
        };
        text += &link
            .fallback
            .as_ref()
            .map_or(", native RMA".into(), |why| format!(", some transfers copied ({why})"));
        text += if offer.limits().has_cpu_atomics {
            ", native atomics"
        } else {
            ", atomics by message"
        };
        if link.reached_gpu {
            text += ", GPU memory by RDMA";
        }
        if !link.failures.is_empty() {
            text += &format!(", after trying {}", link.failures);
        }
        if let devices @ 2.. = port.queues.0.range(..SIDE_CHANNEL).count() {
            text += &format!(", endpoint shared by {devices} devices");
        }
        Some(text)
    }
}
