//! Chooses among the real libfabric's offers, on loopback only.

use std::net::Ipv4Addr;
use std::time::Duration;

use bytelane_fabric::{
    AddressVector, Choice, CompletionQueue, Domain, Endpoint, Filter, Result, Waiting, Wishes,
};
use bytelane_tests::limited_to;

fn choose(providers: &str) -> Result<Choice> {
    let mut wishes = Wishes::default();
    wishes.providers = Filter::parse(providers).unwrap();
    wishes.interfaces = Filter::parse("lo").unwrap();
    limited_to(Duration::from_secs(30), move || Choice::make(&wishes))
}

/// The name of an endpoint on the choice's one NIC.
fn listen(choice: &Choice) -> Vec<u8> {
    let [offer] = choice.offers() else { panic!("{choice:?}") };
    assert_eq!(offer.ip(), Some(Ipv4Addr::LOCALHOST.into()));
    let domain = Domain::open(offer).unwrap();
    let peers = AddressVector::open(&domain).unwrap();
    let queue = CompletionQueue::open(&domain, 0, Waiting::Poll).unwrap();
    Endpoint::open(&domain, &peers, &queue).unwrap().name().unwrap()
}

#[test]
fn a_card_leads_to_its_endpoint_on_the_native_tcp_provider() {
    let choice = choose("auto").unwrap();
    assert!(matches!(choice.offers()[0].provider(), "net" | "tcp"), "{choice:?}");
    let names = [listen(&choice)];
    let route = choice.route_to(&choice.card(&names).unwrap()).unwrap();
    let [pair] = &route.pairs[..] else { panic!("{route:?}") };
    assert_eq!((pair.door.as_ref(), pair.near, pair.far), (Some(&names[0]), 0, 0));
}

#[test]
fn disagreement_shows_each_sides_choice() {
    let [ours, theirs] = ["tcp;ofi_rxm", "sockets"].map(|provider| choose(provider).unwrap());
    let error = ours.route_to(&theirs.card(&[listen(&theirs)]).unwrap()).unwrap_err();
    assert_eq!(
        error.to_string(),
        "the providers differ: this process chose tcp;ofi_rxm on lo (127.0.0.1/8), and the peer \
         sockets on 127.0.0.1/8; set BYTELANE_PROVIDERS to one that every host has"
    );
}

#[test]
fn atomics_are_asked_for_once_the_provider_is_chosen() {
    assert!(choose("tcp;ofi_rxm").unwrap().offers()[0].limits().has_cpu_atomics);
}

#[test]
fn bad_input_is_an_error() {
    let choice = choose("auto").unwrap();
    assert!(choice.route_to(b"junk").unwrap_err().to_string().contains("malformed"));
    assert!(choice.card(&[]).is_err() && choice.card(&[b"junk".into()]).is_err());
    let message = choose("absent").unwrap_err().to_string();
    assert!(message.contains("PROVIDERS=absent") && message.contains("tcp;ofi_rxm"), "{message}");
}
