//! The form for people. Ranks in the same state share a line, so that any job fits a screen.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use bytelane_status::words::{self, form};
use bytelane_status::{Deed, Need, Peer, Ranks, Snapshot, State, Status};

use super::Job;
use crate::columns;

/// Of ranks, before some say less, and of unmatched messages.
const MOST_LINES: usize = 12;
const MOST_UNMATCHED: usize = 4;

/// Of one wait.
const MOST_NEEDS: usize = 2;

/// How a line names a peer.
#[derive(Clone, Copy)]
enum Naming {
    Absolute,
    /// Such as `rank r+1`, which the ranks of a ring or a grid share.
    Relative,
}

/// A text, and the places in the job's list of the ranks that it fits.
type Line = (String, Vec<usize>);

pub fn write(out: &mut impl Write, jobs: &[Job]) -> io::Result<()> {
    let [job] = jobs else { return list(out, jobs) };
    writeln!(out, "{}\n\n{}", job.status.verdict.text, heading(job))?;
    let ranks = &job.status.ranks;
    let numbers =
        |places: &[usize]| Ranks::from_iter(places.iter().map(|&at| ranks[at].identity.rank));
    let mut rows = vec![["RANKS", "TIME", "STATE"].map(String::from).to_vec()];
    for (text, places) in state_lines(&job.status) {
        let longest = places.iter().filter_map(|&at| ranks[at].seconds()).reduce(f64::max);
        rows.push(vec![
            numbers(&places).to_string(),
            longest.map(words::time).unwrap_or_default(),
            text,
        ]);
    }
    columns::write(out, &rows)?;

    let mut unmatched = group(ranks, |at, naming| unmatched(&ranks[at], naming));
    unmatched.retain(|line| !line.0.is_empty());
    if !unmatched.is_empty() {
        writeln!(out, "\nMessages that no receive has matched:")?;
    }
    let rest = unmatched.split_off(unmatched.len().min(MOST_UNMATCHED));
    let rest = Vec::from_iter(rest.into_iter().flat_map(|line| line.1));
    unmatched.extend((!rest.is_empty()).then(|| ("others, which --json lists".into(), rest)));
    unmatched
        .iter()
        .try_for_each(|(text, places)| writeln!(out, "at {}: {text}", numbers(places).named()))
}

fn list(out: &mut impl Write, jobs: &[Job]) -> io::Result<()> {
    for job in jobs {
        writeln!(out, "{}\n  {}\n", job.status.verdict.text, heading(job))?;
    }
    match jobs.first() {
        Some(job) => {
            writeln!(out, "To see the ranks of one job, name it: bytelane status {}", job.id)
        }
        None => writeln!(out, "None of your jobs on this node runs on bytelane."),
    }
}

fn heading(job: &Job) -> String {
    let Some(Snapshot { identity, .. }) = job.status.ranks.iter().find(|it| it.has_answered())
    else {
        return format!("Job {}", job.id);
    };
    let hosts = job.status.ranks.iter().map(|it| &it.identity.host).filter(|it| !it.is_empty());
    let place = match BTreeSet::from_iter(hosts).len() {
        1 => identity.host.escape_debug().to_string(),
        count => format!("{count} hosts"),
    };
    let (program, size) = (identity.program.escape_debug(), identity.size);
    format!("Job {}: {program}, {size} {} on {place}", job.id, form(size as usize, "rank", "ranks"))
}

fn state_lines(status: &Status) -> Vec<Line> {
    let (ranks, awaited) = (&status.ranks, status.awaited());
    let mut lines = group(ranks, |at, naming| state(&ranks[at], &awaited[at], naming));
    if lines.len() > MOST_LINES {
        let is_at_fault =
            |&at: &usize| status.verdict.ranks.binary_search(&ranks[at].identity.rank).is_ok();
        lines.sort_by_cached_key(|line| (!line.1.iter().any(is_at_fault), Reverse(line.1.len())));
        let rest = lines.split_off(MOST_LINES - 4).into_iter().flat_map(|line| line.1);
        lines.extend(collect(rest.map(|at| (brief_state(&ranks[at]), at))));
        lines.sort_by_key(|line| line.1[0]);
    }
    lines
}

/// Each rank takes the naming that it shares with more of the others.
fn group(ranks: &[Snapshot], describe: impl Fn(usize, Naming) -> String) -> Vec<Line> {
    let texts = Vec::from_iter(
        (0..ranks.len()).map(|at| [Naming::Relative, Naming::Absolute].map(|it| describe(at, it))),
    );
    let mut counts = BTreeMap::<&str, usize>::new();
    texts.iter().flatten().for_each(|text| *counts.entry(text).or_default() += 1);
    // Two ranks are easier to read of on lines of their own.
    let choose = |[relative, absolute]: &[String; 2]| {
        if counts[&**relative] > counts[&**absolute].max(2) {
            relative.clone()
        } else {
            absolute.clone()
        }
    };
    collect(texts.iter().map(choose).zip(0..))
}

