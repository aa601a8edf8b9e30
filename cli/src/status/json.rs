//! The form for programs.

use std::io::{self, Write};

use bytelane_status::{Need, Ranks, Snapshot};
use serde_json::{Value, json};

use super::Job;

pub fn write(out: &mut impl Write, jobs: &[Job], on_one_line: bool) -> io::Result<()> {
    let document = json!({ "jobs": Vec::from_iter(jobs.iter().map(job)) });
    if on_one_line { writeln!(out, "{document}") } else { writeln!(out, "{document:#}") }
}

fn job(job: &Job) -> Value {
    let ranks = job.status.ranks.iter().zip(job.status.awaited());
    json!({
        "id": job.id,
        "program": job.status.ranks.iter().find(|it| it.has_answered()).map(|it| &it.identity.program),
        "verdict": job.status.verdict,
        "ranks": Vec::from_iter(ranks.map(|(snapshot, awaited)| rank(snapshot, &awaited))),
    })
}

fn rank(snapshot: &Snapshot, awaited: &[Ranks]) -> Value {
    let (identity, needs) =
        (&snapshot.identity, snapshot.chief_wait().into_iter().flat_map(|it| &it.needs));
    json!({
        "rank": identity.rank,
        "host": Some(&identity.host).filter(|host| !host.is_empty()),
        "pid": snapshot.has_answered().then_some(identity.pid),
        "state": snapshot.state,
        "seconds": snapshot.seconds(),
        "waits": Vec::from_iter(needs.zip(awaited).map(wait)),
        "unmatched": snapshot.queues.unmatched,
    })
}

fn wait((need, awaited): (&Need, &Ranks)) -> Value {
    json!({
        "call": need.deed.name(),
        "communicator": need.communicator.as_ref().map(|it| json!({ "context": it.context, "name": it.name })),
        "peer": need.rank(),
        "tag": need.tag,
        "bytes": need.bytes,
        "awaited": Vec::from_iter(awaited.iter()),
    })
}
