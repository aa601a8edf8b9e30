//! Decides when a silent peer is lost.
//!
//! Silence alone proves nothing: the peer may compute, be stopped, or lie behind a link that is down
//! for a while. So a path expires only if something waits on it and the peer's host does not
//! answer. Where the provider has connections, a [`Probe`] tells a stopped process from a dead one.

use std::net::SocketAddr;
use std::{io, mem};

use bytelane_fabric::Connections;
use bytelane_fabric::tcp::{Answer, Backlog, Probe};

use super::heartbeat::Heartbeat;
use super::link::Link;
use super::rails::Rails;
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
    /// A sender has lacked credit, or the engine a reply.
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

    /// Follows a race, which has shown that the peer answers.
    pub(super) fn start_afresh(&mut self) {
        (self.silence, self.blockage, self.probe) = (0, 0, None);
    }

    pub(super) fn stop_probing(&mut self) {
        self.probe = None;
    }

    pub(super) fn end_out_of_band(&mut self, is_delivered: bool) {
        (self.has_out_of_band, self.has_delivered) = (false, is_delivered);
        if is_delivered && self.ack == Ack::Due {
            self.ack = Ack::Known;
        }
    }
}

/// Checks a port's links during one heartbeat.
pub(super) struct Checker<'a> {
    beat: &'a Heartbeat,
    /// How many more probes it may start.
    room: usize,
    /// Heartbeats between the probes of an idle link.
    period: usize,
}

impl<'a> Checker<'a> {
    pub(super) fn new(links: &[Link], beat: &'a Heartbeat) -> Self {
        let paths = links.iter().flat_map(|link| &link.paths);
        let standing = paths.filter(|path| path.liveness.probe.is_some()).count();
        let open = links.iter().filter(|link| link.is_open()).count();
        let period = HEARTBEATS_PER_PROBE.max(open / (MOST_PROBES / 4));
        Self { beat, room: MOST_PROBES.saturating_sub(standing), period }
    }

    pub(super) fn check(&mut self, link: &mut Link, rails: &mut Rails) {
        if link.is_searching() {
            return link.check_race(rails, self.beat);
        }
        for index in 0..link.paths.len() {
            if link.is_live() && link.paths[index].is_used && self.is_in_doubt(link, rails, index) {
                let Liveness { silence, blockage, .. } = link.paths[index].liveness;
                if silence.max(blockage) >= HEARTBEATS_BEFORE_ASKING && link.rescue(silence) {
                    return;
                }
                let failure = self.ask(link, rails, index);
                let Liveness { silence, blockage, .. } = link.paths[index].liveness;
                // The kernel's next attempt may come as late again as the outage has lasted.
                if link.is_live() && self.beat.has_expired(silence.max(blockage / 2)) {
                    self.expire(link, rails, index, failure);
                }
            } else {
                link.paths[index].liveness.stop_probing();
            }
        }
    }

    /// Counts a heartbeat for a path, and says whether the peer should be asked for a sign of life.
    fn is_in_doubt(&self, link: &mut Link, rails: &mut Rails, index: usize) -> bool {
        let (connections, period, id) = (rails.connections, self.period, link.id);
        let lacks_ack = match rails.sockets(&link.paths[index]) {
            Some(sockets) if connections == Connections::Tcp => {
                self.check_connection(link, rails, index, sockets)
            }
            _ => Self::check_ack(link, rails, index),
        };
        let awaits_peer =
            link.paths[index].chunks > 0 || (index == link.main && link.awaits_peer());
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
        let is_watched = (connections == Connections::Rdma && index == link.main)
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
        &self,
        link: &mut Link,
        rails: &mut Rails,
        index: usize,
        (near, far): (SocketAddr, SocketAddr),
    ) -> bool {
        let beat = self.beat;
        if index == link.main && beat.closed.contains(&far.ip()) && link.is_open() {
            // The provider refuses it if the connection was this link's. Once that is made again,
            // the frame's number shows the peer whether it has missed any.
            link.unacknowledged.iter_mut().for_each(|frames| frames.send_again());
            link.owes_frame = true;
            link.send_pending(rails);
        }
        let backlog = beat.sockets.backlog(near, far);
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
        is_blocked || (has_sent && liveness.is_refused) || (index == link.main && has_frames)
    }

