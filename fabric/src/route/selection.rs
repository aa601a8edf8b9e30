//! Picks one provider and its NICs from all that libfabric offers.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

use super::card::Link;
use super::filter::Admission;
use super::wiring::Backing;
use super::{Filter, MAX_NICS, MAX_RAILS, Wishes};
use crate::{Error, Result, provider};

/// How the names of the interfaces that container and VM managers make begin.
const BRIDGES: [&str; 13] = [
    "docker", "virbr", "cni", "podman", "lxcbr", "lxdbr", "incusbr", "vboxnet", "vmnet", "flannel",
    "cali", "cilium_", "kube-",
];

/// A host may have hundreds of bridges, and a subnet as many temporary addresses.
const MOST_ALIKE: usize = 2;

/// The facts about an offer that decide whether it is chosen.
#[derive(Clone, Debug, Default)]
pub(super) struct Candidate {
    pub provider: String,
    pub domain: String,
    /// The kernel's interface, such as `ib0` for the domain `mlx5_0`; else the domain again.
    pub interface: String,
    /// Its own address, with the length of its subnet's prefix.
    pub address: Option<IpNet>,
    /// In Mbit/s; 0 if unknown.
    pub speed: u64,
    pub pci: Option<String>,
    pub backing: Backing,
    /// The interface whose cable it uses, and the kernel's number for its own.
    pub port: String,
    pub index: Option<u32>,
    pub is_up: bool,
    pub is_rdma_device: bool,
    pub max_transfer: usize,
}

/// How likely an interface is to lead to other hosts. The best kind that exists comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Network,
    Bridge,
    Loopback,
}

/// All chosen candidates share the best of these. The fields are in order of weight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Class<'a> {
    provider_admission: Admission,
    reach: Reach,
    provider_rank: usize,
    provider: &'a str,
    lacks_ip: bool,
}

pub(super) type Selection = fn(&[Candidate], &Wishes, Option<&str>) -> Result<Vec<usize>>;

/// The candidates that one process opens: some that [`rank`] gives, and then its other addresses.
pub(super) fn select(
    seen: &[Candidate],
    wishes: &Wishes,
    library_filter: Option<&str>,
) -> Result<Vec<usize>> {
    let mut chosen = rank(seen, wishes, library_filter)?;
    let first = chosen[0];
    // Nearness is not worth half the speed: the nearest NIC may be the one for management.
    let is_near =
        |&at: &usize| seen[at].is_among(&wishes.nearest) && seen[at].speed >= seen[first].speed / 2;
    if chosen.iter().any(is_near) {
        chosen.retain(is_near);
    }
    chosen.truncate(MAX_NICS);
    // Subnets may not reach each other, so every rank keeps a NIC on the same one.
    if !chosen.iter().any(|&at| seen[at].subnet() == seen[first].subnet()) {
        chosen.truncate(MAX_NICS - 1);
        chosen.push(first);
    }
    add_other_addresses(seen, &mut chosen, &usable(seen, wishes, library_filter)?);
    Ok(chosen)
}

/// Any of them may be the only one that some peer can reach.
fn add_other_addresses(seen: &[Candidate], chosen: &mut Vec<usize>, usable: &[(Class, usize)]) {
    let first = &seen[chosen[0]];
    let others = usable.iter().map(|&(_, at)| at).filter(|&at| {
        seen[at].provider == first.provider && seen[at].ip().is_some_and(|ip| !ip.is_loopback())
    });
    let (mut others, is_software) =
        (Vec::from_iter(others), provider::is_software(&first.provider));
    // Every interface gets an address before any gets a further one.
    let mut interfaces = HashSet::new();
    others.sort_by_cached_key(|&at| !interfaces.insert(&seen[at].interface));
    for at in others.into_iter().filter(|_| first.ip().is_some()) {
        let other = &seen[at];
        let count = |is_alike: &dyn Fn(&Candidate) -> bool| {
            chosen.iter().filter(|&&at| is_alike(&seen[at])).count()
        };
        let has_room = if is_software {
            chosen.len() < MAX_RAILS
                && count(&|it| it.interface == other.interface && it.subnet() == other.subnet())
                    < MOST_ALIKE
                && (other.reach() != Reach::Bridge
                    || count(&|it| it.reach() == Reach::Bridge) < MOST_ALIKE)
        } else {
            // An RDMA provider registers all memory again for each endpoint.
            chosen.len() < MAX_NICS
                && count(&|it| it.interface == other.interface) > 0
                && count(&|it| it.subnet() == other.subnet()) == 0
                && other.ip().map(|ip| ip.is_ipv4()) == first.ip().map(|ip| ip.is_ipv4())
        };
        if has_room && count(&|it| it.address == other.address) == 0 {
            chosen.push(at);
        }
    }
}

