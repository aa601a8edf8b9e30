//! Proves that devices wait for each other because one of them has reached its `set_aside` limit.
//!
//! A device is stuck when its owner is in a call that receives nothing and has no time-out, and only
//! its peers' owners can end that call. It then queries those peers. A peer answers only if it is stuck
//! too, has done all that it will do for the asker, and has had answers from all whom it waits for.
//! So once every answer is in, none of them can ever go on. A slow peer just does not answer.
//!
//! Whoever is the last to get stuck finds the deadlock, so no query is repeated while nothing changes.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::needs::Awaited;
use super::state::State;
use crate::base::address::PackedName;
use crate::messaging::{Channel, Messenger, Work};
use crate::{DeviceName, Error, Peer, Result};

/// Waits that end sooner cost no messages. The proof does not rest on this.
const STANDSTILL: Duration = Duration::from_millis(100);

// Tags.
const QUERY_ABOUT_SENDS: u16 = 0;
const QUERY_ABOUT_SIGNAL: u16 = 1;
const ANSWER: u16 = 2;

/// In an answer, for a search that has met no send that is held up.
const NO_LIMIT: u64 = u64::MAX;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Probe {
    /// Who started the search, and a number that it has not used before.
    origin: PackedName,
    search: U64,
    /// In a query, the messages and the credit that the asker has had from its peer. In an answer,
    /// a limit that has been reached, and 0.
    values: [U64; 2],
}

/// One search, as it passes through this device.
struct Search {
    /// Who asked first, unless it began here.
    asker: Option<Peer>,
    unanswered: usize,
    limit: u64,
}

/// What holds from when a device gets stuck until anything happens to it.
struct Stuck {
    /// Whom it waits for, and the tag of the query for each.
    awaited: Vec<(Peer, u16)>,
    searches: HashMap<(DeviceName, u64), Search>,
    probes: Vec<(Peer, u16, Probe)>,
}

#[derive(Default)]
pub(super) struct Detector {
    /// The device's count of steps, and since when the present call has seen no other.
    still: Option<(u64, Instant)>,
    stuck: Option<Stuck>,
    searches_begun: u64,
}

impl Detector {
    /// Nothing if the message is malformed.
    pub(super) fn take(
        &mut self,
        messenger: &mut Messenger,
        peer: Peer,
        tag: u16,
        bytes: &[u8],
    ) -> Option<()> {
        let probe = Probe::read_from_bytes(bytes).ok().filter(|_| tag <= ANSWER)?;
        if let Some(stuck) = &mut self.stuck {
            stuck.probes.push((peer, tag, probe));
            messenger.activity.has_news = true;
        }
        Some(())
    }
}

/// Fails if the call that waits for `awaited` can never return. Otherwise says how soon to look again,
/// if no event will. The call must [`end_search`] when it returns.
pub(super) fn search(
    state: &mut State,
    (own, awaited): (DeviceName, Awaited),
    now: Instant,
) -> Result<Option<Duration>> {
    let State { detector, messenger, matcher, .. } = state;
    let steps = messenger.activity.steps;
    if detector.still.is_none_or(|(seen, _)| seen != steps) {
        (detector.still, detector.stuck) = (Some((steps, now)), None);
    }
    if detector.stuck.is_none() {
        let since = detector.still.map_or(now, |(_, since)| since);
        if now - since < STANDSTILL {
            return Ok(Some(STANDSTILL - (now - since)));
        }
        let Some(awaited) = peers_that_can_end(messenger, awaited) else { return Ok(None) };
        detector.searches_begun += 1;
        let mut stuck = Stuck { awaited, searches: HashMap::new(), probes: Vec::new() };
        stuck.join(messenger, (own, detector.searches_begun), None, NO_LIMIT);
        detector.stuck = Some(stuck);
    }
    let stuck = detector.stuck.as_mut().expect("it was just made");
    let reached = matcher.is_full().then_some(matcher.limit as u64);
    for (peer, tag, probe) in std::mem::take(&mut stuck.probes) {
        let (id, values) = ((probe.origin.into(), probe.search.get()), probe.values.map(U64::get));
        if tag != ANSWER {
            let limit = if tag == QUERY_ABOUT_SENDS { reached } else { Some(NO_LIMIT) };
            let entry = &messenger.peers[peer];
            // Otherwise something is on its way to the asker, or will be.
            if let Some(limit) =
                limit.filter(|_| values == [entry.traffic.sent.count, entry.grants.granted()])
            {
                stuck.join(messenger, id, Some(peer), limit);
            }
        } else if let Some(limit) = stuck.take_answer(messenger, id, values[0]) {
            let peer = messenger.peers[stuck.awaited[0].0].name;
            return Err(Error::Deadlock { peer, limit: limit as usize });
        }
    }
    Ok(None)
}

