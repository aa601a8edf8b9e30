//! Who waits for whom.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Deed, Need, Peer, Ranks, Snapshot, Wait};

/// These end on no rank until all have entered them.
const WAIT_FOR_ALL: [&str; 5] = ["barrier", "allreduce", "allgather", "alltoall", "reduce_scatter"];

/// A rank, and one of its devices.
pub(crate) type Node = (u32, u16);

/// How sure a finding must be.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Standard {
    /// It passes over time-outs, and over the other threads of a rank whose main one waits.
    Suspicion,
    Proof,
}

pub(crate) struct Graph<'a> {
    /// By rank.
    ranks: &'a [Snapshot],
    pub(crate) waits: BTreeMap<Node, &'a Wait>,
}

impl<'a> Graph<'a> {
    pub(crate) fn new(ranks: &'a [Snapshot]) -> Self {
        let mut waits = BTreeMap::new();
        for (rank, wait) in
            (0..).zip(ranks).flat_map(|(rank, it)| it.waits.iter().map(move |wait| (rank, wait)))
        {
            // A helper's thread may wait for ever while its rank computes.
            if !wait.needs.is_empty() && (wait.is_main || !wait.terms.has_way_out) {
                waits.insert((rank, wait.terms.device), wait);
            }
        }
        Self { ranks, waits }
    }

    fn members(&self, need: &Need) -> Option<Vec<u32>> {
        let all = || Some((0..self.ranks.len() as u32).collect());
        need.communicator
            .as_ref()
            .map_or_else(all, |it| Some(it.members.as_ref()?.iter().collect()))
    }

    /// Those whose next calls could meet the need, or for `MPI_Finalize` must all be made. None if
    /// something else could meet it.
    fn targets(&self, node: Node, need: &Need) -> Option<Vec<Node>> {
        let is_finalizing = |&other: &Node| {
            self.waits.get(&other).is_some_and(|it| it.needs[0].deed == Deed::Finalize)
        };
        let others = || {
            Some(
                self.members(need)?
                    .into_iter()
                    .filter(move |&rank| rank != node.0)
                    .map(move |rank| (rank, node.1)),
            )
        };
        match (&need.deed, need.peer) {
            (Deed::Finalize, _) => Some(Vec::from_iter(others()?.filter(|it| !is_finalizing(it))))
                .filter(|it| !it.is_empty()),
            (Deed::Transfer | Deed::Other(_), _) | (_, Peer::Unknown) => None,
            (Deed::Collective { signature: Some(_), .. }, _)
                if self.outsider(node, need).is_none() =>
            {
                None
            }
            (_, Peer::Rank(rank, device)) => Some(vec![(rank, device)]),
            (_, Peer::Any) => others().map(Vec::from_iter),
        }
    }

    /// The first that is outside the need's collective, in the chain of those that wait for each other
    /// within it. None if that chain is a loop, as it is while all are at work.
    fn outsider(&self, node: Node, need: &Need) -> Option<Node> {
        let (mut seen, mut link) = (BTreeSet::from([node]), need);
        loop {
            let Peer::Rank(rank, device) = link.peer else { return None };
            let Some(next) = self.part_in(need, (rank, device)) else {
                return Some((rank, device));
            };
            link = seen.insert((rank, device)).then_some(next)?;
        }
    }

