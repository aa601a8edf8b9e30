//! Chooses this process's provider and NICs, and the way to each peer.
//!
//! Only this file, `host`, `survey`, `table` and `wiring` look at the machine; the decisions are pure.

mod card;
mod credentials;
mod filter;
mod grade;
mod host;
mod pairing;
mod selection;
mod survey;
mod table;
#[cfg(test)]
mod tests;
mod wiring;

use std::env;
use std::net::IpAddr;

pub use self::card::shorten_card;
use self::card::{Card, Doors, Link, ProviderId};
pub use self::credentials::Credentials;
pub use self::filter::Filter;
pub use self::grade::Grade;
use self::host::Host;
pub use self::pairing::{Pair, Route};
use self::pairing::{Surroundings, Way};
use self::selection::{Candidate, Selection};
pub use self::survey::Nic;
use self::table::Exit;
use crate::platform::Demands;
use crate::{Connections, Endpoint, Error, Offer, Query, Result, provider, socket_name};

/// The most NICs that a transfer is striped over, and the most endpoints on an RDMA provider.
pub const MAX_NICS: usize = 4;

/// The most addresses that a process listens at.
pub const MAX_RAILS: usize = 16;

/// The most pairs of addresses that are tried between two processes.
pub const MAX_PATHS: usize = 64;

/// What the user, the site and the transport ask of a [`Choice`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Wishes {
    /// Which providers may serve. `FI_PROVIDER` narrows them further.
    pub providers: Filter,
    /// Which interfaces, devices or subnets may serve.
    pub interfaces: Filter,
    /// Those that may serve for TCP, unless none of them exists. Their order is no preference.
    pub tcp_interfaces: Filter,
    /// What peers must share with this process.
    pub credentials: Credentials,
    /// Offers whose [`max_transfer`](crate::Limits::max_transfer) is below this are skipped.
    pub least_message: usize,
    /// Names, or PCI addresses such as `0000:4f:00.0`. If the best provider has NICs among them with
    /// at least half the speed of its best, those are preferred.
    pub nearest: Vec<String>,
    /// Ask the chosen provider to reach GPU memory, if it can.
    pub gpu_memory: bool,
    /// What the endpoints that are opened from the offers must do.
    pub demands: Demands,
}

/// One provider, and the NICs on which this process uses it.
#[derive(Debug)]
pub struct Choice {
    offers: Vec<Offer>,
    /// What is known of each offer's NIC.
    nics: Vec<Candidate>,
    /// What peers are told of each, if they have IP addresses.
    links: Option<Vec<Link>>,
    fingerprint: card::Fingerprint,
    host: Host,
}

impl Choice {
    /// Loads libfabric and chooses among its offers. It leaves nothing open.
    pub fn make(wishes: &Wishes) -> Result<Self> {
        Self::make_by(selection::select, wishes)
    }

    fn make_by(select: Selection, wishes: &Wishes) -> Result<Self> {
        let host = Host::survey()?;
        let library_filter = env::var("FI_PROVIDER").ok();
        let choose = |offers: Vec<Offer>| -> Result<Vec<(Offer, Candidate)>> {
            let seen: Vec<_> = offers.iter().map(|offer| host.describe(offer)).collect();
            let chosen = select(&seen, wishes, library_filter.as_deref())?;
            Ok(chosen.into_iter().map(|at| (offers[at].clone(), seen[at].clone())).collect())
        };
        let mut chosen = choose(offers_at_every_address(&Query::new(), &host)?)?;
        let provider = chosen[0].1.provider.clone();
        let second = second_query(&provider);
        let for_gpus = (wishes.gpu_memory && !provider::is_software(&provider))
            .then(|| second.clone().unwrap_or(Query::new().provider(&provider)).gpu_memory());
        for query in second.into_iter().chain(for_gpus) {
            let mut offers = offers_at_every_address(&query, &host)?;
            offers.retain(|offer| offer.provider() == provider);
            let is_genuine = |better: &Vec<(Offer, _)>| {
                !better[0].0.may_copy_gpu_memory() || Endpoint::try_out(&better[0].0).is_ok()
            };
            chosen = choose(offers).ok().filter(is_genuine).unwrap_or(chosen);
        }
        let (mut offers, nics): (Vec<_>, Vec<_>) = chosen.into_iter().unzip();
        for offer in &mut offers {
            if let Some(key) = wishes.credentials.auth_key(&provider, offer.domain()) {
                *offer = offer.with_auth_key(&key)?;
            }
            offer.demands = wishes.demands;
        }
        let (links, fingerprint) =
            (selection::links(&nics, wishes), wishes.credentials.fingerprint(&provider));
        Ok(Self { offers, nics, links, fingerprint, host })
    }

