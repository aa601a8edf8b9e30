//! Decides when a silent peer is lost.
//!
//! Silence alone proves nothing: the peer may compute, be stopped, or lie behind a link that is down
//! for a while. So a path expires only if something waits on it and the peer's host does not
//! answer. Where the provider has connections, a [`Probe`] tells a stopped process from a dead one.

use std::net::SocketAddr;
use std::{io, mem};

use bytelane_fabric::tcp::{Answer, Backlog, Probe};
use bytelane_fabric::{Code, Connections};

use super::heartbeat::Heartbeat;
use super::link::{Link, LinkId};
use super::port::Port;
use super::wire::{Control, KEEPALIVE};

/// A path that has waited for this many heartbeats is pinged, and then probed.
const HEARTBEATS_BEFORE_ASKING: u32 = 2;

/// An idle link that must be probed at all is probed once in this many, or more in a large job.
const HEARTBEATS_PER_PROBE: usize = 3;

/// Each takes a descriptor at both ends.
const MOST_PROBES: usize = 64;

/// What a path has shown of the peer.
#[derive(Default)]
pub(super) struct Liveness {
    /// These hold for the time since the last heartbeat. A frame has come or a chunk has ended.
    pub(super) has_moved: bool,
    /// The provider has completed a send.
    pub(super) has_delivered: bool,
    /// The provider took nothing at the last attempt.
    pub(super) is_refused: bool,
    /// A sender has lacked credit, or the engine an answer.
    pub(super) is_held_up: bool,

    /// The provider holds a keepalive or a rejection.
    pub(super) has_out_of_band: bool,
    ack: Ack,
    /// Heartbeats since it last moved.
    quiet: usize,
    /// Those for which something has waited, and the host has not answered.
    silence: u32,
    /// Those for which the host has answered probes, and yet the provider's packets have not passed.
    blockage: u32,
    /// Heartbeats since the link opened, until a survey is known to have seen its connection. Should
    /// that close before, no survey would miss it.
    unsurveyed: Option<u32>,
    probe: Option<Probe>,
    /// At the last probe, both the host and the provider refused.
    seems_dead: bool,
}

/// Whether the peer's host has all that was sent.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Ack {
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
    pub(super) fn expect_ack(&mut self) {
        self.ack = Ack::Unknown;
    }

    pub(super) fn stop_probing(&mut self) {
        self.probe = None;
    }
}

/// What a port may spend on probes in one heartbeat.
pub(super) struct Probes {
    room: usize,
    /// Heartbeats between those of an idle link.
    period: usize,
}

impl Probes {
    pub(super) fn of(links: &[Link]) -> Self {
        let paths = links.iter().flat_map(|link| &link.paths);
        let standing = paths.filter(|path| path.liveness.probe.is_some()).count();
        let open = links.iter().filter(|link| link.is_open()).count();
        let period = HEARTBEATS_PER_PROBE.max(open / (MOST_PROBES / 4));
        Self { room: MOST_PROBES.saturating_sub(standing), period }
    }
}

impl Port {
    pub(super) fn check_liveness(&mut self, id: LinkId, beat: &Heartbeat, probes: &mut Probes) {
        for index in 0..self.links[id].paths.len() {
            if self.links[id].is_live() && self.is_in_doubt(id, index, beat, probes.period) {
                let failure = self.ask(id, index, probes);
                let Liveness { silence, blockage, .. } = self.links[id].paths[index].liveness;
                // The kernel's next attempt may come as late again as the outage has lasted.
                if self.links[id].is_live() && beat.has_expired(silence.max(blockage / 2)) {
                    self.expire(id, index, beat, failure);
                }
            } else {
                self.links[id].paths[index].liveness.stop_probing();
            }
        }
    }

    pub(super) fn end_signal(&mut self, id: LinkId, index: usize, result: Result<(), Code>) {
        let liveness = &mut self.links[id].paths[index].liveness;
        (liveness.has_out_of_band, liveness.has_delivered) = (false, result.is_ok());
        match result {
            Ok(()) if liveness.ack == Ack::Due => liveness.ack = Ack::Known,
            // The NIC has given the connection up, with whatever was injected before.
            Err(code) if self.process.connections() == Connections::Rdma => {
                self.fail(id, &format!("a send failed: {code}"));
            }
            _ => {}
        }
    }

