//! A process's regular look at its links.
//!
//! Time is counted in heartbeats, so that time for which this process was stopped is not held against
//! its peers.

use std::collections::HashSet;
use std::mem;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use bytelane_fabric::Connections;
use bytelane_fabric::tcp::Survey;

use super::event_queue::Report;
use super::link::LinkId;
use super::liveness::Probes;
use super::port::{Port, SharedPort};
use super::wire::Control;
use crate::Error;

/// A death is noticed within three to eight of these.
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);

/// A shorter `peer_timeout` still lasts this many heartbeats.
const LEAST_HEARTBEATS: u32 = 8;

/// A frame that later ones have overtaken for this many will not come.
const HEARTBEATS_OF_GAP: u32 = 8;

/// Callers that have waited this many for a free descriptor will not get one.
const HEARTBEATS_OF_STARVING: u32 = 5;

pub(super) struct Heartbeat {
    /// Zero is for ever.
    pub(super) timeout: Duration,
    next: Instant,
    pub(super) sockets: Survey,
    /// The hosts with which a connection has closed since the last heartbeat.
    pub(super) closed: HashSet<IpAddr>,
}

impl Heartbeat {
    pub(super) fn new(timeout: Duration) -> Self {
        let (sockets, closed) = Default::default();
        Self { timeout, next: Instant::now(), sockets, closed }
    }

    pub(super) fn interval(&self) -> Duration {
        let share = Some(self.timeout / LEAST_HEARTBEATS).filter(|share| !share.is_zero());
        share.map_or(LONGEST_INTERVAL, |share| share.min(LONGEST_INTERVAL))
    }

    pub(super) fn has_expired(&self, heartbeats: u32) -> bool {
        !self.timeout.is_zero() && self.interval() * heartbeats > self.timeout
    }

    /// Looks at the `ports` if it is time to, and returns when it next will be.
    pub(super) fn keep<'a>(
        &mut self,
        connections: Connections,
        ports: impl Iterator<Item = &'a SharedPort>,
    ) -> Instant {
        if self.next <= Instant::now() {
            if connections == Connections::Tcp {
                let earlier = mem::replace(&mut self.sockets, Survey::take());
                self.closed.extend(self.sockets.closed_since(&earlier));
            }
            let visit = |port: &SharedPort| port.lock_briefly().map(|mut it| it.heartbeat(self));
            if ports.map(visit).filter(Option::is_none).count() == 0 {
                self.closed.clear();
            }
            self.next = Instant::now() + self.interval();
        }
        self.next
    }
}

/// Frames that wait behind a missing one.
#[derive(Default)]
pub(super) struct Gap {
    missing: u32,
    later: usize,
    heartbeats: u32,
}

impl Port {
    fn heartbeat(&mut self, beat: &Heartbeat) {
        self.poll_rails(true);
        self.rails.iter().for_each(|rail| rail.drain_events());
        self.check_descriptors(beat);
        let mut probes = Probes::of(&self.links);
        for id in 0..self.links.len() {
            if self.links[id].is_live() {
                self.check_liveness(id, beat, &mut probes);
                self.check_gap(id);
            } else {
                self.fence(id, beat);
            }
        }
        self.progress_links();
    }

    /// Where the two ends of a path listen, if the provider has connections.
    pub(super) fn sockets(&self, id: LinkId, index: usize) -> Option<(SocketAddr, SocketAddr)> {
        let path = &self.links[id].paths[index];
        self.rails[path.rail].socket().zip(self.rails[path.rail].socket_of(path.address))
    }

    /// To its callers, a process that cannot accept them looks stopped, so it has to say so itself.
    fn check_descriptors(&mut self, beat: &Heartbeat) {
        let mut addresses = self.rails.iter().filter_map(|rail| rail.socket());
        let is_starved = addresses.any(|near| beat.sockets.is_starved(near));
        self.starved = if is_starved { self.starved.saturating_add(1) } else { 0 };
        if self.starved == HEARTBEATS_OF_STARVING {
            let what = "cannot accept a peer's connection: too many open files; raise `ulimit -n`";
            let fault = || Report::Fault(Error::System(what.into()));
            self.queues.values_mut().for_each(|queue| queue.report(fault()));
        }
    }

    /// A connection that is reset and made again loses the frames that it held. Only heartbeats in
    /// which later frames come count, since a stopped peer's last frame may be half sent.
    fn check_gap(&mut self, id: LinkId) {
        let link = &mut self.links[id];
        let (missing, later) = (link.next_in, link.early.len());
        if later == 0 || link.gap.missing != missing || !link.is_open() {
            link.gap = Gap { missing, ..Gap::default() };
        } else if mem::replace(&mut link.gap.later, later) != later {
            link.gap.heartbeats += 1;
            if link.gap.heartbeats < HEARTBEATS_OF_GAP {
                self.tell(id, Control::Ping);
            } else {
                self.fail(id, &"its connection broke with messages in it; check the network");
            }
        }
    }
}
