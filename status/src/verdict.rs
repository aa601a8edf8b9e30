//! What the snapshots of a job show, in a sentence.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::graph::{Graph, Node, Standard};
use crate::words::{self, form};
use crate::{Deed, Need, Peer, Ranks, Snapshot, State, Wait};

/// Shorter waits are the ordinary course of a job.
const LONG_WAIT: f64 = 0.5;

/// So many ranks of a cycle are followed.
const MOST_FOLLOWED: usize = 4;

/// The kinds of [`Verdict`], from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Nothing is known to be wrong.
    Running,
    /// Ranks have waited long for some that compute.
    Straggler,
    /// Some ranks are stopped, gone or cut off.
    Unresponsive,
    /// Some ranks can never go on.
    Deadlock,
}

/// Why a job stands still, if it does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verdict {
    /// In a word.
    pub kind: Kind,
    /// Those at fault.
    pub ranks: Vec<u32>,
    /// In a sentence.
    pub text: String,
}

/// A whole job, at about one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    /// What is to be made of it.
    pub verdict: Verdict,
    /// In order. They are all there, unless no rank answered.
    pub ranks: Vec<Snapshot>,
    /// The verdict is one to give unasked.
    pub(crate) is_alarming: bool,
    /// A later snapshot would show no more.
    pub(crate) is_settled: bool,
}

impl Status {
    /// `later` has two further rounds of snapshots of the ranks that seemed stuck, with their balances among them.
    pub(crate) fn of(ranks: Vec<Snapshot>, later: Option<[&[Snapshot]; 2]>) -> Self {
        let judge = Judge { graph: Graph::new(&ranks), ranks: &ranks };
        let standstill = later.map(|later| judge.standstill(later));
        let is_settled = standstill.as_ref().is_none_or(|it| !it.awaits_looks) && later.is_some();
        let stuck = standstill.and_then(|it| judge.deadlock(&it));
        let (verdict, is_alarming) = match (stuck, judge.unresponsive()) {
            (Some(verdict), _) if verdict.kind == Kind::Deadlock => (verdict, true),
            (_, Some(unresponsive)) => unresponsive,
            (Some(verdict), _) => (verdict, true),
            (None, None) => (judge.straggler().unwrap_or_else(|| judge.running()), false),
        };
        Self { verdict, ranks, is_alarming, is_settled }
    }

    /// For a node on which no rank answers. `ranks` are its own.
    pub(crate) fn of_silent_node(ranks: Vec<Snapshot>) -> Self {
        let silent = Ranks::from_iter(ranks.iter().map(|it| it.identity.rank));
        let (named, verb) = (silent.named(), form(ranks.len(), "is", "are"));
        let text =
            format!("unresponsive: {named} {verb} stopped, so this node cannot ask any others");
        let verdict = Verdict { kind: Kind::Unresponsive, ranks: silent.iter().collect(), text };
        Self { verdict, ranks, is_alarming: true, is_settled: true }
    }

    /// Follows finding out where the ranks are that did not answer.
    pub(crate) fn with_hosts_named(self) -> Self {
        if self.verdict.kind == Kind::Unresponsive { Self::of(self.ranks, None) } else { self }
    }

    /// By rank, and then by need of its [chief wait](Snapshot::chief_wait): the ranks that it waits
    /// for. In a collective, they are those that have yet to enter it.
    pub fn awaited(&self) -> Vec<Vec<Ranks>> {
        let graph = Graph::new(&self.ranks);
        let of_rank = |(rank, snapshot): (u32, &Snapshot)| {
            let needs = snapshot
                .chief_wait()
                .into_iter()
                .flat_map(|wait| wait.needs.iter().map(|need| (wait.terms.device, need)));
            needs
                .map(|(device, need)| {
                    graph.awaited((rank, device), need).into_iter().map(|it| it.0).collect()
                })
                .collect()
        };
        (0..).zip(&self.ranks).map(of_rank).collect()
    }
}

