//! What the figures suggest. Each rule gives its evidence, and stays silent without it.

use std::collections::BTreeMap;

use bytelane_status::Ranks;
use bytelane_status::words::{bytes, form, percent, time};

use super::summary::{Pair, Summary};

/// Of all ranks' time. Less is not worth a change.
const NOTABLE_SHARE: f64 = 0.1;

/// Traffic that is worth moving to a faster path.
const HEAVY: u64 = 16 << 20;

/// Messages up to this length cost about what an empty one does.
const SHORT: u64 = 256;
/// For one rank. So many take a notable share of its time, even within a node.
const MANY_PER_SECOND: f64 = 500_000.0;

/// From this length on, one copy beats two.
const LONG: u64 = 64 << 10;

pub fn of(job: &Summary) -> Vec<String> {
    let rules = [
        stragglers,
        heavy_pairs_apart,
        denied_single_copy,
        failed_routes,
        tcp,
        short_messages,
        barriers,
    ];
    rules.iter().filter_map(|rule| rule(job)).collect()
}

fn waits_much(job: &Summary) -> bool {
    job.share(job.total(|it| it.waiting)) >= 2.0 * NOTABLE_SHARE
}

fn stragglers(job: &Summary) -> Option<String> {
    let mut times = Vec::from_iter(job.ranks.iter().map(|it| it.computing));
    times.sort_by(f64::total_cmp);
    let (median, mut slow) = (times[(times.len() - 1) / 2], job.causes());
    let worst = slow.first()?.caused;
    slow.retain(|it| {
        it.computing > median * (1.0 + 2.0 * NOTABLE_SHARE) && it.caused > worst / 10.0
    });
    let (first, caused) = (slow.first()?, slow.iter().map(|it| it.caused).sum::<f64>());
    let (ranks, it) =
        (Ranks::from_iter(slow.iter().map(|it| it.rank)), form(slow.len(), "it", "them"));
    (job.share(caused) >= NOTABLE_SHARE).then(|| {
        format!(
            "Others wait for {}, for {} of the job's time. Rank {} ({}) computed for {}, and the median rank for {}. \
             Give {it} less work, or check that nothing else runs on the same cores.",
            ranks.named(), percent(job.share(caused)), first.rank, first.host, time(first.computing), time(median)
        )
    })
}

/// A pair is heavy if it has most of what its sender sends. In an all-to-all, no order would help.
fn heavy_pairs_apart(job: &Summary) -> Option<String> {
    let (mut sent, mut peers) = (BTreeMap::<u32, f64>::new(), BTreeMap::<&str, usize>::new());
    job.traffic.iter().for_each(|pair| *sent.entry(pair.from).or_default() += pair.amount as f64);
    job.ranks.iter().for_each(|rank| *peers.entry(&rank.host).or_default() += 1);
    let hosts = |pair: &Pair<u64>| Some((&*job.rank(pair.from)?.host, &*job.rank(pair.to)?.host));
    let could_move = |pair| hosts(pair).is_some_and(|(near, far)| near != far && peers[near] > 1);
    let heavy = Vec::from_iter(
        job.traffic.iter().filter(|it| could_move(it) && it.amount as f64 >= 0.45 * sent[&it.from]),
    );
    let (sum, worst) = (
        heavy.iter().map(|it| it.amount as f64).sum::<f64>(),
        heavy.iter().max_by_key(|it| it.amount)?,
    );
    let (share, (near, far)) = (sum / sent.values().sum::<f64>(), hosts(worst)?);
    (sum >= HEAVY as f64 && share > 0.55).then(|| {
        format!(
            "Heavy pairs are on different hosts, with {} of all bytes: rank {} ({near}) sent {} to rank {} ({far}). \
             Put such pairs on one host, with --map-by or a rank file.",
            percent(share), worst.from, bytes(worst.amount), worst.to
        )
    })
}

fn denied_single_copy(job: &Summary) -> Option<String> {
    let path = job.paths.iter().find(|it| it.path.contains("two copies") && it.bytes >= HEAVY)?;
    let (_, cause) = path.path.split_once("two copies")?;
    let has_long = path.fallbacks > 0 || job.sizes.iter().any(|size| size.up_to >= LONG);
    has_long.then(|| {
        format!(
            "A single copy was denied on a path that carried {}, so long messages took two copies{cause}. \
             `bytelane doctor` names the remedy.",
            bytes(path.bytes)
        )
    })
}

fn failed_routes(job: &Summary) -> Option<String> {
    let (_, trials) = job.paths.iter().find_map(|it| it.path.split_once("after trying "))?;
    Some(format!("Some routes did not work ({trials}). `bytelane doctor --hosts` tries them all."))
}

fn tcp(job: &Summary) -> Option<String> {
    let is_tcp =
        |path: &str| ["fabric, tcp", "fabric, net"].iter().any(|start| path.starts_with(start));
    let sum = job
        .paths
        .iter()
        .filter(|it| is_tcp(&it.path))
        .fold(0u64, |sum, it| sum.saturating_add(it.bytes));
    (sum >= HEAVY && waits_much(job) && stragglers(job).is_none()).then(|| {
        format!(
            "{} went over TCP, and the ranks waited for {} of their time. If the hosts have an RDMA network, \
             `bytelane info` shows whether libfabric offers it.",
            bytes(sum), percent(job.share(job.total(|it| it.waiting)))
        )
    })
}

fn short_messages(job: &Summary) -> Option<String> {
    let short =
        job.sizes.iter().filter(|size| size.up_to <= SHORT).map(|size| size.messages.count as f64);
    let rate = short.sum::<f64>() / job.total(|it| it.computing + it.waiting);
    (rate >= MANY_PER_SECOND).then(|| {
        format!("Each rank sent {rate:.0} messages a second of {SHORT} B or less. Fewer and longer ones would cost less.")
    })
}

fn barriers(job: &Summary) -> Option<String> {
    let share =
        job.share(job.calls.iter().filter(|it| it.call == "barrier").map(|it| it.seconds).sum());
    (share >= 2.0 * NOTABLE_SHARE && stragglers(job).is_none()).then(|| {
        format!("Barriers take {} of the job's time. Messages keep their order without them, so many can go.", percent(share))
    })
}