    /// One to [`MAX_RAILS`] offers of one provider, best first, with the authorization key set where
    /// the provider takes one.
    pub fn offers(&self) -> &[Offer] {
        &self.offers
    }

    /// What peers need for [`route_to`](Self::route_to). `names` holds the
    /// [`name`](crate::Endpoint::name) of a listening endpoint on each of the offers.
    pub fn card(&self, names: &[Vec<u8>]) -> Result<Vec<u8>> {
        if names.len() != self.offers.len() {
            return Err(Error::Invalid("a card takes one endpoint's name for each offer"));
        }
        let mut card = self.blank_card();
        match &mut card.doors {
            Doors::Opaque { first, .. } => first.clone_from(&names[0]),
            Doors::Ip(links) => {
                for (link, name) in links.iter_mut().zip(names) {
                    link.port = socket_name::parse(name)
                        .filter(|address| address.ip() == link.address.addr())
                        .ok_or(Error::Invalid("a name is not that of an endpoint on its offer"))?
                        .port();
                }
            }
        }
        card.encode()
    }

    /// The ways to the peer whose [`card`](Self::card) this is. Any bytes may be passed.
    pub fn route_to(&self, card: &[u8]) -> Result<Route> {
        let theirs = Card::decode(card).ok_or_else(|| {
            Error::NoRoute(
                "the peer's network address is malformed; \
                 run the same version of bytelane on every host"
                    .into(),
            )
        })?;
        let ours = self.blank_card();
        pairing::route(&ours, &theirs, self).map_err(|obstacle| {
            let nics: Vec<_> = self.nics.iter().map(Candidate::to_string).collect();
            Error::NoRoute(format!(
                "{obstacle}: this process chose {} on {}, and the peer {theirs}; {}",
                self.offers[0].provider(),
                nics.join(", "),
                obstacle.remedy(),
            ))
        })
    }

    /// Equal for the processes of one host, as in a [`Route`].
    pub fn stack(&self) -> [u8; 4] {
        self.host.stack
    }

    /// This process's card, less what only an open endpoint knows.
    fn blank_card(&self) -> Card {
        let opaque = || Doors::Opaque {
            format: self.offers[0].address_format() as u8,
            count: self.offers.len(),
            first: Vec::new(),
        };
        Card {
            provider: ProviderId::of(self.offers[0].provider()),
            credentials: self.fingerprint,
            stack: self.host.stack,
            doors: self.links.clone().map_or_else(opaque, Doors::Ip),
        }
    }
}

impl Surroundings for Choice {
    fn is_own(&self, address: IpAddr) -> bool {
        self.host.addresses().any(|own| own == address)
    }

    fn way(&self, near: usize, to: IpAddr) -> Way {
        // An RDMA endpoint sends by its own NIC.
        let is_routed = self.offers[near].limits().connections == Connections::Tcp;
        let from =
            self.offers[near].ip().filter(|from| is_routed && from.is_ipv4() == to.is_ipv4());
        match from.map_or(Exit::Unknown, |from| table::exit(from, to)) {
            Exit::Interface(index) if Some(index) != self.nics[near].index => {
                let other = self.nics.iter().position(|nic| nic.index == Some(index));
                other.map_or(Way::Unchosen, Way::Other)
            }
            Exit::NoRoute => Way::None,
            _ => Way::Own,
        }
    }
}

/// The TCP providers do not list the addresses of `lo`, nor those that `FI_TCP_IFACE` and its like leave out.
fn offers_at_every_address(query: &Query, host: &Host) -> Result<Vec<Offer>> {
    let mut offers = query.offers()?;
    let mut providers = Vec::from_iter(offers.iter().map(|it| it.provider().to_owned()));
    providers.retain(|name| provider::connections(name) == Connections::Tcp);
    providers.sort();
    providers.dedup();
    let is_scoped = |ip| matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
    for ip in host.addresses().filter(|&ip| !is_scoped(ip) && !ip.is_loopback()) {
        for name in &providers {
            if !offers.iter().any(|offer| offer.provider() == name && offer.ip() == Some(ip)) {
                let more = query.clone().provider(name).source(ip).offers().unwrap_or_default();
                offers.extend(more.into_iter().find(|offer| offer.provider() == name));
            }
        }
    }
    Ok(offers)
}

/// What more to ask of a provider once it is chosen. Asked at first, it would hide others.
fn second_query(provider: &str) -> Option<Query> {
    let query = Query::new().provider(provider);
    if provider::has_cpu_atomics(provider) {
        Some(query.atomics())
    } else {
        provider::adds_shared_memory(provider).then(|| query.remote_peers())
    }
}
