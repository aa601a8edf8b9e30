use std::collections::BTreeSet;
use std::net::IpAddr;

use proptest::prelude::*;
use proptest::sample::subsequence;

use super::{Card, Doors, Link, ProviderId, card, efa_card, links, seeded};
use crate::route::pairing::{self, Obstacle, Surroundings, Way};
use crate::route::wiring::Backing;
use crate::{Grade, Route, socket_name};

fn route(ours: &Card, theirs: &Card) -> Result<Route, Obstacle> {
    pairing::route(ours, theirs, ours)
}

/// The pairs that are used if all work.
fn used(route: &Route) -> Vec<(usize, usize)> {
    Grade::stripes(route.pairs.iter().map(|pair| ((pair.near, pair.far), pair.grade)))
}

/// A host on which every address sends by its own interface, or none can send at all.
impl Surroundings for Way {
    fn is_own(&self, address: IpAddr) -> bool {
        address == IpAddr::from([172, 17, 0, 1])
    }

    fn way(&self, _: usize, _: IpAddr) -> Way {
        *self
    }
}

#[test]
fn nics_pair_by_subnet_order_and_speed() {
    for (what, ours, theirs, pairs) in [
        ("one link", "10.0.0.1/24", "10.0.0.2/24", &[(0, 0)][..]),
        ("through a router", "10.0.0.1/24", "10.5.0.2/24", &[(0, 0)]),
        ("two links", "10.0.0.1/24 10.1.0.1/24", "10.0.0.2/24 10.1.0.2/24", &[(0, 0), (1, 1)]),
        ("crossed", "10.0.0.1/24 10.1.0.1/24", "10.1.0.2/24 10.0.0.2/24", &[(0, 1), (1, 0)]),
        ("one route for two NICs", "10.0.0.1/24 10.0.0.3/24", "10.0.0.2/24 10.0.0.4/24", &[(0, 0)]),
        ("two against one", "10.0.0.1/24 10.0.0.3/24", "10.0.0.2/24", &[(0, 0)]),
        ("direct first", "10.7.0.1/24 10.0.0.1/24", "10.8.0.2/24 10.0.0.2/24", &[(1, 1), (0, 0)]),
        (
            "fast first",
            "10.7.0.1/24@25000 10.0.0.1/24@1000",
            "10.8.0.2/24@25000 10.0.0.2/24@1000",
            &[(0, 0)],
        ),
        (
            "out by the slow NIC",
            "10.0.0.1/24@1000 10.7.0.1/24@25000",
            "10.0.0.2/24@1000 10.8.0.2/24@25000",
            &[(0, 0)],
        ),
        ("one family", "10.0.0.1/24 fd00::1/64", "fd00::2/64", &[(1, 0)]),
        (
            "too slow to stripe over",
            "10.0.0.1/24@100000 10.1.0.1/24@100000",
            "10.0.0.2/24@100000 10.1.0.2/24@40000",
            &[(0, 0)],
        ),
        (
            "fast enough",
            "10.0.0.1/24@40000 10.1.0.1/24@25000",
            "10.0.0.2/24@40000 10.1.0.2/24@25000",
            &[(0, 0), (1, 1)],
        ),
        ("docker0", "172.17.0.1/16 10.0.0.1/24", "172.17.0.1/16 10.0.0.2/24", &[(1, 1)]),
    ] {
        let theirs = card(2, theirs);
        let route = route(&card(1, ours), &theirs).expect(what);
        assert_eq!(used(&route), pairs, "{what}");
        let door = socket_name::parse(route.pairs[0].door.as_ref().unwrap());
        assert_eq!(door, Some(links(&theirs)[pairs[0].1].socket()));
    }
}

#[test]
fn only_separate_cables_of_one_kind_are_striped_over() {
    let theirs = card(2, "10.0.0.2/24 10.0.0.4/24");
    for (second, pairs) in [
        ((1, Backing::Hardware), &[(0, 0), (1, 1)][..]),
        ((0, Backing::Hardware), &[(0, 0)]),
        ((1, Backing::Software), &[(0, 0)]),
        ((1, Backing::Tunnel), &[(0, 0)]),
    ] {
        let mut ours = card(1, "10.0.0.1/24 10.0.0.3/24");
        let Doors::Ip(links) = &mut ours.doors else { unreachable!() };
        (links[1].nic, links[1].backing) = second;
        assert_eq!(used(&pairing::route(&ours, &theirs, &Way::Own).unwrap()), pairs, "{second:?}");
    }
}