pub(super) fn end_search(state: &mut State) {
    (state.detector.still, state.detector.stuck) = (None, None);
}

/// Nothing if the wait can end with no help from a peer's owner.
fn peers_that_can_end(messenger: &Messenger, awaited: Awaited) -> Option<Vec<(Peer, u16)>> {
    let Messenger { peers, requests, .. } = messenger;
    let is_held_up = |work: &Work| matches!(work, Work::Send { .. } | Work::Rendezvous);
    if peers.iter().any(|(_, entry)| entry.has_backlog())
        || !requests
            .operations()
            .all(|(_, request)| is_held_up(&request.work) && !request.is_matched)
    {
        return None;
    }
    let receivers = peers.iter().filter(|(_, entry)| entry.incomplete > 0);
    let awaited = match awaited {
        Awaited::Message | Awaited::Call(_) | Awaited::Threads => return None,
        Awaited::Room(peer, len) if peers[peer].allowance.allows(len) => return None,
        Awaited::Room(peer, _) => vec![(peer, QUERY_ABOUT_SENDS)],
        Awaited::Signal(peer, _) => vec![(peer, QUERY_ABOUT_SIGNAL)],
        Awaited::Operations => receivers.map(|(peer, _)| (peer, QUERY_ABOUT_SENDS)).collect(),
    };
    Some(awaited).filter(|awaited| !awaited.is_empty())
}

impl Stuck {
    /// Passes a search on, or answers at once if it has been here before.
    fn join(
        &mut self,
        messenger: &mut Messenger,
        id: (DeviceName, u64),
        asker: Option<Peer>,
        limit: u64,
    ) {
        if self.searches.contains_key(&id) {
            return asker
                .into_iter()
                .for_each(|peer| send(messenger, peer, ANSWER, id, [limit, 0]));
        }
        self.searches.insert(id, Search { asker, unanswered: self.awaited.len(), limit });
        for &(peer, tag) in &self.awaited {
            let entry = &messenger.peers[peer];
            send(
                messenger,
                peer,
                tag,
                id,
                [entry.traffic.received.count, entry.allowance.granted()],
            );
        }
    }

    /// The limit that has been reached, if this ends a search that began here.
    fn take_answer(
        &mut self,
        messenger: &mut Messenger,
        id: (DeviceName, u64),
        limit: u64,
    ) -> Option<u64> {
        let search = self.searches.get_mut(&id)?;
        (search.unanswered, search.limit) =
            (search.unanswered.checked_sub(1)?, search.limit.min(limit));
        match search.asker {
            _ if search.unanswered > 0 => {}
            Some(asker) => send(messenger, asker, ANSWER, id, [search.limit, 0]),
            None => return Some(search.limit).filter(|&limit| limit != NO_LIMIT),
        }
        None
    }
}

fn send(
    messenger: &mut Messenger,
    peer: Peer,
    tag: u16,
    (origin, search): (DeviceName, u64),
    values: [u64; 2],
) {
    let probe =
        Probe { origin: origin.into(), search: search.into(), values: values.map(U64::new) };
    let moved = messenger.activity.moved;
    _ = messenger.post_control(peer, Channel::Deadlock.label(tag), probe.as_bytes());
    // The wait is standing still all the same.
    messenger.activity.moved = moved;
}
