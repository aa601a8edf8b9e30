//! Which ranks get which GPUs.

use super::deal::{group, pieces};
use super::domain::{self, Domain};
use crate::{Gpu, PciAddress, Topology};

/// A GPU, and the domains that are nearest to it.
#[derive(Clone)]
pub(super) struct Seat<'a> {
    pub gpu: &'a Gpu,
    pub domains: Vec<usize>,
}

/// The seats of each rank. Ranks that see the same GPUs divide them.
pub(super) fn deal<'a>(
    topology: &'a Topology,
    domains: &[Domain],
    views: &[Vec<(PciAddress, u32)>],
    ranks: usize,
) -> Vec<Vec<Seat<'a>>> {
    let known = || topology.gpus.iter().chain(&topology.hidden_gpus).chain(&topology.denied_gpus);
    let find = |&(pci, partition)| {
        known().filter(|it| it.pci == pci).min_by_key(|it| it.partition != partition)
    };
    let mut seats = vec![Vec::new(); ranks];
    for (view, ranks) in group((0..ranks).map(|rank| (views.get(rank), rank))) {
        let gpus = match view {
            Some(view) => view.iter().filter_map(find).collect(),
            None => topology.gpus.iter().collect(),
        };
        let shares = divide(topology, domains, gpus, ranks.len());
        ranks.into_iter().zip(shares).for_each(|(rank, share)| seats[rank] = share);
    }
    seats
}

/// Ranks follow the order of the CPUs, which that of the GPUs may not.
fn divide<'a>(
    topology: &Topology,
    domains: &[Domain],
    gpus: Vec<&'a Gpu>,
    ranks: usize,
) -> Vec<Vec<Seat<'a>>> {
    let seat = |gpu| Seat { gpu, domains: domain::nearest(topology, domains, &gpu.location) };
    let mut seats = Vec::from_iter(gpus.into_iter().map(seat));
    // A GPU whose own CPUs the job may not use serves only if the others are too few.
    let with_cpus = topology.numa_of(&topology.objects(crate::Level::Node)[0].cpus);
    let is_cut_off = |seat: &Seat<'_>| {
        let own = &seat.gpu.location.numa;
        own.intersects(&with_cpus) && !own.contains(domains[seat.domains[0]].numa)
    };
    if seats.iter().filter(|seat| !is_cut_off(seat)).count() >= ranks {
        seats.retain(|seat| !is_cut_off(seat));
    }
    if seats.is_empty() {
        return vec![Vec::new(); ranks];
    }
    seats.sort_by(|a, b| a.domains.cmp(&b.domains));
    let groups = Vec::from_iter(seats.iter().map(|seat| &seat.domains));
    pieces(&groups, ranks).into_iter().map(|piece| seats[piece].to_vec()).collect()
}

/// The domains from which a rank with these seats should get CPUs; none if it has no GPU.
pub(super) fn wanted_domains(seats: &[Seat<'_>]) -> Vec<usize> {
    // A GPU that is as near to several domains is content with any that another GPU needs.
    let is_content = |seat: &Seat<'_>| {
        seats.iter().any(|other| {
            other.domains.len() < seat.domains.len()
                && other.domains.iter().any(|domain| seat.domains.contains(domain))
        })
    };
    let mut wanted =
        Vec::from_iter(seats.iter().filter(|it| !is_content(it)).flat_map(|it| it.domains.clone()));
    wanted.sort();
    wanted.dedup();
    wanted
}
