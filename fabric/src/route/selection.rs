//! Picks one provider and its NICs from all that libfabric offers.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

use super::filter::Admission;
use super::wiring::Backing;
use super::{Filter, Wishes, card};
use crate::{Error, Result, provider};

/// How the names of the interfaces that container and VM managers make begin.
const BRIDGES: [&str; 13] = [
    "docker", "virbr", "cni", "podman", "lxcbr", "lxdbr", "incusbr", "vboxnet", "vmnet", "flannel",
    "cali", "cilium_", "kube-",
];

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
    pub is_up: bool,
    pub is_rdma_device: bool,
    pub max_transfer: usize,
}

/// How likely an interface is to lead to other hosts. Only the best kind that exists serves.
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

/// As many of the candidates that [`rank`] gives as one process uses.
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
    let room = |chosen: &[usize]| card::room_for(chosen.iter().map(|&at| seen[at].ip()));
    chosen.truncate(room(&chosen));
    // Subnets may not reach each other, so every rank keeps a NIC on the same one.
    if !chosen.iter().any(|&at| seen[at].subnet() == seen[first].subnet()) {
        chosen.insert(0, first);
        chosen.truncate(room(&chosen));
        chosen.rotate_left(1);
    }
    Ok(chosen)
}

/// A NIC that is kept only to reach ranks on other subnets states no speed, so nothing is striped
/// over it.
pub(super) fn hide_speed_of_spare(chosen: &mut [Candidate], wishes: &Wishes) {
    if let [first, .., last] = chosen
        && first.is_among(&wishes.nearest)
        && !last.is_among(&wishes.nearest)
    {
        last.speed = 0;
    }
}

/// The indexes of the candidates to use, best first; at least one. `library_filter` is the value of
/// `FI_PROVIDER`, which libfabric has applied already.
pub(super) fn rank(
    seen: &[Candidate],
    wishes: &Wishes,
    library_filter: Option<&str>,
) -> Result<Vec<usize>> {
    let library_names = library_filter.and_then(Filter::parse).unwrap_or_default();
    let mut usable: Vec<_> = (seen.iter().enumerate())
        .filter_map(|(at, candidate)| {
            let (class, admission) = candidate.judge(wishes, &library_names)?;
            let is_ipv6 = candidate.ip().is_some_and(|ip| ip.is_ipv6());
            let merit = (admission, candidate.backing, Reverse(candidate.speed), is_ipv6);
            // The name breaks ties, since libfabric's order differs between hosts and releases.
            Some((class, merit, &candidate.interface, at))
        })
        .collect();
    usable.sort();
    let &(best, ..) = usable.first().ok_or_else(|| nothing_usable(seen, wishes, library_filter))?;

    let mut interfaces = HashSet::new();
    Ok((usable.into_iter())
        .filter(|&(class, .., at)| class == best && interfaces.insert(&seen[at].interface))
        .map(|(.., at)| at)
        .collect())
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
        let admission =
            wishes.interfaces.admit(&[&self.interface, &self.domain, self.device()], self.ip())?;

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

    fn is_among(&self, pci_addresses: &[String]) -> bool {
        let own = self.pci.as_ref();
        own.is_some_and(|own| pci_addresses.iter().any(|pci| own.eq_ignore_ascii_case(pci)))
    }

    fn reach(&self) -> Reach {
        if self.interface == "lo" || self.ip().is_some_and(|ip| ip.is_loopback()) {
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