/// What the card says of the chosen candidates. None unless they have IP addresses.
pub(super) fn links(chosen: &[Candidate], wishes: &Wishes) -> Option<Vec<Link>> {
    let has_near = chosen[0].is_among(&wishes.nearest);
    let link = |nic: &Candidate| {
        // One that is kept only in case the near ones fail states no speed, and so gets no stripe.
        let speed = match has_near {
            true if nic.is_among(&wishes.nearest) => nic.speed.max(2),
            true => 0,
            false => nic.speed,
        };
        let preference = match nic.admission(&wishes.interfaces) {
            Some(Admission::Named(place)) => place.min(usize::from(u8::MAX)) as u8,
            _ => 0,
        };
        Some(Link {
            backing: if nic.reach() == Reach::Bridge { Backing::LoneBridge } else { nic.backing },
            nic: chosen.iter().position(|other| other.port == nic.port)? as u8,
            preference,
            ..Link::new(nic.address?, speed)
        })
    };
    chosen.iter().map(link).collect()
}

/// The indexes of the best candidates, best first: at least one, and one for each interface.
/// `library_filter` is the value of `FI_PROVIDER`, which libfabric has applied already.
pub(super) fn rank(
    seen: &[Candidate],
    wishes: &Wishes,
    library_filter: Option<&str>,
) -> Result<Vec<usize>> {
    let (usable, mut interfaces) = (usable(seen, wishes, library_filter)?, HashSet::new());
    let best = usable.iter().filter(|&&(class, _)| class == usable[0].0).map(|&(_, at)| at);
    Ok(best.filter(|&at| interfaces.insert(&seen[at].interface)).collect())
}

/// All that may serve, best first; at least one.
fn usable<'a>(
    seen: &'a [Candidate],
    wishes: &Wishes,
    library_filter: Option<&str>,
) -> Result<Vec<(Class<'a>, usize)>> {
    let library_names = library_filter.and_then(Filter::parse).unwrap_or_default();
    let is_for_tcp = |it: &&Candidate| provider::is_software(&it.provider);
    // It may be left over from another machine.
    let fits_some =
        seen.iter().filter(is_for_tcp).any(|it| it.admission(&wishes.tcp_interfaces).is_some());
    let mut usable: Vec<_> = (seen.iter().enumerate())
        .filter_map(|(at, candidate)| {
            let (mut class, admission) = candidate.judge(wishes, &library_names)?;
            if fits_some && is_for_tcp(&candidate) {
                let is_named = candidate.admission(&wishes.tcp_interfaces)? != Admission::Unnamed;
                class.reach = if is_named { Reach::Network } else { class.reach };
            }
            let is_ipv6 = candidate.ip().is_some_and(|ip| ip.is_ipv6());
            let merit = (admission, candidate.backing, Reverse(candidate.speed), is_ipv6);
            // These break ties, since libfabric's order differs between hosts and releases.
            let prefix = candidate.address.map(|address| address.prefix_len());
            Some((class, merit, (&candidate.interface, prefix, candidate.ip()), at))
        })
        .collect();
    usable.sort();
    usable.first().ok_or_else(|| nothing_usable(seen, wishes, library_filter))?;
    Ok(usable.into_iter().map(|(class, .., at)| (class, at)).collect())
}

