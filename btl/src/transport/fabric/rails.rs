//! A port's rails, one for each address, and what follows from their provider.

use std::net::SocketAddr;
use std::ops::{Deref, DerefMut, RangeInclusive};

use bytelane_fabric::{Connections, Grade, MAX_NICS, Offer};

use super::path::Path;
use super::rail::Rail;
use super::slots::Slots;
use crate::transport::Key;
use crate::{Error, Result};

/// Memory outside the regions is registered for each transfer, at both ends and on every rail. Below
/// this many bytes to a rail, it is copied instead.
pub(super) const REGISTER_FROM: usize = 2 << 20;

pub(super) struct Rails {
    all: Vec<Rail>,
    pub(super) connections: Connections,
    /// The provider is software, so one registration serves for the whole address space.
    pub(super) pins_nothing: bool,
}

impl Rails {
    pub(super) fn open(offers: &[Offer], ports: Option<&RangeInclusive<u16>>) -> Result<Self> {
        let limits = offers[0].limits();
        Ok(Self {
            all: offers
                .iter()
                .map(|offer| Rail::open_within(offer, ports))
                .collect::<Result<_>>()?,
            connections: limits.connections,
            pins_nothing: limits.registers_address_space,
        })
    }

    /// Closes the endpoints, unless registrations are bound to them. The slots must outlast those.
    pub(super) fn close(&mut self) -> Vec<Slots> {
        self.all.drain(..).map(|rail| rail.slots).collect()
    }

    /// The path from one of these rails to a peer's `endpoint`.
    pub(super) fn path(
        &mut self,
        rails: (usize, usize),
        endpoint: &[u8],
        grade: Grade,
    ) -> Result<Path> {
        let own = self.all.get_mut(rails.0).ok_or_else(|| Error::Malformed("greeting".into()))?;
        Ok(Path::new(rails, own.address_of(endpoint)?, grade))
    }

    /// Such as `eth0, 10.0.0.1 to 10.0.0.2:41000`.
    pub(super) fn describe(&self, path: &Path) -> String {
        let ends = self.sockets(path).map(|(near, far)| format!(", {} to {far}", near.ip()));
        format!("{}{}", self.all[path.rail].interface, ends.unwrap_or_default())
    }

    /// Where the two ends of a path listen, if the provider has connections.
    pub(super) fn sockets(&self, path: &Path) -> Option<(SocketAddr, SocketAddr)> {
        self.all[path.rail].socket().zip(self.all[path.rail].socket_of(path.address))
    }

    /// Whether memory under `key` is registered for each transfer. Both ends have the same provider,
    /// and so the same answer.
    pub(super) fn registers_per_transfer(&self, key: Key) -> bool {
        key.is_address_space() && !self.pins_nothing
    }

    /// Whether `len` bytes are copied sooner than registered.
    pub(super) fn is_short(&self, len: usize) -> bool {
        len < REGISTER_FROM * self.all.len().min(MAX_NICS)
    }
}

impl Deref for Rails {
    type Target = [Rail];

    fn deref(&self) -> &[Rail] {
        &self.all
    }
}

impl DerefMut for Rails {
    fn deref_mut(&mut self) -> &mut [Rail] {
        &mut self.all
    }
}