#[test]
fn each_address_that_is_no_route_is_named_with_the_reason() {
    let theirs = card(2, "172.17.0.1/16 10.5.0.2/24");
    assert_eq!(
        pairing::route(&card(1, "10.0.0.1/24"), &theirs, &Way::None).unwrap_err().to_string(),
        "no interface leads to the peer (10.0.0.1 to 172.17.0.1: this host has that address too; \
         10.0.0.1 to 10.5.0.2: the routing table has no way there)"
    );
    // The link may come up again.
    assert!(pairing::route(&card(1, "10.5.0.1/24"), &theirs, &Way::None).is_ok());
}

#[test]
fn a_shared_address_is_a_route_only_within_one_network_stack() {
    for nic in ["127.0.0.1/8", "172.17.0.1/16", "::1/128"] {
        assert_eq!(used(&route(&card(1, nic), &card(1, nic)).unwrap()), [(0, 0)]);
        assert!(matches!(route(&card(1, nic), &card(2, nic)), Err(Obstacle::NoPair(_))));
    }
}

#[test]
fn nics_without_ip_addresses_pair_in_order() {
    let route = route(&efa_card(1, 4), &efa_card(2, 2)).unwrap();
    assert_eq!((&route.pairs[0].door, used(&route)), (&Some(vec![2; 32]), vec![(0, 0), (1, 1)]));
}

#[test]
fn disagreement_has_a_name() {
    let (ours, peer) = (card(1, "10.0.0.1/24"), || card(2, "10.0.0.2/24"));
    for (theirs, obstacle) in [
        (Card { provider: ProviderId::of("tcp;ofi_rxm"), ..peer() }, Obstacle::Provider),
        (Card { credentials: [1; 3], ..peer() }, Obstacle::Credentials),
        (Card { doors: efa_card(2, 1).doors, ..peer() }, Obstacle::AddressFormat),
        (card(2, "fd00::2/64"), Obstacle::AddressFormat),
    ] {
        assert_eq!(
            [route(&ours, &theirs), route(&theirs, &ours)],
            [Err(obstacle.clone()), Err(obstacle)]
        );
    }
}

/// Some of a site's networks, in any order. One is a bridge with one address on every host.
fn host(number: u8) -> impl Strategy<Value = Card> {
    let networks = vec!["10.0.0.#/24", "10.1.0.#/24", "10.9.#.1/24", "fd00::#/64", "172.17.0.1/16"];
    let speeds =
        proptest::array::uniform4(prop_oneof![Just(0), Just(1000), Just(25_000), Just(40_000)]);
    (subsequence(networks, 1..=4).prop_shuffle(), speeds).prop_map(move |(nics, speeds)| {
        let nics = nics.iter().zip(speeds).map(|(nic, speed)| format!("{nic}@{speed}"));
        card(number, &nics.collect::<Vec<_>>().join(" ").replace('#', &number.to_string()))
    })
}

/// Each of its addresses sends by its own interface.
struct Direct<'a>(&'a Card);

impl Surroundings for Direct<'_> {
    fn is_own(&self, address: IpAddr) -> bool {
        self.0.is_own(address)
    }

    fn way(&self, _: usize, _: IpAddr) -> Way {
        Way::Own
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn both_sides_find_the_same_pairs_and_none_over_a_shared_address(a in host(1), b in host(2)) {
        let used = |ours, theirs| pairing::route(ours, theirs, &Direct(ours)).iter().flat_map(used).collect();
        let (pairs, back): (Vec<_>, Vec<_>) = (used(&a, &b), used(&b, &a));
        prop_assert_eq!(&pairs, &Vec::from_iter(back.into_iter().map(|(b, a)| (a, b))));

        let (near, far): (BTreeSet<_>, BTreeSet<_>) = pairs.iter().copied().unzip();
        prop_assert_eq!((near.len(), far.len()), (pairs.len(), pairs.len()));
        let has = |card: &Card, link: Link| links(card).iter().any(|own| own.address == link.address);
        for (near, far) in pairs {
            prop_assert!(!has(&b, links(&a)[near]) && !has(&a, links(&b)[far]));
        }
    }
}
