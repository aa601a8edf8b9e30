//! Which ranks get which CPUs: first a claim on some NUMA nodes, then a share of their cores.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::deal::{apportion, group, piece, pieces, spread};
use super::domain::Domain;
use crate::{IndexSet, Topology};

/// For one rank: by domain, the least number of CPUs that it gets there.
type Claims = BTreeMap<usize, usize>;

pub(super) struct Dealer<'a> {
    pub topology: &'a Topology,
    pub domains: &'a [Domain],
    /// Exactly how many CPUs a rank gets; otherwise its whole share.
    pub threads: Option<usize>,
}

impl Dealer<'_> {
    /// `wanted` has the domains that suit each rank; none means any.
    pub fn deal(&self, wanted: &[Vec<usize>]) -> Vec<IndexSet> {
        let claims = self.claim(&self.homes(wanted));
        let mut cpus = vec![Vec::new(); wanted.len()];
        let by_domain = group(claims.iter().enumerate().flat_map(|(rank, claims)| {
            claims.iter().map(move |(&domain, &count)| (domain, (rank, count)))
        }));
        for (domain, tenants) in by_domain {
            let (ranks, least): (Vec<_>, Vec<_>) = tenants.into_iter().unzip();
            // A rank that spans domains takes less of each.
            let weights = Vec::from_iter(ranks.iter().map(|&rank| 1.0 / claims[rank].len() as f64));
            for (at, share) in divide(&self.domains[domain], &least, &weights).iter().enumerate() {
                let count = if self.threads.is_some() { least[at] } else { usize::MAX };
                cpus[ranks[at]].extend(one_of_each_core_first(share).take(count));
            }
        }
        cpus.into_iter().map(IndexSet::from_iter).collect()
    }

    /// Ranks that want the same domains are spread over them: several to a domain in proportion to
    /// its cores, or several whole domains to each.
    fn homes(&self, wanted: &[Vec<usize>]) -> Vec<Vec<usize>> {
        let (all, mut homes) = (Vec::from_iter(0..self.domains.len()), wanted.to_vec());
        for (wanted, ranks) in group(wanted.iter().zip(0..)) {
            let wanted = if wanted.is_empty() { &all } else { wanted };
            let domains = wanted.iter().map(|&at| &self.domains[at]);
            let ranges = if ranks.len() < wanted.len() {
                let packages = domains.map(|domain| self.topology.package_of(domain.numa));
                pieces(&Vec::from_iter(packages), ranks.len())
            } else {
                let cores = Vec::from_iter(domains.map(|domain| domain.cores.len() as f64));
                spread(ranks.len(), &cores).map(|at| at..at + 1).collect()
            };
            ranks.into_iter().zip(ranges).for_each(|(rank, range)| {
                homes[rank] = wanted[range].to_vec();
            });
        }
        homes
    }

    /// No CPU of one of the [`rounds`](Self::rounds) is claimed while an earlier round has any left.
    fn claim(&self, homes: &[Vec<usize>]) -> Vec<Claims> {
        let capacity: usize = self.domains.iter().map(Domain::cpu_count).sum();
        let need = self.threads.unwrap_or(1).min(capacity);
        let mut ledger = Ledger { free: Vec::new(), claims: vec![Claims::new(); homes.len()] };
        let overload = (need * homes.len() - 1) / capacity;
        for round in self.rounds(overload) {
            ledger.free = round;
            self.claim_round(&mut ledger, homes, need);
        }
        if self.threads.is_none() {
            // A whole share has a part of each of the rank's domains that has a core to spare.
            let tenants = |at| ledger.claims.iter().filter_map(|it| it.get(&at)).sum::<usize>();
            let spare =
                |(at, domain): (usize, &Domain)| domain.cores.len().saturating_sub(tenants(at));
            ledger.free = self.domains.iter().enumerate().map(spare).collect();
            for (rank, home) in homes.iter().enumerate() {
                for &at in home {
                    ledger.take(rank, at, usize::from(!ledger.claims[rank].contains_key(&at)));
                }
            }
        }
        ledger.claims
    }

    /// The CPUs of each domain that each round gives out: all of them `overload` times, the cores of
    /// each tier, and then the cores' second hardware threads, their third, and so on.
    fn rounds(&self, overload: usize) -> Vec<Vec<usize>> {
        let count =
            |count: &dyn Fn(&Domain) -> usize| Vec::from_iter(self.domains.iter().map(count));
        let most_threads = self.domains.iter().flat_map(|it| &it.cores).map(Vec::len).max();
        let cores = (0..=self.topology.tiers.len())
            .map(|tier| count(&|domain| domain.tiers.iter().filter(|&&own| own == tier).count()));
        let threads = (1..most_threads.unwrap_or(1)).map(|nth| {
            count(&|domain| domain.cores.iter().filter(|core| core.len() > nth).count())
        });
        [count(&|domain| overload * domain.cpu_count())]
            .into_iter()
            .chain(cores)
            .chain(threads)
            .collect()
    }

    fn claim_round(&self, ledger: &mut Ledger, homes: &[Vec<usize>], need: usize) {
        for (rank, home) in homes.iter().enumerate() {
            // One from each of its domains in turn.
            while ledger.held(rank) < need && home.iter().any(|&at| ledger.free[at] > 0) {
                home.iter().for_each(|&at| ledger.take(rank, at, 1.min(need - ledger.held(rank))));
            }
        }
        // Only when all have had their turn at home do the rest go to the nearest free CPUs.
        for (rank, home) in homes.iter().enumerate() {
            while ledger.held(rank) < need {
                let from = self.domains[home[0]].numa;
                let with_room = (0..self.domains.len()).filter(|&at| ledger.free[at] > 0);
                let nearest = with_room.min_by_key(|&at| {
                    let distance = self.topology.between_numa_nodes(from, self.domains[at].numa);
                    (distance, Reverse(ledger.free[at]))
                });
                let Some(nearest) = nearest else { return };
                ledger.take(rank, nearest, need - ledger.held(rank));
            }
        }
    }
}

