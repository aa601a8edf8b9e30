//! Decides when a silent peer is lost.
//!
//! Silence alone proves nothing: the peer may compute, be stopped, or lie behind a link that is down
//! for a while. So a path expires only if something waits on it and the peer's host does not
//! answer. Where the provider has connections, a [`Probe`] tells a stopped process from a dead one.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};
use std::{io, mem};

use bytelane_fabric::tcp::{Answer, Backlog, Probe, Survey};
use bytelane_fabric::{Code, Connections};

use super::link::{Link, LinkId};
use super::mailbox::Report;
use super::port::Port;
use super::wire::{KEEPALIVE, Note};
use crate::Error;

/// A death is noticed within about three of these on TCP, and seven on verbs.
const SLOWEST_PULSE: Duration = Duration::from_secs(1);

/// A shorter `peer_timeout` still lasts this many heartbeats.
const LEAST_HEARTBEATS: u32 = 8;

/// A path that has waited for this many is probed.
const HEARTBEATS_BEFORE_PROBE: u32 = 2;

/// An idle RDMA link is probed once in this many, unless that would be over so many at once.
const HEARTBEATS_PER_PROBE: usize = 3;
const MOST_IDLE_PROBES: usize = 32;

/// A frame that later ones have overtaken for this many will not come.
const HEARTBEATS_OF_GAP: u32 = 8;

/// A process's regular look at its links. Time is counted in heartbeats, so that time for which this
/// process was stopped is not held against its peers.
pub(super) struct Heartbeat {
    /// Zero is for ever.
    timeout: Duration,
    next: Instant,
    sockets: Survey,
    /// The hosts with which a connection has closed since the last heartbeat.
    closed: HashSet<IpAddr>,
}

impl Heartbeat {
    pub(super) fn new(timeout: Duration) -> Self {
        let (sockets, closed) = Default::default();
        Self { timeout, next: Instant::now(), sockets, closed }
    }

    fn pulse(&self) -> Duration {
        let share = Some(self.timeout / LEAST_HEARTBEATS).filter(|share| !share.is_zero());
        share.map_or(SLOWEST_PULSE, |share| share.min(SLOWEST_PULSE))
    }

    pub(super) fn next(&self) -> Instant {
        self.next
    }

    /// Begins a heartbeat. False if none is due.
    pub(super) fn begin(&mut self, connections: Connections) -> bool {
        if Instant::now() < self.next {
            return false;
        }
        if connections == Connections::Tcp {
            let earlier = mem::replace(&mut self.sockets, Survey::take());
            self.closed = self.sockets.closed_since(&earlier);
        }
        self.next = Instant::now() + self.pulse();
        true
    }

    fn has_expired(&self, heartbeats: u32) -> bool {
        !self.timeout.is_zero() && self.pulse() * heartbeats > self.timeout
    }
}

/// What a path has shown of the peer.
#[derive(Default)]
pub(super) struct Liveness {
    /// A frame has come or a chunk has ended, since the last heartbeat.
    pub(super) has_moved: bool,
    /// The provider took nothing at the last attempt since then.
    pub(super) is_refused: bool,
    /// The provider holds a keepalive or a rejection.
    pub(super) is_signalling: bool,
    receipt: Receipt,
    /// Heartbeats since it last moved, and those of them for which it has waited unanswered.
    quiet: usize,
    silence: u32,
    /// Heartbeats since the link opened, until a survey is known to have seen its connection. Should
    /// that close before, no survey would miss it.
    unsurveyed: Option<u32>,
    /// While the peer is in doubt.
    probe: Option<Probe>,
}

/// Whether the peer's host has all that was sent.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Receipt {
    #[default]
    Known,
    Unknown,
    /// The next survey or keepalive will tell.
    Due,
}

impl Liveness {
    /// For the path that carries a link's frames.
    pub(super) fn expect_connection(&mut self) {
        self.unsurveyed = Some(0);
    }

