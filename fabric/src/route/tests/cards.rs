use bytelane_tests::fuzz;

use super::{Card, Doors, ProviderId, card, efa_card};
use crate::Pair;
use crate::route::pairing;

fn samples() -> [Card; 4] {
    [
        card(1, "10.0.0.1/24"),
        card(1, "10.0.0.1/0@1 10.1.0.1/32@400000 10.2.0.1/8 fd00::1/128"),
        card(1, "fd00::1/0 fd01::1/64 fd02::1/64"),
        efa_card(1, 4),
    ]
}

#[test]
fn a_card_reads_back() {
    for card in samples() {
        assert_eq!(Card::decode(&card.encode().unwrap()), Some(card));
    }
}

#[test]
fn a_malformed_card_is_refused() {
    let good = card(1, "10.0.0.1/24").encode().unwrap();
    for len in 0..good.len() {
        assert_eq!(Card::decode(&good[..len]), None, "cut to {len}");
    }
    assert_eq!(Card::decode(&[&good[..], &[0]].concat()), None);
    for (what, at, value) in [
        ("version", 0, 1),
        ("no NIC", 9, 0),
        ("a missing NIC", 9, 2),
        ("prefix", 11, 33),
        ("backing", 13, 4),
    ] {
        let mut bad = good.clone();
        bad[at] = value;
        assert_eq!(Card::decode(&bad), None, "{what}");
    }
    assert_eq!(Card::decode(&efa_card(1, 17).encode().unwrap()), None);
}

#[test]
fn a_name_that_does_not_fit_is_an_error() {
    let with_name = |len| {
        let doors = Doors::Opaque { format: 9, count: 1, first: vec![1; len] };
        Card { doors, ..efa_card(1, 1) }.encode()
    };
    assert_eq!(with_name(255).unwrap().len(), 266);
    for len in [0, 256] {
        assert!(with_name(len).unwrap_err().to_string().contains("BYTELANE_PROVIDERS"));
    }
}

#[test]
fn a_card_shows_its_choice() {
    let with = |provider| Card { provider: ProviderId::of(provider), ..card(1, "10.0.0.1/24") };
    assert_eq!(with("verbs;ofi_rxm").to_string(), "verbs;ofi_rxm on 10.0.0.1/24");
    assert_eq!(with("udp;ofi_rxd").to_string(), "udp;ofi_rxd on 10.0.0.1/24");
    assert_eq!(with("novel").to_string(), "a provider that it was told to use on 10.0.0.1/24");
    assert_eq!(efa_card(1, 2).to_string(), "efa on 2 NIC(s) with address format 12");
}

#[test]
fn a_fuzzed_card_is_refused_or_leads_to_nics_that_exist() {
    let count = |card: &Card| match &card.doors {
        Doors::Ip(links) => links.len(),
        Doors::Opaque { count, .. } => *count,
    };
    let cards = samples();
    fuzz(20_000, &samples().map(|card| card.encode().unwrap()), |bytes| {
        let Some(theirs) = Card::decode(bytes) else { return };
        assert_eq!(theirs.encode().unwrap(), bytes);
        for ours in &cards {
            for &Pair { near, far, .. } in
                pairing::route(ours, &theirs, ours).iter().flat_map(|way| &way.pairs)
            {
                assert!(near < count(ours) && far < count(&theirs), "{ours} and {theirs}");
            }
        }
    });
}
