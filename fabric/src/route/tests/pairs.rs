use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::subsequence;

use super::{Card, Doors, Link, ProviderId, card, efa_card, seeded};
use crate::route::pairing::{self, Obstacle};
use crate::{Route, socket_name};

fn links(card: &Card) -> &[Link] {
    match &card.doors {
        Doors::Ip(links) => links,
        Doors::Opaque { .. } => &[],
    }
}

/// For a host whose every interface is on its card.
fn route(ours: &Card, theirs: &Card) -> Result<Route, Obstacle> {
    let own: Vec<_> = links(ours).iter().map(|link| link.address.addr()).collect();
    pairing::route(ours, theirs, &own)
}

#[test]
fn nics_pair_by_subnet_order_and_speed() {
    for (what, ours, theirs, pairs) in [
        ("one link", "10.0.0.1/24", "10.0.0.2/24", &[(0, 0)][..]),
        ("through a router", "10.0.0.1/24", "10.5.0.2/24", &[(0, 0)]),
        ("two links", "10.0.0.1/24 10.1.0.1/24", "10.0.0.2/24 10.1.0.2/24", &[(0, 0), (1, 1)]),
        ("crossed", "10.0.0.1/24 10.1.0.1/24", "10.1.0.2/24 10.0.0.2/24", &[(0, 1), (1, 0)]),
        ("one subnet", "10.0.0.1/24 10.0.0.3/24", "10.0.0.2/24 10.0.0.4/24", &[(0, 0), (1, 1)]),
        ("two against one", "10.0.0.1/24 10.0.0.3/24", "10.0.0.2/24", &[(0, 0)]),
        ("direct first", "10.7.0.1/24 10.0.0.1/24", "10.8.0.2/24 10.0.0.2/24", &[(1, 1)]),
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
        ("docker0, routed", "172.17.0.1/16 10.0.0.1/24", "172.17.0.1/16 10.5.0.2/24", &[(1, 1)]),
        ("in its subnet", "172.17.0.1/16 172.17.5.1/24", "172.17.0.1/16 172.17.5.2/24", &[(1, 1)]),
        ("loopback", "127.0.0.1/8 10.0.0.1/24", "127.0.0.2/8 10.5.0.2/24", &[(1, 1)]),
    ] {
        let theirs = card(2, theirs);
        let route = route(&card(1, ours), &theirs).expect(what);
        assert_eq!(route.pairs, pairs, "{what}");
        assert_eq!(socket_name::parse(&route.door), Some(links(&theirs)[pairs[0].1].socket()));
    }
}

#[test]
fn an_address_of_an_interface_that_was_not_chosen_is_no_route_either() {
    let own = [[10, 0, 0, 1].into(), [172, 17, 0, 1].into()];
    let route = pairing::route(&card(1, "10.0.0.1/24"), &card(2, "172.17.0.1/16"), &own);
    assert_eq!(route, Err(Obstacle::NoPair));
}

#[test]
fn a_shared_address_is_a_route_only_within_one_network_stack() {
    for nic in ["127.0.0.1/8", "172.17.0.1/16", "::1/128"] {
        assert_eq!(route(&card(1, nic), &card(1, nic)).unwrap().pairs, [(0, 0)]);
        assert_eq!(route(&card(1, nic), &card(2, nic)), Err(Obstacle::NoPair));
    }
}

#[test]
fn nics_without_ip_addresses_pair_in_order() {
    let route = route(&efa_card(1, 4), &efa_card(2, 2)).unwrap();
    assert_eq!((route.door, route.pairs), (vec![2; 32], vec![(0, 0), (1, 1)]));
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
        assert_eq!([route(&ours, &theirs), route(&theirs, &ours)], [Err(obstacle), Err(obstacle)]);
    }
}

/// Some of a site's networks, in any order. Two are bridges with one address on every host.
fn host(number: u8) -> impl Strategy<Value = Card> {
    let networks = vec![
        "10.0.0.#/24",
        "10.1.0.#/24",
        "10.9.#.1/24",
        "fd00::#/64",
        "172.17.0.1/16",
        "172.18.0.1/16",
    ];
    let speeds =
        proptest::array::uniform4(prop_oneof![Just(0), Just(1000), Just(25_000), Just(40_000)]);
    (subsequence(networks, 1..=4).prop_shuffle(), speeds).prop_map(move |(nics, speeds)| {
        let nics = nics.iter().zip(speeds).map(|(nic, speed)| format!("{nic}@{speed}"));
        card(number, &nics.collect::<Vec<_>>().join(" ").replace('#', &number.to_string()))
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn both_sides_find_the_same_pairs_and_none_over_a_shared_address(a in host(1), b in host(2)) {
        let there = route(&a, &b).map(|route| route.pairs);
        let back = route(&b, &a).map(|route| route.pairs.iter().map(|&(b, a)| (a, b)).collect());
        prop_assert_eq!(&there, &back);

        let pairs = there.unwrap_or_default();
        let (near, far): (BTreeSet<_>, BTreeSet<_>) = pairs.iter().copied().unzip();
        prop_assert_eq!((near.len(), far.len()), (pairs.len(), pairs.len()));
        let has = |card: &Card, link: Link| links(card).iter().any(|own| own.address == link.address);
        for (near, far) in pairs {
            prop_assert!(!has(&b, links(&a)[near]) && !has(&a, links(&b)[far]));
        }
    }
}