    /// The provider is being handed something that the peer must get.
    pub(super) fn expect_receipt(&mut self) {
        self.receipt = Receipt::Unknown;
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
    pub(super) fn heartbeat(&mut self, beat: &Heartbeat) {
        self.poll_rails(true);
        self.rails.iter().for_each(|rail| rail.drain_events());
        self.check_descriptors(beat);
        for id in 0..self.links.len() {
            for path in 0..self.links[id].paths.len() {
                match self.links[id].is_live() {
                    true => self.check_path(id, path, beat),
                    false => self.check_abandoned_chunks(id, path, beat),
                }
            }
            self.check_gap(id);
            self.send_rejection(id);
        }
        self.tend_links();
    }

    pub(super) fn end_signal(&mut self, id: LinkId, index: usize, result: Result<(), Code>) {
        let liveness = &mut self.links[id].paths[index].liveness;
        liveness.is_signalling = false;
        match result {
            Ok(()) if liveness.receipt == Receipt::Due => liveness.receipt = Receipt::Known,
            // The NIC has given the connection up, with whatever was injected before.
            Err(code) if self.home.connections() == Connections::Rdma => {
                self.lose(id, &format!("a send failed: {code}"));
            }
            _ => {}
        }
    }

    /// To its callers, a process that cannot accept them looks stopped, so it has to say so itself.
    fn check_descriptors(&mut self, beat: &Heartbeat) {
        let mut addresses = self.rails.iter().filter_map(|rail| rail.socket());
        let is_starved = addresses.any(|near| beat.sockets.is_starved(near));
        self.starved = if is_starved { self.starved.saturating_add(1) } else { 0 };
        if self.starved == HEARTBEATS_BEFORE_PROBE {
            let what = "cannot accept a peer's connection: too many open files; raise `ulimit -n`";
            let fault = || Report::Fault(Error::System(what.into()));
            self.mailboxes.values_mut().for_each(|mailbox| mailbox.report(fault()));
        }
    }

    /// Where the two ends of a path listen, if the provider has connections.
    fn sockets(&self, id: LinkId, index: usize) -> Option<(SocketAddr, SocketAddr)> {
        let path = &self.links[id].paths[index];
        self.rails[path.rail].socket().zip(self.rails[path.rail].socket_of(path.address))
    }

    fn check_path(&mut self, id: LinkId, index: usize, beat: &Heartbeat) {
        let (sockets, connections) = (self.sockets(id, index), self.connections());
        let lacks_receipt = match sockets.filter(|_| connections == Connections::Tcp) {
            Some(sockets) => self.check_connection(id, index, sockets, beat),
            None => self.check_receipt(id, index),
        };
        let period = HEARTBEATS_PER_PROBE.max(self.links.len() / MOST_IDLE_PROBES);
        let link = &mut self.links[id];
        let is_waiting =
            lacks_receipt || link.paths[index].chunks > 0 || (index == 0 && link.awaits_peer());
        let liveness = &mut link.paths[index].liveness;
        let is_refused = mem::take(&mut liveness.is_refused);
        if mem::take(&mut liveness.has_moved) {
            (liveness.quiet, liveness.silence, liveness.probe) = (0, 0, None);
            return;
        }
        liveness.quiet += 1;
        liveness.silence = if is_waiting { liveness.silence.saturating_add(1) } else { 0 };
        // Nothing shows that an RDMA connection has closed, and traffic would break it in an outage.
        let is_watched = connections == Connections::Rdma && index == 0;
        let is_in_doubt = is_refused
            || liveness.silence.max(liveness.unsurveyed.unwrap_or(0)) >= HEARTBEATS_BEFORE_PROBE
            || ((is_waiting || is_watched) && liveness.probe.is_some())
            || (is_watched && liveness.quiet % period == id % period);
        let mut failure = None;
        match sockets.filter(|_| is_in_doubt) {
            Some((_, far)) => failure = self.probe(id, index, far),
            None => liveness.probe = None,
        }
        let link = &self.links[id];
        if link.is_live() && beat.has_expired(link.paths[index].liveness.silence) {
            self.expire(id, index, beat, failure);
        }
    }

    /// Acts on what the peer's host says, or returns why it could not be asked.
    fn probe(&mut self, id: LinkId, index: usize, far: SocketAddr) -> Option<io::Error> {
        let is_tcp = self.connections() == Connections::Tcp;
        let liveness = &mut self.links[id].paths[index].liveness;
        match liveness.probe.get_or_insert_default().poll(far) {
            Answer::Pending => {}
            Answer::Connected => (liveness.silence, liveness.unsurveyed) = (0, None),
            Answer::Closed => (liveness.silence, liveness.probe) = (0, None),
            // A firewall may refuse TCP and pass RDMA, so there the provider must refuse too.
            Answer::Refused => {
                liveness.probe = None;
                let is_open = self.links[id].is_open();
                if is_tcp || (is_open && index == 0 && !self.signal(id, index, KEEPALIVE)) {
                    self.lose_to_death(id);
                }
            }
            Answer::Failed(error) => {
                liveness.probe = None;
                return Some(error);
            }
        }
        None
    }

    /// Whether the peer's host fails to acknowledge what was sent over TCP.
    ///
    /// An idle connection carries nothing. In an outage the kernel would retry that with ever longer
    /// pauses, and in the end give the connection up.
    fn check_connection(
        &mut self,
        id: LinkId,
        index: usize,
        (near, far): (SocketAddr, SocketAddr),
        beat: &Heartbeat,
    ) -> bool {
        if index == 0 && beat.closed.contains(&far.ip()) && self.links[id].is_open() {
            // The provider refuses it if the connection was this link's. Once that is made again,
            // the frame's number shows the peer whether it has missed any.
            self.owe_frame(id);
            self.send_own_frames(id);
        }
        let (backlog, path) = (beat.sockets.backlog(near, far), &mut self.links[id].paths[index]);
        let liveness = &mut path.liveness;
        let is_seen = |age| beat.sockets.has_called(far) || (age > 0 && liveness.has_moved);
        liveness.unsurveyed = liveness.unsurveyed.filter(|&age| !is_seen(age)).map(|age| age + 1);
        if backlog == Backlog::Empty && !liveness.is_refused {
            // What was sent during this survey is not in it.
            let was_sent = liveness.receipt == Receipt::Unknown;
            liveness.receipt = if was_sent { Receipt::Due } else { Receipt::Known };
        }
        liveness.receipt != Receipt::Known
            && (backlog == Backlog::Unacknowledged || liveness.is_refused)
    }

    /// Whether the peer's NIC has yet to acknowledge what was sent. An injected frame has no
    /// completion, so a keepalive follows the last.
    fn check_receipt(&mut self, id: LinkId, index: usize) -> bool {
        let link = &mut self.links[id];
        let (is_open, liveness) = (link.is_open(), &mut link.paths[index].liveness);
        liveness.unsurveyed = None;
        let lacks_receipt = liveness.receipt != Receipt::Known;
        if is_open && lacks_receipt && !liveness.has_moved && self.signal(id, index, KEEPALIVE) {
            self.links[id].paths[index].liveness.receipt = Receipt::Due;
        }
        lacks_receipt
    }

    fn expire(&mut self, id: LinkId, index: usize, beat: &Heartbeat, failure: Option<io::Error>) {
        self.reset_connections(id, beat);
        let remedy = match failure.and_then(|failure| failure.raw_os_error()) {
            Some(libc::EMFILE) => "this process has too many open files; raise `ulimit -n`",
            _ if index > 0 => "repair it, or leave it out of BYTELANE_INTERFACES",
            _ if self.connections() == Connections::None => {
                "check the host and the network; if it is only stopped, raise BYTELANE_PEER_TIMEOUT"
            }
            _ => "check that the hosts can reach each other, or set BYTELANE_INTERFACES",
        };
        let interface = &self.rails[self.links[id].paths[index].rail].interface;
        self.lose(id, &format!("no answer over {interface} for {:?}; {remedy}", beat.timeout));
    }

    fn reset_connections(&self, id: LinkId, beat: &Heartbeat) {
        for (near, far) in (0..self.links[id].paths.len()).filter_map(|at| self.sockets(id, at)) {
            beat.sockets.reset(near, far, beat.timeout / 2);
        }
    }

    /// The loss is reported only once the provider has let go of the chunks' memory. efa never does
    /// if it emulates them, since it waits for the peer's software.
    fn check_abandoned_chunks(&mut self, id: LinkId, index: usize, beat: &Heartbeat) {
        let link = &mut self.links[id];
        if !link.has_chunks() || link.paths[index].chunks == 0 {
            return;
        }
        let path = &mut link.paths[index];
        path.liveness.silence = path.liveness.silence.saturating_add(1);
        if beat.has_expired(path.liveness.silence) {
            let rail = path.rail;
            match self.connections() {
                Connections::Tcp => self.reset_connections(id, beat),
                _ => self.reopen_rail(rail),
            }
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
            match link.gap.heartbeats < HEARTBEATS_OF_GAP {
                true => self.tell(id, Note::Ping),
                false => {
                    self.lose(id, &"its connection broke with messages in it; check the network")
                }
            }
        }
    }
}

impl Link {
    /// A further `peer_timeout` starts, for the chunks that the provider still holds.
    pub(super) fn forget_liveness(&mut self) {
        for path in &mut self.paths {
            (path.liveness.silence, path.liveness.probe) = (0, None);
        }
    }
}
