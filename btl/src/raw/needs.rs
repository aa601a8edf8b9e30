//! What a device's waits need of other ranks.

use bytelane_status::{self as status, Deed, Need};

use super::device::Device;
use super::matched::Request;
use super::state::State;
use crate::matching::{Pattern, ReceiveId};
use crate::messaging::{self, RequestId, Work};
use crate::{DeviceName, Peer};

/// What a blocking call waits for.
#[derive(Clone, Copy)]
pub(crate) enum Awaited {
    Message,
    /// For a message of this length.
    Room(Peer, usize),
    /// A peer's part in the collective of this name.
    Signal(Peer, &'static str),
    /// The end of such a call on a communicator.
    Call(&'static str),
    /// The end of the rank's other threads.
    Threads,
    /// The end of some of those that are running.
    Operations,
}

/// A send or a receive that has yet to end.
#[derive(Debug)]
pub enum Pending {
    /// A receive with no message yet, and the room that it has.
    Receive(Pattern, usize),
    /// Any other, less its communicator.
    Other(Need),
}

impl Device {
    /// What a request still needs.
    pub fn pending(&mut self, Request { id, is_posted }: Request) -> Pending {
        let (own, state) = (self.name(), self.fast_path());
        if is_posted
            && let Some((pattern, receive)) = state.matcher.find_posted(ReceiveId::from_bits(id))
        {
            return Pending::Receive(pattern, receive.to.bytes.len());
        }
        let request = state.messenger.requests.get(RequestId::from_bits(id)).filter(|_| !is_posted);
        Pending::Other(
            request.map_or(Need::new(Deed::Transfer, status::Peer::Unknown), |it| {
                state.need_of(own, it)
            }),
        )
    }

    /// How the monitor names `peer`.
    pub(crate) fn status_peer(&mut self, peer: Peer) -> status::Peer {
        let own = self.name();
        self.fast_path().status_peer(own, peer)
    }

    /// Lists what could end a call on the device itself. `complete` is given each running send's
    /// context, and may add its communicator or refuse it.
    pub(crate) fn describe(
        &mut self,
        awaited: Awaited,
        needs: &mut Vec<Need>,
        complete: impl Fn(u32, Need) -> Option<Need>,
    ) {
        let (own, state) = (self.name(), self.fast_path());
        let need = |deed, peer| Need::new(deed, state.status_peer(own, peer));
        match awaited {
            Awaited::Message => needs.push(Need::new(Deed::Receive, status::Peer::Any)),
            Awaited::Room(peer, len) => {
                needs.push(Need { bytes: Some(len as u64), ..need(Deed::Send, peer) })
            }
            Awaited::Signal(peer, name) => {
                needs.push(need(Deed::Collective { name: name.into(), signature: None }, peer))
            }
            Awaited::Call(_) | Awaited::Threads | Awaited::Operations => {
                for (_, request) in state.messenger.requests.operations() {
                    let need = state.need_of(own, request);
                    // One for each peer says as much as all.
                    if !needs.iter().any(|it| (&it.deed, it.peer) == (&need.deed, need.peer)) {
                        needs.extend(
                            request
                                .envelope
                                .map_or(Some(need.clone()), |it| complete(it.context, need)),
                        );
                    }
                }
            }
        }
    }
}

impl State {
    fn status_peer(&self, own: DeviceName, peer: Peer) -> status::Peer {
        match self.messenger.peers[peer].name {
            DeviceName { process, index } if process.job == own.process.job => {
                status::Peer::Rank(process.rank, index)
            }
            _ => status::Peer::Unknown,
        }
    }

    fn need_of(&self, own: DeviceName, request: &messaging::Request) -> Need {
        let peer = request.peer.map_or(status::Peer::Unknown, |peer| self.status_peer(own, peer));
        let (deed, len) = match request.work {
            Work::Send { .. } | Work::Rendezvous => (Deed::Send, request.shared_len()),
            Work::Transfer(operation, _) => (Deed::Transfer, Some(operation.target().1)),
            Work::Receive | Work::Ended(..) => (Deed::Transfer, None),
        };
        Need {
            tag: request.envelope.map(|it| it.tag),
            bytes: len.map(|len| len as u64),
            ..Need::new(deed, peer)
        }
    }
}
