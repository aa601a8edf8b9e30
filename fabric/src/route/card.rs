//! What a process tells its peers of its choice.
//!
//! A card holds a version, the provider, the credentials' fingerprint, the network stack, the number
//! of endpoints and the address format. For each on an IP network there follow its prefix length, what
//! is known of its NIC, its port and its address; with any other format, only the first one's name.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use super::MAX_RAILS;
use super::wiring::Backing;
use crate::{Error, Result, provider};

/// The longest name that a handshake can carry.
const MAX_NAME: usize = u8::MAX as usize;
const VERSION: u8 = 2;
/// In place of libfabric's address format.
const IP_FORMAT: u8 = u8::MAX;
/// Added to the prefix length of an IPv6 address, which sets it apart from any of IPv4.
const IPV6_MARK: u8 = 64;
/// A card's speeds are logarithms, with this many steps to a doubling.
pub(super) const SPEED_DOUBLING: u8 = 8;

/// A digest of the credentials that peers must share.
pub(super) type Fingerprint = [u8; 3];
/// Equal for processes to which an IP address means the same.
pub(super) type StackId = [u8; 4];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Card {
    pub provider: ProviderId,
    pub credentials: Fingerprint,
    pub stack: StackId,
    pub doors: Doors,
}

/// Where a process listens: on 1 to [`MAX_RAILS`] endpoints.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Doors {
    Ip(Vec<Link>),
    Opaque { format: u8, count: usize, first: Vec<u8> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Link {
    pub address: IpNet,
    pub port: u16,
    /// See [`SPEED_DOUBLING`]; 0 if unknown.
    pub speed: u8,
    pub backing: Backing,
    /// Equal for addresses whose packets share a cable.
    pub nic: u8,
    /// Its place in the user's list of interfaces.
    pub preference: u8,
}

/// A provider's place among the known ones, or else a digest of its name with the top bit set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ProviderId(u8);

impl ProviderId {
    pub fn of(name: &str) -> Self {
        let place = known_providers().position(|known| known == name);
        Self(place.map_or_else(|| 0x80 | digest::<1>(&[name.as_bytes()])[0], |place| place as u8))
    }
}

fn known_providers() -> impl Iterator<Item = &'static str> {
    provider::PREFERRED.into_iter().chain(provider::OTHERS)
}

impl Link {
    pub fn new(address: IpNet, megabits: u64) -> Self {
        // The logarithm of 0 would raise SIGFPE in a program that traps.
        let speed = ((megabits.max(1) as f64).log2() * f64::from(SPEED_DOUBLING)).round() as u8;
        Self { address, port: 0, speed, backing: Backing::Hardware, nic: 0, preference: 0 }
    }

    pub fn socket(&self) -> SocketAddr {
        SocketAddr::new(self.address.addr(), self.port)
    }

    fn encode(&self) -> Vec<u8> {
        let (mark, ip) = match self.address.addr() {
            IpAddr::V4(ip) => (0, ip.octets().to_vec()),
            IpAddr::V6(ip) => (IPV6_MARK, ip.octets().to_vec()),
        };
        let Self { speed, backing, nic, preference, .. } = *self;
        let facts = [mark + self.address.prefix_len(), speed, backing as u8, nic, preference];
        [&facts[..], &self.port.to_be_bytes(), &ip].concat()
    }

    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let [prefix, speed, backing, nic, preference] = take(bytes)?;
        let backing = *Backing::ALL.get(usize::from(backing))?;
        let port = u16::from_be_bytes(take(bytes)?);
        let address = match prefix.checked_sub(IPV6_MARK) {
            None => IpNet::new(take::<4>(bytes)?.into(), prefix),
            Some(prefix) => IpNet::new(take::<16>(bytes)?.into(), prefix),
        };
        Some(Self { address: address.ok()?, port, speed, backing, nic, preference })
    }
}

impl Card {
    pub fn encode(&self) -> Result<Vec<u8>> {
        let (count, format, doors) = match &self.doors {
            Doors::Ip(links) => {
                (links.len(), IP_FORMAT, links.iter().flat_map(Link::encode).collect())
            }
            Doors::Opaque { first, .. } if !(1..=MAX_NAME).contains(&first.len()) => {
                return Err(Error::NoRoute(format!(
                    "the provider's addresses have {} bytes, and 1 to {MAX_NAME} fit; \
                     choose another with BYTELANE_PROVIDERS",
                    first.len(),
                )));
            }
            Doors::Opaque { format, count, first } => (*count, *format, first.clone()),
        };
        let (start, shape) = ([VERSION, self.provider.0], [count as u8, format]);
        Ok([&start[..], &self.credentials, &self.stack, &shape, &doors].concat())
    }

    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes;
        let [version, provider] = take(bytes)?;
        let (credentials, stack) = (take(bytes)?, take(bytes)?);
        let [count, format] = take(bytes)?;
        let count = usize::from(count);
        if version != VERSION || !(1..=MAX_RAILS).contains(&count) {
            return None;
        }
        let doors = if format == IP_FORMAT {
            let links = (0..count).map(|_| Link::decode(bytes)).collect::<Option<_>>()?;
            bytes.is_empty().then_some(Doors::Ip(links))?
        } else {
            (1..=MAX_NAME).contains(&bytes.len()).then_some(())?;
            Doors::Opaque { format, count, first: bytes.to_vec() }
        };
        Some(Self { provider: ProviderId(provider), credentials, stack, doors })
    }
}

/// A process's [card](super::Choice::card) without its last and worst address, if it has several.
pub fn shorten_card(card: &[u8]) -> Option<Vec<u8>> {
    let mut card = Card::decode(card)?;
    let Doors::Ip(links) = &mut card.doors else { return None };
    links.pop().filter(|_| !links.is_empty())?;
    card.encode().ok()
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let provider = known_providers().nth(self.provider.0.into());
        write!(f, "{} on ", provider.unwrap_or("a provider that it was told to use"))?;
        match &self.doors {
            Doors::Ip(links) => {
                let addresses: Vec<_> = links.iter().map(|link| link.address.to_string()).collect();
                f.write_str(&addresses.join(", "))
            }
            Doors::Opaque { format, count, .. } => {
                write!(f, "{count} NIC(s) with address format {format}")
            }
        }
    }
}

/// Up to 8 bytes of the FNV-1a hash, which unlike the standard library's is the same in every build.
pub(super) fn digest<const N: usize>(parts: &[&[u8]]) -> [u8; N] {
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = parts.iter().copied().flatten().fold(0xcbf2_9ce4_8422_2325, step);
    let folded = (hash ^ hash >> 32).to_le_bytes();
    std::array::from_fn(|at| folded[at])
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}
