//! The rules of choosing, on made-up hosts.

mod cards;
mod choosing;
mod credentials;
mod filters;
mod pairs;

use proptest::test_runner::{Config, RngSeed};

use super::card::{Card, Doors, Link, ProviderId};
use super::{Credentials, Filter};
use crate::Result;

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() }
}

fn filter(text: &str) -> Filter {
    Filter::parse(text).unwrap_or_else(|| panic!("{text:?} is refused"))
}

fn credentials(variables: &[(&str, &str)]) -> Result<Credentials> {
    Credentials::read(&|name| Some(variables.iter().find(|(set, _)| *set == name)?.1.into()))
}

/// `nics` is a list such as `10.0.0.1/24 10.1.0.1/24@25000`, with speeds in Mbit/s.
fn card(host: u8, nics: &str) -> Card {
    let links = nics.split(' ').zip(7000..).map(|(nic, port)| {
        let (address, speed) = nic.split_once('@').unwrap_or((nic, "0"));
        Link { port, ..Link::new(address.parse().unwrap(), speed.parse().unwrap()) }
    });
    let doors = Doors::Ip(links.collect());
    Card { provider: ProviderId::of("tcp"), credentials: [0; 3], stack: [host; 4], doors }
}

fn efa_card(host: u8, count: usize) -> Card {
    let doors = Doors::Opaque { format: 12, count, first: vec![host; 32] };
    Card { provider: ProviderId::of("efa"), credentials: [0; 3], stack: [host; 4], doors }
}