    /// Whether the peer's NIC fails to acknowledge what was sent. An injected frame has no completion,
    /// so a keepalive follows the last.
    fn check_ack(link: &mut Link, rails: &mut Rails, index: usize) -> bool {
        let (is_open, has_frames) = (link.is_open(), index == link.main && link.frames > 0);
        let liveness = &mut link.paths[index].liveness;
        liveness.unsurveyed = None;
        let has_sent = liveness.ack != Ack::Known;
        let has_delivered = mem::take(&mut liveness.has_delivered);
        if is_open
            && has_sent
            && !liveness.has_moved
            && link.send_out_of_band(rails, index, KEEPALIVE)
        {
            link.paths[index].liveness.ack = Ack::Due;
        }
        (has_sent || has_frames) && !has_delivered
    }

    /// Asks the peer, and then its host if the provider has connections. Returns why a probe failed.
    fn ask(&mut self, link: &mut Link, rails: &mut Rails, index: usize) -> Option<io::Error> {
        let (sockets, connections) = (rails.sockets(&link.paths[index]), rails.connections);
        let (is_open, path) = (link.is_open(), &mut link.paths[index]);
        let is_sending = link.owes_frame && !link.controls.is_empty();
        // A running peer's service thread answers. That must not hide a chunk that never ends.
        let may_ping = is_open && index == link.main && path.chunks == 0 && !is_sending;
        let liveness = &mut path.liveness;
        let is_first = liveness.silence == HEARTBEATS_BEFORE_ASKING && liveness.probe.is_none();
        let Some((near, far)) = sockets.filter(|_| !(may_ping && is_first)) else {
            if may_ping {
                link.send_control(Control::Ping);
            }
            return None;
        };
        let mut probe = liveness.probe.take().or_else(|| {
            self.room = self.room.checked_sub(1)?;
            Some(Probe::default())
        });
        let Some(answer) = probe.as_mut().map(|probe| probe.poll(near, far)) else {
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
                // The peer is running, and so would have replied to the handshake.
                liveness.blockage += u32::from(!is_open);
                (liveness.silence, liveness.seems_dead) = (0, false);
            }
            // A firewall may have begun to refuse this one path.
            Answer::Refused if connections == Connections::Tcp => {
                if !link.rescue(0) {
                    link.on_death();
                }
            }
            // A firewall may refuse TCP and pass RDMA, so the provider must refuse too, and twice.
            Answer::Refused => {
                let is_refused = is_open
                    && index == link.main
                    && !liveness.has_out_of_band
                    && !link.send_out_of_band(rails, index, KEEPALIVE);
                let seemed_dead = &mut link.paths[index].liveness.seems_dead;
                if mem::replace(seemed_dead, is_refused) && is_refused {
                    link.on_death();
                }
            }
            Answer::Failed(error) => return Some(error),
        }
        None
    }

    fn expire(&self, link: &mut Link, rails: &Rails, index: usize, failure: Option<io::Error>) {
        let timeout = self.beat.timeout;
        self.beat.reset_connections(
            link.paths.iter().filter(|_| link.is_programs()),
            rails,
            timeout / 2,
        );
        let remedy = match failure.as_ref().and_then(|failure| failure.raw_os_error()) {
            Some(libc::EMFILE) => "this process has too many open files; raise `ulimit -n`",
            _ if index != link.main => "repair it, or leave it out of BYTELANE_INTERFACES",
            _ if rails.connections == Connections::None => {
                "check the host and the network; if it is only stopped, raise BYTELANE_PEER_TIMEOUT"
            }
            _ => "check that the hosts can reach each other, with `bytelane doctor --hosts`",
        };
        let interface = &rails[link.paths[index].rail].interface;
        let route = rails.sockets(&link.paths[index]).map(|(near, far)| {
            let failure = failure.map(|failure| format!(": {failure}")).unwrap_or_default();
            format!(" ({} to {far}{failure})", near.ip())
        });
        let route = route.unwrap_or_default();
        link.fail(&format!("no answer over {interface} for {timeout:?}{route}; {remedy}"));
    }
}