impl Candidate {
    fn subnet(&self) -> Option<IpNet> {
        self.address.map(|address| address.trunc())
    }

    fn ip(&self) -> Option<IpAddr> {
        self.address.map(|address| address.addr())
    }

    /// efa's domain is its device's name with a suffix.
    pub fn device(&self) -> &str {
        self.domain.trim_end_matches("-rdm")
    }

    /// Its class and what the filter of interfaces says; none if it must not serve.
    fn judge(&self, wishes: &Wishes, library_names: &Filter) -> Option<(Class<'_>, Admission)> {
        // libfabric takes `rxm` for `ofi_rxm` too.
        let short = self.provider.replace("ofi_", "");
        let spellings = [self.provider.as_str(), &short];
        let layers: Vec<_> =
            spellings.iter().flat_map(|name| name.split(';')).chain(spellings).collect();
        let provider_admission = wishes.providers.admit(&layers, None)?;
        let admission = self.admission(&wishes.interfaces)?;

        let is_named = [Some(provider_admission), library_names.admit(&layers, None)]
            .iter()
            .any(|admission| matches!(admission, Some(Admission::Named(_))));
        let rank = (provider::PREFERRED.iter().position(|&known| known == self.provider))
            .filter(|_| self.is_rdma_device || !provider::may_lack_hardware(&self.provider));
        // A link-local address needs a scope, which means nothing on another host.
        let is_link_local = matches!(self.ip(), Some(IpAddr::V6(ip)) if ip.is_unicast_link_local());
        let works = self.is_up
            && !is_link_local
            && self.max_transfer >= wishes.least_message
            && wishes.credentials.grant(&self.provider, &self.domain);

        let class = Class {
            provider_admission,
            reach: if admission == Admission::Unnamed { self.reach() } else { Reach::Network },
            provider_rank: rank.or(is_named.then_some(usize::MAX))?,
            provider: &self.provider,
            lacks_ip: self.address.is_none(),
        };
        works.then_some((class, admission))
    }

    fn admission(&self, interfaces: &Filter) -> Option<Admission> {
        interfaces.admit(&[&self.interface, &self.domain, self.device()], self.ip())
    }

    fn is_among(&self, nics: &[String]) -> bool {
        let mut names = self.pci.as_deref().into_iter().chain([&self.interface, self.device()]);
        names.any(|own| nics.iter().any(|name| own.eq_ignore_ascii_case(name)))
    }

    fn reach(&self) -> Reach {
        if self.ip().map_or(self.interface == "lo", |ip| ip.is_loopback()) {
            Reach::Loopback
        } else if self.backing == Backing::LoneBridge
            || BRIDGES.iter().any(|start| self.interface.starts_with(start))
        {
            Reach::Bridge
        } else {
            Reach::Network
        }
    }
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.interface)?;
        match self.address {
            _ if !self.is_up => f.write_str(" (down)"),
            Some(address) => write!(f, " ({address})"),
            None => Ok(()),
        }
    }
}

fn nothing_usable(seen: &[Candidate], wishes: &Wishes, library_filter: Option<&str>) -> Error {
    let list = |name: fn(&Candidate) -> String| {
        Vec::from_iter(seen.iter().map(name).collect::<BTreeSet<_>>()).join(", ")
    };
    let library_filter = library_filter.map(|value| format!(" with FI_PROVIDER={value}"));
    let library_filter = library_filter.unwrap_or_default();
    Error::NoRoute(if seen.is_empty() {
        format!(
            "libfabric offers no provider of reliable messages and RMA{library_filter}; \
             see what `fi_info -t FI_EP_RDM` lists, and unset FI_PROVIDER or name one of those"
        )
    } else {
        format!(
            "no network fits BYTELANE_PROVIDERS={} and BYTELANE_INTERFACES={} and carries messages \
             of {} bytes: libfabric{library_filter} offers {} on {}; name some of those, \
             or unset the settings",
            wishes.providers,
            wishes.interfaces,
            wishes.least_message,
            list(|candidate| candidate.provider.clone()),
            list(Candidate::to_string),
        )
    })
}
