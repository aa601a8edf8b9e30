//! Pairs this process's addresses with a peer's, and ranks the pairs that the routing table allows.

use std::cmp::Reverse;
use std::net::IpAddr;

use super::MAX_PATHS;
use super::card::{Card, Doors, Link, StackId};
use super::grade::Grade;
use super::wiring::Backing;
use crate::socket_name;

/// The ways that may lead to one peer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// One to [`MAX_PATHS`], best first.
    pub pairs: Vec<Pair>,
    /// There is nothing to choose: all the pairs are for use.
    pub is_certain: bool,
    /// Equal for the peers of one host.
    pub stack: StackId,
}

/// One of this process's endpoints, and one of a peer's.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pair {
    /// The index of our offer.
    pub near: usize,
    /// The index of theirs.
    pub far: usize,
    /// The name of theirs, for [`AddressVector::insert`](crate::AddressVector::insert). Outside IP
    /// networks, only the first pair has one.
    pub door: Option<Vec<u8>>,
    /// How good it is if it works.
    pub grade: Grade,
}

/// Why two processes cannot talk.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Obstacle {
    #[error("the providers differ")]
    Provider,
    #[error("the address formats differ")]
    AddressFormat,
    #[error("the network credentials differ")]
    Credentials,
    #[error("no interface leads to the peer ({0})")]
    NoPair(String),
}

impl Obstacle {
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::Provider => "set BYTELANE_PROVIDERS to one that every host has",
            Self::AddressFormat | Self::NoPair(_) => {
                "set BYTELANE_INTERFACES to interfaces or a subnet that join the hosts"
            }
            Self::Credentials => {
                "start both with the same PMI_GNI_PTAG, PMI_GNI_COOKIE and SLINGSHOT_VNIS; psm3 \
                 also needs one job key, unless BYTELANE_PROVIDERS excludes it"
            }
        }
    }
}

/// How packets from one of our addresses would leave for another host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    /// By the interface of that address.
    Own,
    /// By the interface of the address with this index.
    Other(usize),
    /// By one that was not chosen.
    Unchosen,
    None,
}

/// What only the machine knows.
pub(super) trait Surroundings {
    /// Whether any interface has it, chosen or not.
    fn is_own(&self, address: IpAddr) -> bool;

    fn way(&self, near: usize, to: IpAddr) -> Way;
}

pub(super) fn route(
    ours: &Card,
    theirs: &Card,
    host: &impl Surroundings,
) -> Result<Route, Obstacle> {
    if ours.provider != theirs.provider {
        return Err(Obstacle::Provider);
    }
    if ours.credentials != theirs.credentials {
        return Err(Obstacle::Credentials);
    }
    let (pairs, is_certain) = match (&ours.doors, &theirs.doors) {
        (Doors::Ip(near), Doors::Ip(far)) if ours.stack == theirs.stack => {
            let pairs = ranked(near, far, |_, _| Ok(Way::Own))?;
            (Grade::stripes(pairs.into_iter().map(|pair| (pair.clone(), pair.grade))), true)
        }
        (Doors::Ip(near), Doors::Ip(far)) => {
            let pairs =
                ranked(near, far, |at, to| way_between_hosts(host, (at, &near[at]), to, far))?;
            let is_only_one = pairs.len() == 1;
            (pairs, is_only_one)
        }
        (
            Doors::Opaque { format, count, .. },
            Doors::Opaque { format: their_format, count: their_count, first },
        ) if format == their_format => {
            let pair = |at| {
                let grade = Grade { nics: [at as u8; 2], ..Grade::default() };
                Pair { near: at, far: at, door: (at == 0).then(|| first.clone()), grade }
            };
            ((0..*count.min(their_count)).map(pair).collect(), true)
        }
        _ => return Err(Obstacle::AddressFormat),
    };
    Ok(Route { pairs, is_certain, stack: theirs.stack })
}

fn way_between_hosts(
    host: &impl Surroundings,
    (near, from): (usize, &Link),
    to: &Link,
    theirs: &[Link],
) -> Result<Way, &'static str> {
    let (source, target) = (from.address.addr(), to.address.addr());
    if target.is_loopback() || host.is_own(target) {
        return Err("this host has that address too");
    }
    if source.is_loopback() || theirs.iter().any(|link| link.address.addr() == source) {
        return Err("the peer could not answer this host's address, which it has too");
    }
    match host.way(near, target) {
        // A subnet that both are on has no route only while its link is down.
        Way::None if !from.address.contains(&target) => Err("the routing table has no way there"),
        way => Ok(way),
    }
}

fn ranked(
    near: &[Link],
    far: &[Link],
    way: impl Fn(usize, &Link) -> Result<Way, &'static str>,
) -> Result<Vec<Pair>, Obstacle> {
    let (mut pairs, mut refusals) = (Vec::new(), Vec::new());
    for (theirs, to) in far.iter().enumerate() {
        for (ours, from) in near.iter().enumerate() {
            let (source, target) = (from.address.addr(), to.address.addr());
            let way = match way(ours, to) {
                _ if source.is_ipv4() != target.is_ipv4() => continue,
                Ok(way) => way,
                Err(why) => {
                    refusals.push(format!("{source} to {target}: {why}"));
                    continue;
                }
            };
            let exit = match way {
                Way::Own | Way::None => *from,
                Way::Other(index) => near[index],
                Way::Unchosen => Link {
                    speed: 0,
                    backing: Backing::Tunnel,
                    nic: u8::MAX,
                    preference: u8::MAX,
                    ..*from
                },
            };
            // Answers come in by the interface of the source, whichever way the packets leave.
            let backing = from.backing.max(exit.backing).max(to.backing);
            let speed = from.speed.min(exit.speed).min(to.speed);
            let preference =
                u32::from(from.preference.max(exit.preference)) + u32::from(to.preference);
            let is_routed = !(from.address.contains(&target) && to.address.contains(&source));
            let merit = (preference, backing, Reverse(speed), way != Way::Own, is_routed);
            // It does not depend on which side is ours, so both sides find the same.
            let tie = (target.is_ipv6(), ours + theirs, source.min(target), source.max(target));
            let (door, grade) =
                (socket_name::of(to.socket()), Grade { backing, speed, nics: [exit.nic, to.nic] });
            pairs.push(((merit, tie), Pair { near: ours, far: theirs, door: Some(door), grade }));
        }
    }
    pairs.sort_by_key(|&(key, _)| key);
    match (&pairs[..], &refusals[..]) {
        ([], []) => Err(Obstacle::AddressFormat),
        ([], _) => Err(Obstacle::NoPair(refusals.join("; "))),
        _ => Ok(pairs.into_iter().take(MAX_PATHS).map(|(_, pair)| pair).collect()),
    }
}
