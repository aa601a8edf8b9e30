//! A job's figures, from those of its ranks. The JSON form is these types.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bytelane_status::{Profile, Tally, Usage};
use serde::Serialize;

use super::{advice, blame};

#[derive(Serialize)]
pub struct Summary {
    pub program: String,
    pub size: u32,
    /// The longest that any rank ran.
    pub seconds: f64,
    /// Those that have left no profile, and those that did not reach their regular end.
    pub missing: Vec<u32>,
    pub cut_short: Vec<u32>,
    /// False under another PML.
    pub has_waits: bool,
    pub ranks: Vec<Rank>,
    /// `from` waited for `to`.
    pub waits: Vec<Pair<f64>>,
    /// The longest first.
    pub calls: Vec<Call>,
    /// In bytes.
    pub traffic: Vec<Pair<u64>>,
    pub sizes: Vec<Size>,
    pub collectives: BTreeMap<String, Tally>,
    /// The busiest first.
    pub paths: Vec<Path>,
    pub advice: Vec<String>,
}

/// Its times are in seconds.
#[derive(Serialize)]
pub struct Rank {
    pub rank: u32,
    pub host: String,
    pub computing: f64,
    pub waiting: f64,
    /// How long others waited because of it.
    pub caused: f64,
}

#[derive(Serialize)]
pub struct Pair<T> {
    pub from: u32,
    pub to: u32,
    pub amount: T,
}

#[derive(Serialize)]
pub struct Call {
    pub call: String,
    pub communicator: Option<String>,
    /// Of all ranks together.
    pub seconds: f64,
}

/// The messages that are longer than half of `up_to`.
#[derive(Serialize)]
pub struct Size {
    pub up_to: u64,
    #[serde(flatten)]
    pub messages: Tally,
}

#[derive(Default, Serialize)]
pub struct Path {
    pub path: String,
    /// Of devices, each way.
    pub pairs: u64,
    pub bytes: u64,
    pub fallbacks: u64,
}

impl Summary {
    /// `profiles` are of one job, in order, and at least one.
    pub fn of(profiles: &[Profile]) -> Self {
        let (first, number) = (&profiles[0].identity, |it: &Profile| it.identity.rank);
        let mut usage = Usage::default();
        profiles.iter().for_each(|it| usage.add(&it.usage));
        let sizes =
            (0..).zip(usage.sizes).map(|(power, messages)| Size { up_to: 1 << power, messages });
        let waits = profiles.iter().flat_map(|it| {
            it.waited_for.iter().map(move |(&to, &amount)| Pair { from: number(it), to, amount })
        });
        let summary = Self {
            program: first.program.clone(),
            size: first.size,
            seconds: profiles.iter().map(|it| it.seconds).fold(0.0, f64::max),
            missing: (0..first.size)
                .filter(|rank| profiles.binary_search_by_key(rank, number).is_err())
                .collect(),
            cut_short: profiles.iter().filter(|it| !it.is_complete).map(number).collect(),
            has_waits: profiles.iter().all(|it| !it.is_opaque),
            ranks: ranks(profiles),
            waits: waits.collect(),
            calls: calls(profiles),
            traffic: traffic(profiles),
            sizes: sizes.filter(|size| size.messages.count > 0).collect(),
            collectives: usage.collectives,
            paths: paths(profiles),
            advice: Vec::new(),
        };
        Self { advice: advice::of(&summary), ..summary }
    }

    pub fn rank(&self, rank: u32) -> Option<&Rank> {
        self.ranks.binary_search_by_key(&rank, |it| it.rank).ok().map(|at| &self.ranks[at])
    }

    /// Of all ranks together.
    pub fn total(&self, seconds: impl Fn(&Rank) -> f64) -> f64 {
        self.ranks.iter().map(seconds).sum()
    }

    /// What part of all ranks' time so many seconds are.
    pub fn share(&self, seconds: f64) -> f64 {
        seconds / self.total(|it| it.computing + it.waiting).max(f64::MIN_POSITIVE)
    }

    /// Those that caused any waiting, the worst first.
    pub fn causes(&self) -> Vec<&Rank> {
        let mut ranks = Vec::from_iter(self.ranks.iter().filter(|it| it.caused > 0.0));
        ranks.sort_by(|a, b| b.caused.total_cmp(&a.caused));
        ranks
    }
}

fn ranks(profiles: &[Profile]) -> Vec<Rank> {
    let caused = blame::caused(profiles, profiles[0].identity.size as usize);
    let rank = |it: &Profile| Rank {
        rank: it.identity.rank,
        host: it.identity.host.clone(),
        computing: (it.seconds - it.waiting()).max(0.0),
        waiting: it.waiting(),
        caused: caused[it.identity.rank as usize],
    };
    profiles.iter().map(rank).collect()
}

fn calls(profiles: &[Profile]) -> Vec<Call> {
    let mut sums = BTreeMap::<_, f64>::new();
    for (call, communicator, seconds) in profiles.iter().flat_map(|it| &it.waited_in) {
        *sums.entry((call.clone(), communicator.clone())).or_default() += seconds;
    }
    let mut calls = Vec::from_iter(sums.into_iter().map(|((call, communicator), seconds)| Call {
        call,
        communicator,
        seconds,
    }));
    calls.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    calls
}

fn traffic(profiles: &[Profile]) -> Vec<Pair<u64>> {
    let mut sums = BTreeMap::<_, u64>::new();
    for (own, flow) in
        profiles.iter().flat_map(|it| it.flows.iter().map(|flow| (it.identity.rank, flow)))
    {
        for (pair, bytes) in [((own, flow.rank), flow.sent), ((flow.rank, own), flow.fetched)] {
            let sum = sums.entry(pair).or_default();
            *sum = sum.saturating_add(bytes);
        }
    }
    sums.into_iter()
        .filter(|sum| sum.1 > 0)
        .map(|((from, to), amount)| Pair { from, to, amount })
        .collect()
}

fn paths(profiles: &[Profile]) -> Vec<Path> {
    let mut paths = BTreeMap::<_, Path>::new();
    for flow in profiles.iter().flat_map(|it| &it.flows) {
        let path = paths
            .entry(&flow.path)
            .or_insert_with(|| Path { path: flow.path.clone(), ..Path::default() });
        path.pairs += 1;
        path.bytes = path.bytes.saturating_add(flow.sent).saturating_add(flow.fetched);
        path.fallbacks = path.fallbacks.saturating_add(flow.fallbacks);
    }
    let mut paths = Vec::from_iter(paths.into_values());
    paths.sort_by_key(|path| Reverse(path.bytes));
    paths
}
