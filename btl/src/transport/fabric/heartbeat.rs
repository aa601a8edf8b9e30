//! A process's regular look at its links.
//!
//! Time is counted in heartbeats, so that time for which this process was stopped is not held against
//! its peers.

use std::collections::HashSet;
use std::mem;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use bytelane_fabric::Connections;
use bytelane_fabric::tcp::Survey;

use super::event_queue::Report;
use super::fencing;
use super::link::Link;
use super::liveness::Checker;
use super::path::Path;
use super::port::{Port, SharedPort};
use super::rails::Rails;
use super::wire::Control;
use crate::Error;

/// A death is noticed within three to eight of these.
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);

/// A shorter `peer_timeout` still lasts this many heartbeats.
const LEAST_HEARTBEATS: u32 = 8;

/// A frame that later ones have overtaken for this many will not come.
const HEARTBEATS_OF_GAP: u32 = 8;

/// Connections that have waited this many for a free file descriptor will not get one.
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
    pub(super) fn tick<'a>(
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

    /// Resets the TCP connections of those `paths` on which nothing has arrived for `silence`.
    pub(super) fn reset_connections<'a>(
        &self,
        paths: impl Iterator<Item = &'a Path>,
        rails: &Rails,
        silence: Duration,
    ) {
        let paths = paths.filter(|path| path.is_used || path.is_abandoned || path.chunks > 0);
        for (near, far) in paths.filter_map(|path| rails.sockets(path)) {
            self.sockets.reset(near, far, silence);
        }
    }
}

impl Port {
    fn heartbeat(&mut self, beat: &Heartbeat) {
        self.poll_rails(true);
        self.rails.iter().for_each(|rail| rail.drain_events());
        self.check_descriptors(beat);
        let mut checker = Checker::new(&self.links, beat);
        for id in 0..self.links.len() {
            if self.links[id].is_live() {
                let link = self.links.schedule(id);
                checker.check(link, &mut self.rails);
                check_gap(link);
                link.retry_paths(&self.process, &self.rails);
                let abandoned = link.paths.iter().filter(|path| path.is_abandoned);
                beat.reset_connections(abandoned, &self.rails, beat.interval());
                link.owes_frame |= link.owes_ack;
                link.unacknowledged.iter_mut().for_each(|frames| frames.shrink());
            } else {
                let stuck = fencing::on_heartbeat(&mut self.links[id], &mut self.rails, beat);
                stuck.into_iter().for_each(|rail| self.reopen_rail(rail));
            }
        }
        self.progress_links();
    }

    /// To its peers, a process that cannot accept them looks stopped, so it has to say so itself.
    fn check_descriptors(&mut self, beat: &Heartbeat) {
        let mut addresses = self.rails.iter().filter_map(|rail| rail.socket());
        let is_starved = addresses.any(|near| beat.sockets.is_starved(near));
        self.starved = if is_starved { self.starved.saturating_add(1) } else { 0 };
        if self.starved == HEARTBEATS_OF_STARVING {
            let what = "cannot accept a peer's connection: too many open files; raise `ulimit -n`";
            let fault = || Report::Fault(Error::System(what.into()));
            self.queues.0.values_mut().for_each(|queue| queue.report(fault()));
        }
    }
}

/// A connection that is reset and made again loses the frames that it held.
fn check_gap(link: &mut Link) {
    match link.is_open().then(|| link.reorder.count_gap()).flatten() {
        // The peer then sends its frames again.
        Some(1..HEARTBEATS_OF_GAP) if link.can_move() => link.send_control(Control::PathDown),
        Some(..HEARTBEATS_OF_GAP) => link.send_control(Control::Ping),
        Some(_) => link.fail(&"its connection broke with messages in it; check the network"),
        None => {}
    }
}
