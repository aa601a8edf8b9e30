//! Placement: a pure function from a topology and a number of ranks to what each rank gets.

mod cpus;
mod deal;
mod domain;
mod gpus;
mod nics;
mod reason;
mod running;

use std::num::NonZeroU32;

use self::domain::Domain;
use crate::index_set::INDEX_LIMIT;
use crate::{Error, Gpu, IndexSet, Nic, PciAddress, Result, Topology};

/// What a user may ask of a plan.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Exactly how many CPUs each rank gets, on separate cores while there are enough. By default
    /// it gets its whole share.
    pub threads: Option<NonZeroU32>,
    /// The most hardware threads to use of each core. By default, all.
    pub smt: Option<NonZeroU32>,
    /// The CPUs to use, as far as they are allowed. By default, all.
    pub cpus: Option<IndexSet>,
    /// Gives out no GPUs, and spreads the ranks over all NUMA nodes.
    pub no_gpus: bool,
    /// If the launcher has dealt out the GPUs: by rank, the address and partition of each that it sees.
    pub dealt_gpus: Vec<Vec<(PciAddress, u32)>>,
}

/// What the ranks of one node get.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plan<'a> {
    /// By rank within the node.
    pub ranks: Vec<Placement<'a>>,
    /// Whether there are too few CPUs for the ranks' threads. Only then do ranks share any.
    pub is_oversubscribed: bool,
}

/// What one rank gets.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement<'a> {
    /// OS indexes; at least one.
    pub cpus: IndexSet,
    /// The OS indexes of those CPUs' NUMA nodes.
    pub numa: IndexSet,
    /// At least one, if the plan uses any.
    pub gpus: Vec<&'a Gpu>,
    /// At least one, if the node has any.
    pub nics: Vec<&'a Nic>,
    /// Why, in a few words.
    pub reason: String,
}

impl Topology {
    /// Plans for `ranks` ranks on this node, of which there can be up to 8192.
    pub fn place(&self, ranks: u32, options: &Options) -> Result<Plan<'_>> {
        if !(1..=INDEX_LIMIT).contains(&ranks) {
            let limit = format!("a node can take 1 to {INDEX_LIMIT} ranks, not {ranks}");
            return Err(Error::Invalid(limit));
        }
        let (ranks, count) = (ranks as usize, |count: NonZeroU32| count.get() as usize);
        let smt = options.smt.map_or(usize::MAX, count);
        let domains = domain::domains(self, &self.usable_cpus(options)?, smt);
        let seats = match options.no_gpus {
            true => vec![Vec::new(); ranks],
            false => gpus::deal(self, &domains, &options.dealt_gpus, ranks),
        };

        let (threads, capacity) =
            (options.threads.map(count), domains.iter().map(Domain::cpu_count));
        let is_oversubscribed = ranks * threads.unwrap_or(1) > capacity.sum::<usize>();
        let dealer = cpus::Dealer { topology: self, domains: &domains, threads };
        let cpus = dealer.deal(&Vec::from_iter(seats.iter().map(|it| gpus::wanted_domains(it))));
        let mut placements = Vec::from_iter(cpus.into_iter().zip(seats).map(|(cpus, seats)| {
            let gpus = seats.iter().map(|seat| seat.gpu).collect();
            Placement { numa: self.numa_of(&cpus), cpus, gpus, nics: vec![], reason: String::new() }
        }));

        let anchors = Vec::from_iter(placements.iter().map(|it| nics::anchors(&it.gpus, &it.numa)));
        for (placement, nics) in placements.iter_mut().zip(nics::deal(self, &anchors)) {
            placement.nics = nics;
            placement.reason = reason::explain(self, placement);
        }
        Ok(Plan { ranks: placements, is_oversubscribed })
    }

    fn usable_cpus(&self, options: &Options) -> Result<IndexSet> {
        let (allowed, asked) = (&self.allowed_cpus, options.cpus.as_ref());
        match allowed.intersection(asked.unwrap_or(allowed)) {
            usable if !usable.is_empty() => Ok(usable),
            _ => Err(Error::Invalid(match asked.filter(|_| !allowed.is_empty()) {
                Some(asked) => {
                    format!("none of the CPUs {asked} is allowed; choose from {allowed}")
                }
                None => "the topology allows no CPU; describe the node again".into(),
            })),
        }
    }
}
