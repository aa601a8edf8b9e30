//! The rules of choosing, on made-up hosts.

mod cards;
mod choosing;
mod credentials;
mod filters;
mod pairs;

use std::net::IpAddr;

use proptest::test_runner::{Config, RngSeed};

use super::card::{Card, Doors, Link, ProviderId};
use super::pairing::{Surroundings, Way};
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
        Link {
            port,
            nic: (port - 7000) as u8,
            ..Link::new(address.parse().unwrap(), speed.parse().unwrap())
        }
    });
    let doors = Doors::Ip(links.collect());
    Card { provider: ProviderId::of("tcp"), credentials: [0; 3], stack: [host; 4], doors }
}

fn efa_card(host: u8, count: usize) -> Card {
    let doors = Doors::Opaque { format: 12, count, first: vec![host; 32] };
    Card { provider: ProviderId::of("efa"), credentials: [0; 3], stack: [host; 4], doors }
}

fn links(card: &Card) -> &[Link] {
    match &card.doors {
        Doors::Ip(links) => links,
        Doors::Opaque { .. } => &[],
    }
}

/// A host that has only the interfaces on its card. Its default routes go by the first of each family.
impl Surroundings for Card {
    fn is_own(&self, address: IpAddr) -> bool {
        links(self).iter().any(|link| link.address.addr() == address)
    }

    fn way(&self, near: usize, to: IpAddr) -> Way {
        let on_link = links(self).iter().position(|link| link.address.contains(&to));
        let by_default =
            links(self).iter().position(|link| link.socket().is_ipv4() == to.is_ipv4());
        match on_link.or(by_default) {
            Some(index) if index == near => Way::Own,
            index => index.map_or(Way::None, Way::Other),
        }
    }
}
