//! Which ranks get which NICs.

use super::deal::{all_least, group, piece};
use crate::{Gpu, IndexSet, Location, Nic, Topology};

/// The places that a rank's NICs should be near: its GPUs, or else its NUMA nodes.
pub(super) fn anchors(gpus: &[&Gpu], numa: &IndexSet) -> Vec<Location> {
    match gpus {
        [] => numa.iter().map(Location::of_numa).collect(),
        _ => gpus.iter().map(|gpu| gpu.location.clone()).collect(),
    }
}

/// The indexes of those of `nics` that are nearest to `anchor`.
pub(super) fn nearest(topology: &Topology, nics: &[&Nic], anchor: &Location) -> Vec<usize> {
    all_least(0..nics.len(), |at| topology.distance(anchor, &nics[at].location))
}

/// For each rank, at least one of the nearest NICs for each of its anchors. Ranks with the same
/// choice divide it, or take the least used NIC if they outnumber it.
pub(super) fn deal<'a>(topology: &'a Topology, anchors: &[Vec<Location>]) -> Vec<Vec<&'a Nic>> {
    let nics = topology.best_nics();
    let by_anchor = group(
        (anchors.iter().enumerate()).flat_map(|(rank, own)| own.iter().map(move |it| (it, rank))),
    );
    let by_choice = group(by_anchor.into_iter().flat_map(|(anchor, ranks)| {
        let choice = nearest(topology, &nics, anchor);
        // Those with the least choice choose first.
        ranks.into_iter().map(move |rank| ((choice.len(), choice.clone()), rank))
    }));

    let (mut users, mut own) = (vec![0; nics.len()], vec![Vec::new(); anchors.len()]);
    for ((_, choice), mut ranks) in by_choice {
        ranks.sort();
        ranks.dedup();
        let unused = Vec::from_iter(choice.iter().copied().filter(|&nic| users[nic] == 0));
        for (at, &rank) in ranks.iter().enumerate() {
            let taken = if unused.len() >= ranks.len() {
                unused[piece(at, ranks.len(), unused.len())].to_vec()
            } else if choice.iter().any(|nic| own[rank].contains(nic)) {
                Vec::new()
            } else {
                Vec::from_iter(choice.iter().copied().min_by_key(|&nic| users[nic]))
            };
            taken.iter().for_each(|&nic| users[nic] += 1);
            own[rank].extend(taken);
        }
    }
    own.iter_mut().for_each(|own| own.sort());
    own.into_iter().map(|own| own.into_iter().map(|at| nics[at]).collect()).collect()
}
