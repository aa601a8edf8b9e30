//! Which ranks get which GPUs.

use super::deal::pieces;
use super::domain::{self, Domain};
use crate::{Gpu, Topology};

/// A GPU, and the domains that are nearest to it.
#[derive(Clone)]
pub(super) struct Seat<'a> {
    pub gpu: &'a Gpu,
    pub domains: Vec<usize>,
}

/// The seats of each rank. Ranks follow the order of the CPUs, which that of the GPUs may not.
pub(super) fn deal<'a>(
    topology: &'a Topology,
    domains: &[Domain],
    ranks: usize,
) -> Vec<Vec<Seat<'a>>> {
    let seat = |gpu| Seat { gpu, domains: domain::nearest(topology, domains, &gpu.location) };
    let mut seats = Vec::from_iter(topology.gpus.iter().map(seat));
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
