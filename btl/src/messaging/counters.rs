//! What a device has done, by path.

use std::fmt;

use super::Messenger;
use crate::DeviceName;
use crate::memory::weight;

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
    pub(crate) fn add(&mut self, len: usize) {
        *self = self.plus(Self { count: 1, bytes: len as u64 });
    }

    pub(super) fn weight(self) -> u64 {
        self.bytes + self.count * weight(0) as u64
    }

    #[inline(always)]
    pub(crate) fn plus(self, other: Self) -> Self {
        Self { count: self.count + other.count, bytes: self.bytes + other.bytes }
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

impl Traffic {
    fn plus(self, other: Self) -> Self {
        Self {
            sent: self.sent.plus(other.sent),
            received: self.received.plus(other.received),
            transfers: self.transfers.plus(other.transfers),
            fallbacks: self.fallbacks + other.fallbacks,
        }
    }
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

impl Counters {
    pub(crate) fn of(device: DeviceName, messenger: &Messenger) -> Self {
        let Messenger { transports, peers, requests, backlogged, .. } = messenger;
        let traffic = transports.routes().iter().map(|route| {
            let peers = peers.iter().filter(|(_, entry)| entry.route.id == route.id);
            (route.name, peers.fold(Traffic::default(), |sum, (_, it)| sum.plus(it.traffic)))
        });
        Self {
            device,
            traffic: traffic.filter(|(_, traffic)| *traffic != Traffic::default()).collect(),
            backlogged: *backlogged,
            descriptors_in_use: requests.count_operations(),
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