struct Judge<'a> {
    graph: Graph<'a>,
    ranks: &'a [Snapshot],
}

/// What the later snapshots of the suspects show.
struct Standstill {
    /// Those that were in the same wait throughout, had polled in vain, and had done nothing.
    still: BTreeSet<Node>,
    /// Some were the same, but had not had a turn to poll.
    awaits_looks: bool,
    /// No message or credit among them was on its way.
    is_drained: bool,
}

impl Judge<'_> {
    /// Only a poll that began after every rank's first snapshot has seen all that those ranks did.
    /// So looks count from the `second` round, and it takes two, since the first may follow an older poll.
    fn standstill(&self, [second, last]: [&[Snapshot]; 2]) -> Standstill {
        let (mut still, mut awaits_looks) = (BTreeSet::new(), false);
        let is_balanced =
            |kind: usize| last.iter().map(|it| it.queues.balances[kind]).sum::<i64>() == 0;
        let mut is_drained = is_balanced(0) && is_balanced(1);
        for (second, last) in second.iter().zip(last) {
            let (rank, first) =
                (last.identity.rank, &self.ranks[last.identity.rank as usize].queues);
            let is_same = last.has_answered() && first.steps == last.queues.steps;
            is_drained &= is_same && !last.queues.has_backlog;
            for wait in
                last.waits.iter().filter(|_| is_same && !first.is_busy && !last.queues.is_busy)
            {
                let (node, is_it) = ((rank, wait.terms.device), |it: &&Wait| {
                    it.id == wait.id && it.needs == wait.needs
                });
                let first = self.graph.waits.get(&node).copied().filter(is_it);
                let Some(earlier) = first.and(second.waits.iter().find(is_it)) else { continue };
                // A thread that sleeps in Open MPI does not poll, but is never proven stuck either.
                match wait.looks >= earlier.looks + 2 || wait.terms.has_way_out {
                    true => _ = still.insert(node),
                    false => awaits_looks = true,
                }
            }
        }
        Standstill { still, awaits_looks, is_drained }
    }

    /// One that cannot be proven is of the kind `Running`.
    fn deadlock(&self, Standstill { still, is_drained, .. }: &Standstill) -> Option<Verdict> {
        let stuck = |standard| {
            Some(self.graph.stuck(standard, |node| still.contains(&node)))
                .filter(|it| !it.is_empty())
        };
        let proven = stuck(Standard::Proof).filter(|_| *is_drained);
        let stuck = proven.clone().or_else(|| stuck(Standard::Suspicion))?;
        let cycles = self.graph.cycles(&stuck);
        let (story, ranks) =
            (self.follow(&cycles), Ranks::from_iter(cycles.iter().map(|node| node.0)));
        let others = Ranks::from_iter(stuck.iter().map(|node| node.0)).count() - ranks.count();
        let behind = match others {
            0 => String::new(),
            _ => {
                format!("; {others} more {} behind them", form(others, "rank waits", "ranks wait"))
            }
        };
        if proven.is_some() {
            return Some(Verdict {
                kind: Kind::Deadlock,
                ranks: ranks.iter().collect(),
                text: format!("deadlock: {story}{behind}"),
            });
        }
        let way_out = if *is_drained {
            "another thread or a time-out"
        } else {
            "a message that is held up on its way"
        };
        let time = words::time(self.graph.waits[cycles.first()?].seconds);
        let text = format!(
            "stalled: {story}{behind}. It has waited {time}, and only {way_out} can end that"
        );
        Some(Verdict { kind: Kind::Running, ranks: ranks.iter().collect(), text })
    }

    /// Tells of a cycle, starting with a receive if it has one.
    fn follow(&self, cycles: &BTreeSet<Node>) -> String {
        let step = |node: Node| {
            let needs = self.graph.waits[&node].needs.iter();
            let mut steps = needs.clone().flat_map(|need| {
                self.graph.culprits(node, need).into_iter().map(move |it| (need, Some(it)))
            });
            steps
                .find(|step| step.1.is_some_and(|it| cycles.contains(&it)))
                .unwrap_or((&self.graph.waits[&node].needs[0], None))
        };
        let is_general = |node: &&Node| !matches!(step(**node).0.deed, Deed::Receive | Deed::Send);
        let mut node = *cycles.iter().min_by_key(is_general).expect("a cycle has ranks");
        let (mut text, mut told, mut verb) =
            (format!("rank {}", node.0), vec![node], "waits".to_owned());
        loop {
            let (need, next) = step(node);
            let next = next.filter(|it| !told.contains(it));
            let peer = match (&need.deed, need.peer, next) {
                (Deed::Receive, Peer::Any, _) => "any rank".into(),
                (Deed::Collective { .. } | Deed::Finalize, _, None) => String::new(),
                _ => format!("rank {}", next.map(|it| it.0).or(need.rank()).unwrap_or(node.0)),
            };
            text += &format!(" {verb} {}", need.phrase(&peer));
            let Some(next) = next else { return text + self.mismatch(&told).unwrap_or_default() };
            if told.len() == MOST_FOLLOWED {
                return text + &format!(", and so on among {} ranks", cycles.len());
            }
            let is_last_named = need.phrase(&peer).ends_with(&format!("rank {}", next.0));
            text +=
                &if is_last_named { ", which".into() } else { format!(", and rank {}", next.0) };
            verb = self
                .sent_instead(node.0, need, next.0)
                .map_or("waits".into(), |sent| format!("sent {sent} and now waits"));
            told.push(next);
            node = next;
        }
    }

    fn mismatch(&self, cycle: &[Node]) -> Option<&'static str> {
        let is_collective =
            |node| matches!(self.graph.waits[node].needs[0].deed, Deed::Collective { .. });
        cycle.iter().all(is_collective).then_some(", so their collective calls do not match")
    }

    /// What `sender` has sent to `rank` that its receive does not match.
    fn sent_instead(&self, rank: u32, need: &Need, sender: u32) -> Option<String> {
        let unmatched = &self.ranks[rank as usize].queues.unmatched;
        let sent =
            unmatched.iter().find(|it| it.source == Some(sender) && need.deed == Deed::Receive)?;
        let is_elsewhere = sent.context != need.communicator.as_ref().map(|it| it.context);
        Some(format!(
            "tag {}{}",
            sent.tag,
            if is_elsewhere { " on another communicator" } else { "" }
        ))
    }

    /// With whether it is alarming. A rank may have finished, and be missed by nobody.
    fn unresponsive(&self) -> Option<(Verdict, bool)> {
        let mut by_state = BTreeMap::<State, Vec<u32>>::new();
        for (rank, snapshot) in (0..).zip(self.ranks).filter(|(_, it)| !it.has_answered()) {
            by_state.entry(snapshot.state).or_default().push(rank);
        }
        let describe = |(state, ranks): (&State, &Vec<u32>)| {
            let plight = match state {
                State::Gone => form(
                    ranks.len(),
                    "has gone, or has not started",
                    "have gone, or have not started",
                ),
                _ => form(ranks.len(), "is stopped or cut off", "are stopped or cut off"),
            };
            format!("{} {plight}", self.with_hosts(ranks))
        };
        let mut text = format!(
            "unresponsive: {}",
            Vec::from_iter(by_state.iter().map(describe)).join(", and ")
        );
        let ranks = Vec::from_iter(BTreeSet::from_iter(by_state.values().flatten().copied()));
        let everyone = Vec::from_iter(self.graph.waits.keys().copied());
        let (_, waiters) = self.graph.trace(&everyone, |node| ranks.binary_search(&node.0).is_ok());
        if !waiters.is_empty() {
            let (who, count) = Self::who(&waiters);
            let (time, whom) =
                (words::time(self.longest(&waiters)), form(ranks.len(), "it", "them"));
            text += &format!("; {who} {} waited {time} for {whom}", form(count, "has", "have"));
        }
        let is_alarming = !waiters.is_empty() || by_state.contains_key(&State::Stopped);
        (!ranks.is_empty())
            .then_some((Verdict { kind: Kind::Unresponsive, ranks, text }, is_alarming))
    }

    fn straggler(&self) -> Option<Verdict> {
        let long = self.graph.waits.iter().filter(|(_, wait)| wait.seconds >= LONG_WAIT);
        let computes = |node: Node| {
            !self.graph.waits.contains_key(&node) && (node.0 as usize) < self.ranks.len()
        };
        let (roots, waiters) =
            self.graph.trace(&Vec::from_iter(long.map(|(&node, _)| node)), computes);
        let ranks = Vec::from_iter(BTreeSet::from_iter(roots.iter().map(|node| node.0)));
        let since_wait = ranks
            .iter()
            .map(|&rank| self.ranks[rank as usize].seconds_since_wait)
            .reduce(f64::max)?;
        // One that waits as often as it is waited for is passing through a wait of its own.
        let time =
            Some(since_wait.min(self.longest(&waiters))).filter(|&time| time >= LONG_WAIT / 2.0)?;
        let (first, whom) = (&self.graph.waits[waiters.first()?].needs[0], self.with_hosts(&ranks));
        let is_alike = |node| self.graph.waits[node].needs[0].deed == first.deed;
        let what = match first.deed {
            Deed::Collective { .. } | Deed::Finalize if waiters.iter().all(is_alike) => {
                first.phrase(&whom)
            }
            _ if waiters.len() == 1 && first.rank().is_some_and(|rank| ranks == [rank]) => {
                first.phrase(&whom)
            }
            _ => format!("for {whom}"),
        };
        let (who, count) = Self::who(&waiters);
        let (verb, has) = (form(count, "waits", "wait"), form(ranks.len(), "has", "have"));
        let which = if what.ends_with(&whom) {
            "which".into()
        } else {
            format!("and {}", Ranks::from_iter(ranks.clone()).named())
        };
        let text = format!("{who} {verb} {what}, {which} {has} computed for {}", words::time(time));
        Some(Verdict { kind: Kind::Straggler, ranks, text })
    }

    fn running(&self) -> Verdict {
        let waiting = self.ranks.iter().filter(|it| it.state == State::Waiting).count();
        let computing = self.ranks.len() - waiting;
        let text = match self.ranks.iter().any(|it| it.queues.is_opaque) {
            true => {
                "running: every rank answers, but only bytelane's own PML shows what they wait for"
                    .into()
            }
            false => format!(
                "running: {computing} {}, and {waiting} {}",
                form(computing, "rank computes", "ranks compute"),
                form(waiting, "waits", "wait")
            ),
        };
        Verdict { kind: Kind::Running, ranks: Vec::new(), text }
    }

    fn longest(&self, waiters: &[Node]) -> f64 {
        waiters.iter().map(|node| self.graph.waits[node].seconds).fold(0.0, f64::max)
    }

    /// `rank 3` or `63 ranks`, and their number.
    fn who(nodes: &[Node]) -> (String, usize) {
        let ranks = Ranks::from_iter(nodes.iter().map(|node| node.0));
        (
            if ranks.count() == 1 { ranks.named() } else { format!("{} ranks", ranks.count()) },
            ranks.count(),
        )
    }

    /// Such as `rank 12 (node07)`.
    fn with_hosts(&self, ranks: &[u32]) -> String {
        let hosts =
            BTreeSet::from_iter(ranks.iter().map(|&rank| &self.ranks[rank as usize].identity.host));
        let named = Ranks::from_iter(ranks.iter().copied()).named();
        match Vec::from_iter(hosts.into_iter().filter(|host| !host.is_empty()))[..] {
            [] => named,
            [host] => format!("{named} ({})", host.escape_debug()),
            ref several => format!("{named} (on {} hosts)", several.len()),
        }
    }
}
