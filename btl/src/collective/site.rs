//! Where a rank runs.

use std::fs;
use std::hash::{Hash, Hasher};

use bytelane_hwloc::{IndexSet, Level, Topology};
use bytelane_modex::Record;
use siphasher::sip::SipHasher13;
use zerocopy::little_endian::{U16, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::layout::RADIX;
use crate::transport::shm;

/// Equal parts mean shared hardware. A mistake costs only speed, since slots are set up by trying.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Site {
    host: U64,
    /// The package, NUMA node and last-level cache that hold all its CPUs, counted from 1. Otherwise 0.
    parts: [U16; 3],
}

impl Site {
    /// That of this process, which is one of `local_ranks` on its node.
    pub(crate) fn find(record: &Record, local_ranks: u32) -> Self {
        let shm = record.addresses.iter().find(|it| it.transport == shm::NAME);
        let mut host = SipHasher13::new();
        match shm.map(|it| shm::network_namespace_of(&it.bytes)) {
            Some(namespace) => {
                let boot = fs::read("/proc/sys/kernel/random/boot_id").ok();
                (&record.host, boot, namespace).hash(&mut host);
            }
            None => record.name.hash(&mut host),
        }
        let within = || -> bytelane_hwloc::Result<Self> {
            Ok(Self::within(host.finish(), Topology::current_cpus()?, &bytelane_hwloc::binding()?))
        };
        // So few ranks need no tree, and a topology takes time to load.
        let site = (local_ranks as usize > RADIX).then(within).and_then(Result::ok);
        site.unwrap_or(Self::on(host.finish()))
    }

    pub(super) fn on(host: u64) -> Self {
        Self { host: host.into(), ..Self::default() }
    }

    pub(super) fn within(host: u64, node: &Topology, cpus: &IndexSet) -> Self {
        let number = |level| node.objects(level).iter().position(|it| it.cpus.includes(cpus));
        let parts = [Level::Package, Level::Numa, Level::L3]
            .map(|level| number(level).map_or(0, |index| index as u16 + 1).into());
        Self { parts, ..Self::on(host) }
    }

    pub(crate) fn host(self) -> u64 {
        self.host.get()
    }

    /// Its host and parts, outermost first.
    pub(super) fn path(self) -> [u64; 4] {
        let [package, numa, cache] = self.parts.map(|part| part.get().into());
        [self.host.get(), package, numa, cache]
    }
}
