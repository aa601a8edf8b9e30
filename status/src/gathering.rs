//! Collects the snapshots of a job: from this node's ranks by their sockets, and from the others
//! through a tree of delegates, so that no rank needs many connections.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::graph::{Graph, Standard};
use crate::monitor::Reply;
use crate::socket::{Call, Request};
use crate::{Monitor, Ranks, Snapshot, State, Status, cbor};

/// Each takes one of the program's file descriptors.
const CALLS_AT_ONCE: usize = 8;

const DELEGATES: usize = 16;
/// So many more are asked in place of one that is silent.
const STAND_INS: usize = 4;

/// Every waiting thread polls many times in this.
const BETWEEN_SNAPSHOTS: Duration = Duration::from_millis(100);

type Found = BTreeMap<u32, Snapshot>;

impl Monitor {
    pub(crate) fn status(self: &Arc<Self>, limit: Duration) -> Status {
        let (start, everyone) = (Instant::now(), Vec::from_iter(0..self.identity.size));
        let first = self.gather(everyone, &Ranks::default(), start + limit / 2);
        let suspects = Graph::new(&first).stuck_ranks(Standard::Suspicion);
        let mut status = Status::of(first.clone(), None);
        let again = || self.gather(suspects.iter().collect(), &suspects, start + limit);
        let second = again();
        while !second.is_empty()
            && !status.is_settled
            && start.elapsed() + 3 * BETWEEN_SNAPSHOTS < limit
        {
            thread::sleep(BETWEEN_SNAPSHOTS);
            status = Status::of(first.clone(), Some([&second, &again()]));
        }
        for Snapshot { identity, .. } in
            status.ranks.iter_mut().filter(|it| !it.has_answered()).take(DELEGATES)
        {
            identity.host =
                self.with_engine(|it| it.host_of(identity.rank)).flatten().unwrap_or_default();
        }
        status.with_hosts_named()
    }

    /// One for each of `ranks`, in their order.
    pub(crate) fn gather(
        self: &Arc<Self>,
        ranks: Vec<u32>,
        suspects: &Ranks,
        deadline: Instant,
    ) -> Vec<Snapshot> {
        let mut found = gather_locally(self.identity.job, &ranks, suspects, deadline);
        let others = Vec::from_iter(ranks.into_iter().filter(|rank| !found.contains_key(rank)));
        // Hosts usually have equal numbers of consecutive ranks.
        let share = others.len().div_ceil(DELEGATES).next_multiple_of(found.len().max(1));
        found.extend(self.delegate_all(&others, share, suspects, deadline));
        found.into_values().collect()
    }

    fn delegate_all(
        self: &Arc<Self>,
        ranks: &[u32],
        share: usize,
        suspects: &Ranks,
        deadline: Instant,
    ) -> Found {
        let (sender, receiver) = mpsc::channel();
        for ranks in ranks.chunks(share.max(1)) {
            let (ranks, suspects, sender) = (ranks.to_vec(), suspects.clone(), sender.clone());
            self.in_background(move |it| _ = sender.send(it.delegate(&ranks, &suspects, deadline)));
        }
        drop(sender);
        let mut found = Found::from_iter(
            ranks.iter().map(|&rank| (rank, Snapshot::absent(rank, State::Stopped))),
        );
        let left = || (deadline + BETWEEN_SNAPSHOTS / 4).saturating_duration_since(Instant::now());
        while let Ok(part) = receiver.recv_timeout(left()) {
            found.extend(part);
        }
        found
    }

    /// The first of `ranks` answers for all, if it answers.
    fn delegate(self: &Arc<Self>, ranks: &[u32], suspects: &Ranks, deadline: Instant) -> Found {
        let left = || deadline.saturating_duration_since(Instant::now());
        let (&first, rest) = ranks.split_first().expect("a chunk is not empty");
        let request = Request::Gather {
            ranks: ranks.iter().copied().collect(),
            suspects: suspects.clone(),
            limit: left() * 3 / 4,
        };
        let reply = self.ask_remote(first, &request);
        let take = |limit| -> Result<Found, State> {
            let bytes = reply.recv_timeout(limit).map_err(|_| State::Stopped)??;
            let snapshots: Vec<Snapshot> = cbor::decode(&bytes).ok_or(State::Gone)?;
            let is_asked_for = |it: &Snapshot| ranks.binary_search(&it.identity.rank).is_ok();
            Ok(snapshots
                .into_iter()
                .filter(is_asked_for)
                .map(|it| (it.identity.rank, it))
                .collect())
        };
        take(left() / 4).unwrap_or_else(|state| {
            let mut found = match left().is_zero() {
                true => Found::new(),
                false => {
                    self.delegate_all(rest, rest.len().div_ceil(STAND_INS), suspects, deadline)
                }
            };
            let late = if state == State::Gone { Err(state) } else { take(left()) };
            found.extend(
                late.unwrap_or_else(|state| [(first, Snapshot::absent(first, state))].into()),
            );
            found
        })
    }

    pub(crate) fn ask_remote(&self, rank: u32, request: &Request) -> Reply {
        let bytes = cbor::encode(request);
        self.with_engine(|engine| engine.ask(rank, bytes)).unwrap_or_else(|| mpsc::channel().1)
    }
}

/// Those of `ranks` that are on this node.
pub(crate) fn gather_locally(
    job: u64,
    ranks: &[u32],
    suspects: &Ranks,
    deadline: Instant,
) -> Found {
    let (request, mut found) = (Request::Snapshot(suspects.clone()), Found::new());
    let mut calls = ranks.iter().map(|&rank| (rank, Call::start(job, rank, &request)));
    let mut local = calls.by_ref().filter(|(_, call)| !matches!(call, Err(State::Gone))).peekable();
    while local.peek().is_some() {
        let batch = Vec::from_iter(local.by_ref().take(CALLS_AT_ONCE));
        // A silent one must leave time for the rest.
        let limit = Instant::now() + deadline.saturating_duration_since(Instant::now()) / 2;
        for (rank, call) in batch {
            let answer = call.and_then(|call| call.finish::<Snapshot>(limit));
            found.insert(rank, answer.unwrap_or_else(|state| Snapshot::absent(rank, state)));
        }
    }
    found
}