fn collect(texts: impl Iterator<Item = (String, usize)>) -> Vec<Line> {
    let mut lines = BTreeMap::<String, Vec<usize>>::new();
    texts.for_each(|(text, at)| lines.entry(text).or_default().push(at));
    let mut lines = Vec::from_iter(lines);
    lines.sort_by_key(|line| line.1[0]);
    lines
}

fn state(rank: &Snapshot, awaited: &[Ranks], naming: Naming) -> String {
    let Some(wait) = rank.chief_wait() else { return brief_state(rank) };
    let phrase = |(need, awaited): (&Need, &Ranks)| {
        let peer = match (&need.deed, need.peer) {
            (Deed::Collective { .. } | Deed::Finalize, _) if awaited.count() == 0 => String::new(),
            (Deed::Collective { .. } | Deed::Finalize, _) => awaited.named(),
            (_, Peer::Rank(peer, _)) => name(rank, peer, naming),
            (_, Peer::Any) => "any rank".into(),
            (_, Peer::Unknown) => "another job".into(),
        };
        let room = need.bytes.filter(|_| need.deed == Deed::Receive);
        need.phrase(&peer)
            + &room.map(|bytes| format!(" (up to {})", words::bytes(bytes))).unwrap_or_default()
    };
    let phrases = wait.needs.iter().zip(awaited).take(MOST_NEEDS).map(phrase);
    let phrases = phrases.chain((wait.needs.len() > MOST_NEEDS).then(|| "for more".into()));
    let threads = match rank.waits.len() - 1 {
        0 => String::new(),
        others => format!("; {others} more {}", form(others, "thread waits", "threads wait")),
    };
    format!(
        "waiting {}{threads}",
        columns::join(phrases, if wait.terms.needs_all { ", and " } else { ", or " })
    )
}

fn brief_state(rank: &Snapshot) -> String {
    match (rank.state, rank.chief_wait().and_then(|wait| wait.needs.first())) {
        (State::Gone, _) => "gone".into(),
        (State::Stopped, _) => "stopped, or cut off".into(),
        (_, Some(need)) => format!("waiting in {}; --json has the details", need.deed.name()),
        _ if rank.queues.is_opaque => "computing, or waiting in another PML".into(),
        _ => "computing".into(),
    }
}

/// Empty if it has none.
fn unmatched(rank: &Snapshot, naming: Naming) -> String {
    let kinds = &rank.queues.unmatched;
    let phrases = kinds.iter().take(MOST_NEEDS).map(|kind| {
        let source = kind.source.map_or("another job".into(), |source| name(rank, source, naming));
        let place = kind
            .context
            .filter(|&context| context != 0)
            .map(|context| format!(" on communicator {context}"));
        format!(
            "{} with tag {} from {source}{} ({})",
            kind.count,
            kind.tag,
            place.unwrap_or_default(),
            words::bytes(kind.bytes)
        )
    });
    columns::join(phrases.chain((kinds.len() > MOST_NEEDS).then(|| "and more".into())), ", ")
}

fn name(own: &Snapshot, peer: u32, naming: Naming) -> String {
    let size = i64::from(own.identity.size.max(1));
    let offset =
        (i64::from(peer) - i64::from(own.identity.rank) + size / 2).rem_euclid(size) - size / 2;
    match naming {
        Naming::Absolute => format!("rank {peer}"),
        Naming::Relative => format!("rank r{offset:+}"),
    }
}

#[cfg(test)]
mod tests {
    use bytelane_status::{Identity, Kind, Verdict, Wait};
    use serde_json::json;

    use super::*;

    /// In a job of 1,000, where each waits for the given rank and tag.
    fn text(awaited: impl Fn(u32) -> (u32, i32)) -> String {
        let snapshot = |rank| {
            let (peer, tag) = awaited(rank);
            let needs =
                vec![Need { tag: Some(tag), ..Need::new(Deed::Receive, Peer::Rank(peer, 0)) }];
            let identity =
                Identity { rank, size: 1000, program: "a\x1b[2Jb".into(), ..Identity::default() };
            Snapshot {
                identity,
                state: State::Waiting,
                waits: vec![Wait { needs, ..Wait::default() }],
                ..Snapshot::default()
            }
        };
        let verdict = Verdict { kind: Kind::Deadlock, ranks: vec![777], text: String::new() };
        let ranks = Vec::from_iter((0..1000).map(snapshot));
        let status =
            json!({ "verdict": verdict, "ranks": ranks, "is_alarming": true, "is_settled": true });
        let (job, mut out) =
            (Job { id: "1".into(), status: serde_json::from_value(status).unwrap() }, Vec::new());
        write(&mut out, &[job]).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_thousand_ranks_fit_a_screen() {
        assert!(
            text(|rank| ((rank + 1) % 1000, 5))
                .ends_with("0-999  0 us  waiting for tag 5 from rank r+1\n")
        );
        assert!(text(|_| (3, 5)).ends_with("0-999  0 us  waiting for tag 5 from rank 3\n"));
        let all_differ = text(|rank| (rank * 7 % 1000, rank as i32));
        assert!(
            all_differ.lines().count() < 24 && all_differ.contains("tag 777 from rank 439"),
            "{all_differ}"
        );
        assert!(!all_differ.contains('\x1b'));
    }
}