    fn part_in(&self, collective: &Need, node: Node) -> Option<&'a Need> {
        self.waits.get(&node)?.needs.iter().find(|it| it.is_same_collective(collective))
    }

    /// Those whom a need is to be blamed on. Ranks that wait in the same collective are passed over.
    pub(crate) fn culprits(&self, node: Node, need: &Need) -> Vec<Node> {
        match (&need.deed, self.outsider(node, need)) {
            (Deed::Transfer | Deed::Collective { .. }, Some(outsider)) => vec![outsider],
            _ => self.targets(node, need).unwrap_or_default(),
        }
    }

    /// Likewise, with all that have yet to enter a collective if that can be told.
    pub(crate) fn awaited(&self, node: Node, need: &Need) -> Vec<Node> {
        let mut awaited = self.culprits(node, need);
        if matches!(need.deed, Deed::Collective { .. })
            && WAIT_FOR_ALL.contains(&need.deed.name())
            && !awaited.is_empty()
        {
            let members = self.members(need).into_iter().flatten().map(|rank| (rank, node.1));
            awaited.extend(
                members
                    .filter(|&other| self.part_in(need, other).is_none() && other != awaited[0])
                    .collect::<Vec<_>>(),
            );
        }
        awaited
    }

    /// Those among `candidates` that only each other could release, if no message is on its way.
    pub(crate) fn stuck(
        &self,
        standard: Standard,
        candidates: impl Fn(Node) -> bool,
    ) -> BTreeSet<Node> {
        let mut edges = BTreeMap::new();
        for (&node, wait) in self.waits.iter().filter(|&(&node, _)| candidates(node)) {
            // Any device can send to a device's own receive, even one that has yet to be opened.
            let is_open_to_threads = |need: &Need| {
                (&need.deed, need.peer, &need.communicator) == (&Deed::Receive, Peer::Any, &None)
                    && self.ranks.iter().any(|it| it.queues.has_threads)
            };
            if standard == Standard::Suspicion
                || !(wait.terms.has_way_out || wait.needs.iter().any(is_open_to_threads))
            {
                edges.insert(
                    node,
                    Vec::from_iter(wait.needs.iter().map(|need| self.targets(node, need))),
                );
            }
        }
        let mut stuck = BTreeSet::from_iter(edges.keys().copied());
        loop {
            let count = stuck.len();
            for (node, needs) in &edges {
                let wait = self.waits[node];
                let is_free = |it: &Node| !stuck.contains(it);
                let can_be_met = |targets: &Option<Vec<Node>>| match targets {
                    Some(targets) if wait.needs[0].deed == Deed::Finalize => {
                        targets.iter().all(is_free)
                    }
                    Some(targets) => targets.iter().any(is_free),
                    None => true,
                };
                if if wait.terms.needs_all {
                    needs.iter().all(can_be_met)
                } else {
                    needs.iter().any(can_be_met)
                } {
                    stuck.remove(node);
                }
            }
            if stuck.len() == count {
                return stuck;
            }
        }
    }

    pub(crate) fn stuck_ranks(&self, standard: Standard) -> Ranks {
        self.stuck(standard, |_| true).into_iter().map(|node| node.0).collect()
    }

    /// Of the `stuck`, those that are part of a cycle, and do not merely wait behind one.
    pub(crate) fn cycles(&self, stuck: &BTreeSet<Node>) -> BTreeSet<Node> {
        let blamed = |&node: &Node| {
            Vec::from_iter(
                self.waits[&node].needs.iter().flat_map(|need| self.culprits(node, need)),
            )
        };
        let (edges, mut left) =
            (BTreeMap::from_iter(stuck.iter().map(|node| (*node, blamed(node)))), stuck.clone());
        loop {
            let awaited = BTreeSet::from_iter(
                left.iter().flat_map(|node| &edges[node]).copied().filter(|it| left.contains(it)),
            );
            // One that waits for anyone else, and has nobody else, is at fault by itself.
            if awaited.is_empty() || awaited.len() == left.len() {
                return left;
            }
            left = awaited;
        }
    }

    /// The `roots` that the waits of `from` lead to, and those of `from` that lead there.
    pub(crate) fn trace(
        &self,
        from: &[Node],
        is_root: impl Fn(Node) -> bool,
    ) -> (BTreeSet<Node>, Vec<Node>) {
        let (mut waiters, mut queue) = (BTreeMap::<Node, Vec<Node>>::new(), from.to_vec());
        let mut seen = BTreeSet::from_iter(from.iter().copied());
        while let Some(node) = queue.pop() {
            for other in self
                .waits
                .get(&node)
                .iter()
                .flat_map(|it| &it.needs)
                .flat_map(|need| self.awaited(node, need))
            {
                waiters.entry(other).or_default().push(node);
                queue.extend(seen.insert(other).then_some(other));
            }
        }
        let roots = BTreeSet::from_iter(waiters.keys().copied().filter(|&node| is_root(node)));
        let (mut behind, mut queue) = (BTreeSet::new(), Vec::from_iter(roots.iter().copied()));
        while let Some(node) = queue.pop() {
            queue.extend(waiters.get(&node).into_iter().flatten().filter(|&&it| behind.insert(it)));
        }
        (roots, from.iter().copied().filter(|node| behind.contains(node)).collect())
    }
}
