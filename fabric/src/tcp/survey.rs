//! The providers' TCP connections at one moment.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::fork;
use super::socket::{self, Socket};

/// The sockets of every [`Address`](super::Address).
///
/// A connection that a peer has opened comes from a port that says nothing of its process. So the
/// connections "between" two endpoints include all that others on the far one's host have opened.
#[derive(Debug, Default)]
pub struct Survey {
    by_peer_host: HashMap<IpAddr, Vec<Socket>>,
    /// The listeners that have callers, if there is no descriptor left to accept them with.
    starved: Vec<SocketAddr>,
}

/// How far a host has acknowledged what was sent to it, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Backlog {
    /// It has acknowledged everything.
    Empty,
    /// It acknowledges, though its process may not be reading.
    Moving,
    /// The kernel is sending again, and gets no answer.
    Unacknowledged,
}

impl Survey {
    /// Looks at each of the process's descriptors. Those of providers are set to close on `exec`.
    pub fn take() -> Self {
        let (mut sockets, mut survey) = (Vec::new(), Self::default());
        let is_out_of_files = socket::each(|socket| sockets.push(socket));
        let in_use = fork::in_use();
        for socket in sockets.into_iter().filter(|socket| in_use.own(socket)) {
            socket.close_on_exec();
            match socket.peer {
                // A probe carries nothing.
                Some(peer) if socket.has_received => {
                    survey.by_peer_host.entry(peer.ip()).or_default().push(socket);
                }
                None if socket.has_callers && is_out_of_files => survey.starved.push(socket.near),
                _ => {}
            }
        }
        survey
    }

    /// The hosts with which a connection has closed since the `earlier` survey.
    pub fn closed_since(&self, earlier: &Self) -> HashSet<IpAddr> {
        let ends = |socket: &Socket| (socket.near, socket.peer);
        let open: HashSet<_> = self.by_peer_host.values().flatten().map(ends).collect();
        let closed = earlier.by_peer_host.values().flatten().filter(|it| !open.contains(&ends(it)));
        closed.filter_map(|socket| Some(socket.peer?.ip())).collect()
    }

    /// Whether callers wait at `near`, and this process has no descriptor left to accept them with.
    pub fn is_starved(&self, near: SocketAddr) -> bool {
        self.starved.contains(&near)
    }

    /// Whether this process has opened a connection to `far`, which still stands.
    pub fn has_called(&self, far: SocketAddr) -> bool {
        self.with_host(far).any(|socket| socket.peer == Some(far))
    }

    /// The worst of the connections between two endpoints.
    pub fn backlog(&self, near: SocketAddr, far: SocketAddr) -> Backlog {
        let backlog = |socket: &Socket| match socket {
            Socket { is_drained: true, .. } => Backlog::Empty,
            Socket { is_retrying: false, .. } => Backlog::Moving,
            _ => Backlog::Unacknowledged,
        };
        self.between(near, far).map(backlog).max().unwrap_or(Backlog::Empty)
    }

    /// Resets the connections between two endpoints, if nothing has arrived on them for `silence`.
    ///
    /// No TCP provider can cancel a write or a read, or drop one peer. While the connection stands
    /// they never end, and the peer can resume its own in memory that has been released since.
    pub fn reset(&self, near: SocketAddr, far: SocketAddr, silence: Duration) {
        self.between(near, far).filter(|socket| socket.idle >= silence).for_each(Socket::reset);
    }

    fn with_host(&self, far: SocketAddr) -> impl Iterator<Item = &Socket> {
        self.by_peer_host.get(&far.ip()).into_iter().flatten()
    }

    fn between(&self, near: SocketAddr, far: SocketAddr) -> impl Iterator<Item = &Socket> {
        self.with_host(far).filter(move |socket| {
            socket.near == near || (socket.peer == Some(far) && socket.near.ip() == near.ip())
        })
    }
}

/// Sets new sockets to close on `exec`, ahead of the next survey. It takes a survey's time, so amid
/// a large job's start it skips calls, and the more the longer that is.
pub fn close_on_exec() {
    const CHEAP: Duration = Duration::from_millis(1);
    static NOT_BEFORE: Mutex<Option<Instant>> = Mutex::new(None);
    let start = Instant::now();
    if let Ok(mut not_before) = NOT_BEFORE.try_lock()
        && not_before.is_none_or(|at| at <= start)
    {
        Survey::take();
        *not_before = Some(start + 20 * start.elapsed().saturating_sub(CHEAP));
    }
}

/// Resets what endpoints that have closed had accepted at those addresses.
///
/// A provider leaves a connection open if it has carried nothing. To the peer that probes with it, this
/// process would look stopped for as long as it lives.
pub fn reset_accepted(closed: &[SocketAddr]) {
    let mut accepted = Vec::new();
    socket::each(|socket| accepted.extend(closed.contains(&socket.near).then_some(socket)));
    if !accepted.is_empty() {
        // Another endpoint may have taken the port. Its listener is older than all that it has accepted.
        socket::each(|socket| accepted.retain(|it| !socket.is_listening || it.near != socket.near));
        accepted.iter().for_each(Socket::reset);
    }
}
