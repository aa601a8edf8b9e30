//! One device's peers and requests, and what its transports lack: a backlog, flow control, and puts,
//! gets and atomics over messages.

mod channel;
mod counters;
mod credit;
mod peers;
mod reminder;
mod requests;
mod rma;
mod send;
mod watch;

use std::sync::Arc;

pub(crate) use self::channel::Channel;
pub use self::counters::{Counters, Tally, Traffic};
pub(crate) use self::peers::Peers;
pub use self::requests::{Completion, MAX_HEAD};
pub(crate) use self::requests::{Head, Issued, Limits, Owner, Request, RequestId, Requests, Work};
pub(crate) use self::rma::{PIECES_PER_TURN, Rma};
pub(crate) use self::watch::{Verdict, Watch};
use crate::base::envelope::Status;
use crate::transport::{Outgoing, Transport, Transports};
use crate::{Address, Error, Peer, Result};

/// Messages that one call handles for the engine's own sake, so that it returns soon.
pub(crate) const BATCH: usize = 64;

/// The tables that every protocol works on. [`send`] has the rest of its methods.
pub(crate) struct Messenger {
    // Dropped first, so that no transport outlasts the requests' memory.
    pub(crate) transports: Transports,
    pub(crate) peers: Peers,
    pub(crate) requests: Requests,
    pub(crate) watch: Arc<Watch>,
    pub(crate) activity: Activity,
    /// How many operations have had to wait in a backlog.
    backlogged: u64,
}

/// What has happened lately, for those who decide whether to sleep.
#[derive(Default)]
pub(crate) struct Activity {
    /// Bytes have moved since this was last cleared.
    pub(crate) moved: bool,
    /// Something that the owner may be waiting for has happened since it last armed the device.
    pub(crate) has_news: bool,
    /// A transport has refused something, and will not say when to try again.
    pub(crate) refused: bool,
    /// Counts the steps of the program's own traffic, so that a standstill can be told.
    pub(crate) steps: u64,
}

impl Activity {
    pub(crate) fn step(&mut self) {
        (self.moved, self.has_news, self.steps) = (true, true, self.steps + 1);
    }
}

impl Messenger {
    pub(crate) fn new(transports: Transports, limits: Limits, watch: Arc<Watch>) -> Self {
        let (peers, activity, backlogged) = Default::default();
        Self { transports, peers, requests: Requests::new(limits), watch, activity, backlogged }
    }

    pub(crate) fn connect(&mut self, address: &Address) -> Result<Peer> {
        let name = address.device();
        // One that has left messages here is a peer, even if it can no longer be reached.
        self.transports.admit_local(&mut self.peers);
        let peer = match self.peers.find(name) {
            Some(peer) => peer,
            None => match self.transports.connect(self.peers.next(), address) {
                Ok(route) => self.peers.add(name, &route),
                Err(why) => {
                    return Err(Error::Unreachable { peer: name, reason: on(&address.host, why) });
                }
            },
        };
        let host = &mut self.peers[peer].host;
        *host = address.host.clone().or(host.take());
        Ok(peer)
    }

    pub(crate) fn transport(&mut self, peer: Peer) -> &mut dyn Transport {
        self.transports.get(self.peers[peer].route.id)
    }

    /// Hands a message to the peer's transport, whatever is in the backlog.
    fn transmit(&mut self, peer: Peer, message: &Outgoing<'_>) -> bool {
        let sent = self.transport(peer).send(peer, message);
        self.note_attempt(peer, sent);
        sent
    }

    fn note_attempt(&mut self, peer: Peer, sent: bool) {
        self.activity.moved |= sent;
        if self.peers[peer].route.capabilities.needs_polling {
            self.activity.refused |= !sent;
            self.watch.unpolled();
        }
    }

    /// Enters an operation with `peer` in the table, unless its owner is at a limit.
    fn open(&mut self, request: Request) -> Result<RequestId> {
        let peer = request.peer.expect("only a receive can lack a peer");
        self.peers[peer].check()?;
        if matches!(request.owner, Owner::Program(_)) && !self.requests.has_room(request.owner) {
            return Err(Error::Full);
        }
        self.peers[peer].incomplete += 1;
        self.peers[peer].unmatched += usize::from(request.is_matched);
        Ok(self.requests.open(request))
    }

    /// Takes a request that is in none of its peer's queues off that peer's counts.
    fn settle(&mut self, id: RequestId) {
        let request = &mut self.requests[id];
        let Some(peer) = request.peer else { return };
        let entry = &mut self.peers[peer];
        (entry.incomplete, entry.idle_looks) = (entry.incomplete - 1, 0);
        entry.emulated -= usize::from(request.work.is_emulated());
        if request.is_matched {
            entry.unmatched -= 1;
            entry.reminder.reset();
        }
        if let Some((start, len)) = request.shared.take() {
            self.transport(peer).withdraw_key(peer, start, len);
        }
    }

    /// Ends a request that is in none of its peer's queues, and tells its owner.
    pub(crate) fn end(&mut self, id: RequestId, result: Result<u64>, status: Option<Status>) {
        self.settle(id);
        self.requests.end(id, result, status);
        self.activity.step();
    }

    /// Fails all that was posted to a peer that has gone. Returns the error, the first time.
    pub(crate) fn fail_peer(&mut self, peer: Peer, mut why: Error) -> Option<Error> {
        let entry = &mut self.peers[peer];
        entry.check().ok()?;
        if let Error::PeerLost { reason, .. } = &mut why {
            *reason = on(&entry.host, std::mem::take(reason));
        }
        tracing::info!("{why}");
        entry.fail(why.clone());
        let operations = self.requests.operations().filter(|(_, it)| it.peer == Some(peer));
        for id in Vec::from_iter(operations.map(|(id, _)| id)) {
            self.end(id, Err(why.clone()), None);
        }
        Some(why)
    }
}

fn on(host: &Option<String>, reason: String) -> String {
    host.as_ref().map(|host| format!("on {host}, {reason}")).unwrap_or(reason)
}
