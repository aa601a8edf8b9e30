//! What a device has done, by path.

use std::fmt;

use super::routes::Route;
use super::state::State;
use crate::DeviceName;

/// How many there were of something, and their bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// How many.
    pub count: u64,
    /// Their lengths together.
    pub bytes: u64,
}

impl Tally {
    #[inline(always)]
    pub(super) fn add(&mut self, len: usize) {
        (self.count, self.bytes) = (self.count + 1, self.bytes + len as u64);
    }
}

/// One device's traffic on one transport. A long message of the safe API, or of MPI, is a short one
/// from each end and a transfer at one of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Messages that the transport has taken.
    pub sent: Tally,
    /// Messages that it has delivered.
    pub received: Tally,
    /// Puts, gets and atomics that this device has posted.
    pub transfers: Tally,
    /// Those of them that the transport left to the engine, which uses messages or pinned memory.
    pub fallbacks: u64,
}

/// What one device has done since it was opened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// The device.
    pub device: DeviceName,
    /// For each transport that it has used, by name.
    pub traffic: Vec<(&'static str, Traffic)>,
    /// How many operations have had to wait in the backlog.
    pub backlogged: u64,
    /// Descriptors that are off the free list: one for each operation that is incomplete now.
    pub descriptors_in_use: usize,
}

/// A device's running counts.
#[derive(Default)]
pub(super) struct Ledger {
    pub(super) shm: Traffic,
    loopback: Traffic,
    fabric: Traffic,
    registered: Vec<Traffic>,
    pub(super) backlogged: u64,
}

impl Ledger {
    #[inline]
    pub(super) fn of(&mut self, route: Route) -> &mut Traffic {
        match route {
            Route::Shm => &mut self.shm,
            Route::Loopback => &mut self.loopback,
            Route::Fabric => &mut self.fabric,
            Route::Registered(index) => {
                let index = usize::from(index);
                self.registered.resize(self.registered.len().max(index + 1), Traffic::default());
                &mut self.registered[index]
            }
        }
    }
}

impl State {
    pub(super) fn counters(&mut self, device: DeviceName) -> Counters {
        let routes = (0..self.routes.count()).map(|position| self.routes.nth(position));
        let traffic = routes.map(|route| (self.routes.name(route), *self.ledger.of(route)));
        Counters {
            device,
            traffic: traffic.filter(|(_, traffic)| *traffic != Traffic::default()).collect(),
            backlogged: self.ledger.backlogged,
            descriptors_in_use: self.descriptors.in_use(),
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} B)", self.count, self.bytes)
    }
}

/// The line that the `report` setting prints.
impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let DeviceName { process, index } = self.device;
        write!(f, "bytelane: counters of rank {} device {index}: ", process.rank)?;
        for (name, Traffic { sent, received, transfers, fallbacks }) in &self.traffic {
            write!(f, "{name} sent {sent}, received {received}, ")?;
            write!(f, "transfers {transfers}, fallbacks {fallbacks}; ")?;
        }
        write!(f, "backlogged {}, descriptors in use {}", self.backlogged, self.descriptors_in_use)
    }
}