struct Ledger {
    /// By domain.
    free: Vec<usize>,
    /// By rank.
    claims: Vec<Claims>,
}

impl Ledger {
    fn held(&self, rank: usize) -> usize {
        self.claims[rank].values().sum()
    }

    fn take(&mut self, rank: usize, domain: usize, most: usize) {
        let count = most.min(self.free[domain]);
        if count > 0 {
            self.free[domain] -= count;
            *self.claims[rank].entry(domain).or_default() += count;
        }
    }
}

/// Parts of cores.
type Share = Vec<Vec<u32>>;

/// A share for each tenant, with at least `least` CPUs: whole cores while there are enough.
fn divide(domain: &Domain, least: &[usize], weights: &[f64]) -> Vec<Share> {
    let (cores, needed) = (&domain.cores, least.iter().sum::<usize>());
    if needed <= cores.len() {
        return whole_cores(domain, least, weights);
    }
    if needed == least.len() {
        // Each needs one CPU, so none has to straddle two cores.
        let threads = Vec::from_iter(cores.iter().map(|threads| threads.len() as f64));
        let tenants = apportion(vec![1; cores.len()], &threads, needed - cores.len());
        let parts = cores.iter().zip(tenants).flat_map(|(threads, tenants)| {
            (0..tenants).map(move |at| vec![threads[piece(at, tenants, threads.len())].to_vec()])
        });
        return parts.collect();
    }
    // Every core gives its first hardware threads, and as few further ones as will do.
    let used = IndexSet::from_iter(one_of_each_core_first(cores).take(needed));
    let mut cpus = cores.iter().flatten().copied().filter(|&cpu| used.contains(cpu)).cycle();
    least.iter().map(|&count| vec![cpus.by_ref().take(count).collect()]).collect()
}

/// Tier by tier, so that the fast cores are spread over the tenants and lead their shares.
fn whole_cores(domain: &Domain, least: &[usize], weights: &[f64]) -> Vec<Share> {
    let (mut shares, mut cores) = (vec![Share::new(); least.len()], domain.cores.iter().cloned());
    for tier in domain.tiers.chunk_by(usize::eq) {
        let held = Vec::from_iter(shares.iter().map(Vec::len));
        let (mut counts, mut left) = (held.clone(), tier.len());
        while left > 0
            && let Some(at) =
                (0..least.len()).filter(|&at| counts[at] < least[at]).min_by_key(|&at| counts[at])
        {
            (counts[at], left) = (counts[at] + 1, left - 1);
        }
        for (at, count) in apportion(counts, weights, left).into_iter().enumerate() {
            shares[at].extend(cores.by_ref().take(count - held[at]));
        }
    }
    shares
}

fn one_of_each_core_first(cores: &[Vec<u32>]) -> impl Iterator<Item = u32> {
    let most = cores.iter().map(Vec::len).max().unwrap_or(0);
    (0..most).flat_map(move |at| cores.iter().filter_map(move |threads| threads.get(at).copied()))
}
