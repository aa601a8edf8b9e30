//! Chooses this process's provider and NICs, and the way to each peer.
//!
//! Only this file, `host`, `survey` and `wiring` look at the machine; the decisions are pure.

mod card;
mod credentials;
mod filter;
mod host;
mod pairing;
mod selection;
mod survey;
#[cfg(test)]
mod tests;
mod wiring;

use std::env;

use self::card::{Card, Doors, Link, ProviderId};
pub use self::credentials::Credentials;
pub use self::filter::Filter;
use self::host::Host;
pub use self::pairing::Route;
use self::selection::{Candidate, Selection};
pub use self::survey::Nic;
use crate::platform::Demands;
use crate::{Endpoint, Error, Offer, Query, Result, provider, socket_name};

/// The most NICs that one process uses.
pub const MAX_NICS: usize = 4;

/// What the user, the site and the transport ask of a [`Choice`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Wishes {
    /// Which providers may serve. `FI_PROVIDER` narrows them further.
    pub providers: Filter,
    /// Which interfaces, devices or subnets may serve.
    pub interfaces: Filter,
    /// What peers must share with this process.
    pub credentials: Credentials,
    /// Offers whose [`max_transfer`](crate::Limits::max_transfer) is below this are skipped.
    pub least_message: usize,
    /// PCI addresses such as `0000:4f:00.0`. If the best provider has NICs among them with at least
    /// half the speed of its best, only those serve.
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
        let mut chosen = choose(Query::new().offers()?)?;
        let provider = chosen[0].1.provider.clone();
        let second = second_query(&provider);
        let for_gpus = (wishes.gpu_memory && !provider::is_software(&provider))
            .then(|| second.clone().unwrap_or(Query::new().provider(&provider)).gpu_memory());
        for query in second.into_iter().chain(for_gpus) {
            let mut offers = query.offers()?;
            offers.retain(|offer| offer.provider() == provider);
            let is_genuine = |better: &Vec<(Offer, _)>| {
                !better[0].0.may_copy_gpu_memory() || Endpoint::try_out(&better[0].0).is_ok()
            };
            chosen = choose(offers).ok().filter(is_genuine).unwrap_or(chosen);
        }
        let (mut offers, mut nics): (Vec<_>, Vec<_>) = chosen.into_iter().unzip();
        selection::hide_speed_of_spare(&mut nics, wishes);
        for offer in &mut offers {
            if let Some(key) = wishes.credentials.auth_key(&provider, offer.domain()) {
                *offer = offer.with_auth_key(&key)?;
            }
            offer.demands = wishes.demands;
        }
        Ok(Self { offers, nics, fingerprint: wishes.credentials.fingerprint(&provider), host })
    }

    /// One to [`MAX_NICS`] offers of one provider, best first, with the authorization key set where
    /// the provider takes one.
    pub fn offers(&self) -> &[Offer] {
        &self.offers
    }

    /// What peers need for [`route_to`](Self::route_to), in at most 71 bytes. `names` holds the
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

    /// The way to the peer whose [`card`](Self::card) this is. Any bytes may be passed.
    pub fn route_to(&self, card: &[u8]) -> Result<Route> {
        let theirs = Card::decode(card).ok_or_else(|| {
            Error::NoRoute(
                "the peer's network address is malformed; \
                 run the same version of bytelane on every host"
                    .into(),
            )
        })?;
        let ours = self.blank_card();
        pairing::route(&ours, &theirs, &self.host.addresses()).map_err(|obstacle| {
            let nics: Vec<_> = self.nics.iter().map(Candidate::to_string).collect();
            Error::NoRoute(format!(
                "{obstacle}: this process chose {} on {}, and the peer {theirs}; {}",
                self.offers[0].provider(),
                nics.join(", "),
                obstacle.remedy(),
            ))
        })
    }

    /// This process's card, less what only an open endpoint knows.
    fn blank_card(&self) -> Card {
        let links = self.nics.iter().map(|nic| Some(Link::new(nic.address?, nic.speed)));
        let opaque = || Doors::Opaque {
            format: self.offers[0].address_format() as u8,
            count: self.offers.len(),
            first: Vec::new(),
        };
        Card {
            provider: ProviderId::of(self.offers[0].provider()),
            credentials: self.fingerprint,
            stack: self.host.stack,
            doors: links.collect::<Option<_>>().map_or_else(opaque, Doors::Ip),
        }
    }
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
