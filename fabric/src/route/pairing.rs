//! Pairs this process's NICs with a peer's.

use std::cmp::Reverse;
use std::net::IpAddr;

use super::card::{Card, Doors, Link, SPEED_DOUBLING};
use crate::socket_name;

/// The way to one peer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// The name, for [`AddressVector::insert`](crate::AddressVector::insert), of the peer's listening
    /// endpoint on the first pair.
    pub door: Vec<u8>,
    /// Indexes of our offers and of theirs, best first. There is at least one pair, and no NIC is in
    /// two. Large transfers are striped over all.
    pub pairs: Vec<(usize, usize)>,
}

/// Why two processes cannot talk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Obstacle {
    #[error("the providers differ")]
    Provider,
    #[error("the address formats differ")]
    AddressFormat,
    #[error("the network credentials differ")]
    Credentials,
    #[error("no interface leads to the peer (an address that both hosts have is no route)")]
    NoPair,
}

impl Obstacle {
    pub fn remedy(self) -> &'static str {
        match self {
            Self::Provider => "set BYTELANE_PROVIDERS to one that every host has",
            Self::AddressFormat | Self::NoPair => {
                "set BYTELANE_INTERFACES to interfaces or a subnet that join the hosts"
            }
            Self::Credentials => {
                "start both with the same PMI_GNI_PTAG, PMI_GNI_COOKIE and SLINGSHOT_VNIS; psm3 \
                 also needs one job key, unless BYTELANE_PROVIDERS excludes it"
            }
        }
    }
}

/// `own_addresses` are those of all of this host's interfaces.
pub(super) fn route(
    ours: &Card,
    theirs: &Card,
    own_addresses: &[IpAddr],
) -> Result<Route, Obstacle> {
    if ours.provider != theirs.provider {
        return Err(Obstacle::Provider);
    }
    if ours.credentials != theirs.credentials {
        return Err(Obstacle::Credentials);
    }
    match (&ours.doors, &theirs.doors) {
        (Doors::Ip(near), Doors::Ip(far)) => {
            let possible = possible_pairs(near, far, own_addresses, ours.stack == theirs.stack)?;
            let pairs = best_pairs(near, far, possible);
            Ok(Route { door: socket_name::of(far[pairs[0].1].socket()), pairs })
        }
        (
            Doors::Opaque { format, count, .. },
            Doors::Opaque { format: their_format, count: their_count, first },
        ) if format == their_format => {
            let pairs = (0..*count.min(their_count)).map(|at| (at, at)).collect();
            Ok(Route { door: first.clone(), pairs })
        }
        _ => Err(Obstacle::AddressFormat),
    }
}

/// All pairs between which packets might pass; at least one.
fn possible_pairs(
    near: &[Link],
    far: &[Link],
    own_addresses: &[IpAddr],
    share_stack: bool,
) -> Result<Vec<(usize, usize)>, Obstacle> {
    let mut pairs: Vec<_> =
        (0..near.len()).flat_map(|ours| (0..far.len()).map(move |theirs| (ours, theirs))).collect();
    pairs.retain(|&(ours, theirs)| near[ours].socket().is_ipv4() == far[theirs].socket().is_ipv4());
    if pairs.is_empty() {
        return Err(Obstacle::AddressFormat);
    }
    // A subnet in which two hosts have the same address exists once on each.
    let is_host_local = |link: &Link| {
        let ip = link.address.addr();
        let mut doubled = far.iter().filter(|link| own_addresses.contains(&link.address.addr()));
        // The kernel sends to a narrower subnet within it by that subnet's own interface.
        let covers = |doubled: &Link| {
            doubled.address.contains(&ip)
                && (doubled.address.addr() == ip
                    || link.address.prefix_len() <= doubled.address.prefix_len())
        };
        ip.is_loopback() || doubled.any(covers)
    };
    pairs.retain(|&(ours, theirs)| {
        share_stack || !(is_host_local(&near[ours]) || is_host_local(&far[theirs]))
    });
    if pairs.is_empty() { Err(Obstacle::NoPair) } else { Ok(pairs) }
}

/// The best pair, and those that are worth striping over with it.
fn best_pairs(
    near: &[Link],
    far: &[Link],
    mut possible: Vec<(usize, usize)>,
) -> Vec<(usize, usize)> {
    let speed = |(ours, theirs): (usize, usize)| near[ours].speed.min(far[theirs].speed);
    let is_routed = |(ours, theirs): (usize, usize)| {
        let (ours, theirs) = (near[ours].address, far[theirs].address);
        !(ours.contains(&theirs.addr()) && theirs.contains(&ours.addr()))
    };
    // No part of the key depends on which side is ours, so both sides find the same pairs.
    possible.sort_by_key(|&pair| {
        let (ours, theirs) = (near[pair.0].address.addr(), far[pair.1].address.addr());
        (is_routed(pair), pair.0 + pair.1, Reverse(speed(pair)), ours.min(theirs), ours.max(theirs))
    });
    let mut pairs = vec![possible[0]];
    for pair in possible {
        let is_free = pairs.iter().all(|taken| taken.0 != pair.0 && taken.1 != pair.1);
        // Equal stripes end with the slowest, so a link of under half the speed costs time.
        let keeps_up = speed(pair).abs_diff(speed(pairs[0])) < SPEED_DOUBLING;
        if is_free && keeps_up && !is_routed(pair) {
            pairs.push(pair);
        }
    }
    pairs
}