    /// Counts a heartbeat for a path, and says whether the peer should be asked for a sign of life.
    fn is_in_doubt(&mut self, id: LinkId, index: usize, beat: &Heartbeat, period: usize) -> bool {
        let connections = self.connections();
        let lacks_ack = match self.sockets(id, index) {
            Some(sockets) if connections == Connections::Tcp => {
                self.check_connection(id, index, sockets, beat)
            }
            _ => self.check_ack(id, index),
        };
        let link = &mut self.links[id];
        let awaits_peer = link.paths[index].chunks > 0 || (index == 0 && link.awaits_peer());
        let liveness = &mut link.paths[index].liveness;
        let is_refused = mem::take(&mut liveness.is_refused);
        let is_waiting = mem::take(&mut liveness.is_held_up) || awaits_peer || lacks_ack;
        if mem::take(&mut liveness.has_moved) {
            (liveness.quiet, liveness.silence, liveness.blockage) = (0, 0, 0);
            liveness.seems_dead = false;
            return false;
        }
        liveness.quiet += 1;
        liveness.silence = if is_waiting { liveness.silence.saturating_add(1) } else { 0 };
        // Nothing shows that an RDMA connection has closed, and traffic would break it in an outage.
        let is_watched = (connections == Connections::Rdma && index == 0)
            || liveness.unsurveyed.is_some_and(|age| age >= HEARTBEATS_BEFORE_ASKING);
        is_refused
            || liveness.seems_dead
            || liveness.silence >= HEARTBEATS_BEFORE_ASKING
            || ((is_waiting || is_watched) && liveness.probe.is_some())
            || (is_watched && liveness.quiet % period == id % period)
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
        let (backlog, link) = (beat.sockets.backlog(near, far), &mut self.links[id]);
        let (has_frames, liveness) = (link.frames > 0, &mut link.paths[index].liveness);
        let is_seen = |age| beat.sockets.has_called(far) || (age > 0 && liveness.has_moved);
        liveness.unsurveyed = liveness.unsurveyed.filter(|&age| !is_seen(age)).map(|age| age + 1);
        if backlog == Backlog::Empty && !liveness.is_refused {
            // What was sent during this survey is not in it.
            let was_sent = liveness.ack == Ack::Unknown;
            liveness.ack = if was_sent { Ack::Due } else { Ack::Known };
        }
        let has_sent = liveness.ack != Ack::Known;
        let is_blocked = has_sent && backlog == Backlog::Unacknowledged;
        liveness.blockage = if is_blocked { liveness.blockage.saturating_add(1) } else { 0 };
        is_blocked || (has_sent && liveness.is_refused) || (index == 0 && has_frames)
    }

    /// Whether the peer's NIC fails to acknowledge what was sent. An injected frame has no completion,
    /// so a keepalive follows the last.
    fn check_ack(&mut self, id: LinkId, index: usize) -> bool {
        let link = &mut self.links[id];
        let (is_open, has_frames) = (link.is_open(), index == 0 && link.frames > 0);
        let liveness = &mut link.paths[index].liveness;
        liveness.unsurveyed = None;
        let has_sent = liveness.ack != Ack::Known;
        let has_delivered = mem::take(&mut liveness.has_delivered);
        if is_open && has_sent && !liveness.has_moved && self.send_out_of_band(id, index, KEEPALIVE)
        {
            self.links[id].paths[index].liveness.ack = Ack::Due;
        }
        (has_sent || has_frames) && !has_delivered
    }

    /// Asks the peer, and then its host if the provider has connections. Returns why a probe failed.
    fn ask(&mut self, id: LinkId, index: usize, probes: &mut Probes) -> Option<io::Error> {
        let (sockets, connections) = (self.sockets(id, index), self.connections());
        let link = &mut self.links[id];
        let (is_open, path) = (link.is_open(), &mut link.paths[index]);
        // A running peer's service thread answers. That must not hide a chunk that never ends.
        let may_ping = is_open && index == 0 && path.chunks == 0 && link.controls.is_empty();
        let liveness = &mut path.liveness;
        let is_first = liveness.silence == HEARTBEATS_BEFORE_ASKING && liveness.probe.is_none();
        let Some((_, far)) = sockets.filter(|_| !(may_ping && is_first)) else {
            if may_ping {
                self.tell(id, Control::Ping);
            }
            return None;
        };
        let mut probe = liveness.probe.take().or_else(|| {
            probes.room = probes.room.checked_sub(1)?;
            Some(Probe::default())
        });
        let Some(answer) = probe.as_mut().map(|probe| probe.poll(far)) else {
            // A host that has not been asked has not been silent.
            liveness.silence = liveness.silence.min(HEARTBEATS_BEFORE_ASKING + 1);
            return None;
        };
        match answer {
            Answer::Pending => liveness.probe = probe,
            Answer::Connected => {
                (liveness.silence, liveness.unsurveyed, liveness.probe) = (0, None, probe);
            }
            Answer::Closed => {
                // The peer is running, and so would have answered the call.
                liveness.blockage += u32::from(!is_open);
                (liveness.silence, liveness.seems_dead) = (0, false);
            }
            Answer::Refused if connections == Connections::Tcp => self.lose_to_death(id),
            // A firewall may refuse TCP and pass RDMA, so the provider must refuse too, and twice.
            Answer::Refused => {
                let is_refused = is_open
                    && index == 0
                    && !liveness.has_out_of_band
                    && !self.send_out_of_band(id, index, KEEPALIVE);
                let seemed_dead = &mut self.links[id].paths[index].liveness.seems_dead;
                if mem::replace(seemed_dead, is_refused) && is_refused {
                    self.lose_to_death(id);
                }
            }
            Answer::Failed(error) => return Some(error),
        }
        None
    }

    fn expire(&mut self, id: LinkId, index: usize, beat: &Heartbeat, failure: Option<io::Error>) {
        self.reset_connections(id, beat, beat.timeout / 2);
        let remedy = match failure.and_then(|failure| failure.raw_os_error()) {
            Some(libc::EMFILE) => "this process has too many open files; raise `ulimit -n`",
            _ if index > 0 => "repair it, or leave it out of BYTELANE_INTERFACES",
            _ if self.connections() == Connections::None => {
                "check the host and the network; if it is only stopped, raise BYTELANE_PEER_TIMEOUT"
            }
            _ => "check that the hosts can reach each other, or set BYTELANE_INTERFACES",
        };
        let interface = &self.rails[self.links[id].paths[index].rail].interface;
        self.fail(id, &format!("no answer over {interface} for {:?}; {remedy}", beat.timeout));
    }
}
