//! Whether each of some hosts can reach every other, as a job's ranks would.

use std::collections::BTreeMap;
use std::fs;

use anyhow::Result;
use bytelane::{Error, Job, Tag};

use super::check::{Finding, Status};
use super::job::Launcher;
use super::rank;
use super::trial::Trial;
use crate::columns::join;

/// Long enough for every path to be tried, and well within a trial's limit.
const PEER_TIMEOUT: &str = "8s";

/// A send of this length ends only once the receiver has fetched it.
const LENGTH: usize = 256 << 10;

pub fn check(launcher: &Launcher, hosts: &[String]) -> Vec<Finding> {
    let trial = Trial::of(launcher.on_hosts(hosts).arg("--route-rank"));
    let host = |rank: usize| trial.fact(&format!("host {rank}")).unwrap_or("?");
    let mut pairs = BTreeMap::<_, Vec<_>>::new();
    for (from, to) in (0..hosts.len()).flat_map(|from| (0..hosts.len()).map(move |to| (from, to))) {
        let outcome = match (trial.fact(&format!("route {from} {to}")), trial.route(from, to)) {
            _ if from == to => continue,
            (Some(rank::DELIVERED), route) => Ok(route.unwrap_or("it works")),
            (Some(error), _) => Err(error),
            (None, _) => {
                let remedy = format!(
                    "see that `mpirun --host {} hostname` works, and that each host has bytelane at this path",
                    hosts.join(",")
                );
                return vec![Finding::failed(trial.explain("the job"), remedy)];
            }
        };
        pairs.entry(outcome).or_default().push(format!("{} to {}", host(from), host(to)));
    }
    let finding = |(outcome, pairs): (Result<&str, &str>, Vec<String>)| match (
        outcome,
        join(pairs, ", "),
    ) {
        (Ok(route), pairs) if route.contains("after trying") => Finding::warning(
            format!("{pairs}: {route}"),
            "repair the paths that failed, or leave them out of BYTELANE_INTERFACES",
        ),
        (Ok(route), pairs) => Finding::ok(format!("{pairs}: {route}")),
        (Err(error), pairs) => Finding::failed(
            format!("{pairs}: {error}"),
            "give the hosts a route to each other; behind a firewall, set BYTELANE_PORTS to a range that it passes",
        ),
    };
    let mut findings = Vec::from_iter(pairs.into_iter().map(finding));
    findings.sort_by_key(|it| (it.status != Status::Failed, it.status != Status::Warning));
    findings
}

pub fn be_a_rank() -> Result<()> {
    let job = Job::builder().set("peer_timeout", PEER_TIMEOUT).set("report", "on").join()?;
    let (mut device, own) = (job.device(0)?, job.rank());
    rank::state(&format!("host {own}"), fs::read_to_string("/proc/sys/kernel/hostname")?.trim())?;
    let mut post = |peer| {
        let buffer = device.buffer(LENGTH)?;
        device.post_send(peer, Tag::new(0), buffer).map_err(Error::from)
    };
    let tickets =
        Vec::from_iter((0..job.size()).filter(|&peer| peer != own).map(|peer| (peer, post(peer))));
    for (peer, ticket) in tickets {
        let sent = ticket.and_then(|ticket| device.wait(ticket).map_err(Error::from));
        rank::state(
            &format!("route {own} {peer}"),
            sent.map_or_else(|it| it.to_string(), |_| rank::DELIVERED.into()),
        )?;
    }
    drop(device);
    _ = job.leave();
    Ok(())
}
