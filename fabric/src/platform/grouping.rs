//! Which NICs NCCL sees as one device.

use crate::MAX_NICS;

/// Where a GPU or a NIC is in its host.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// The OS index of its NUMA node, if it has just one.
    pub numa: Option<u32>,
    /// Equal for devices that reach each other through PCI switches alone.
    pub switch: Option<String>,
}

/// What matters about a NIC for its [`group`].
#[derive(Clone, Debug, Default)]
pub struct Attachment {
    /// Where it is.
    pub place: Place,
    /// In Mbit/s; 0 if unknown.
    pub speed: u64,
    /// Which of its card's NICs it is, where that decides the wire; otherwise 0.
    pub index_on_card: u8,
}

/// Divides the NICs of each place among its GPUs, and returns each share as indexes of `nics`, in
/// the order in which they pair with a peer's. Those with under half the best speed are left out.
pub fn group(nics: &[Attachment], gpus: &[Place]) -> Vec<Vec<usize>> {
    let fastest = nics.iter().map(|nic| nic.speed).max().unwrap_or(0);
    let mut usable = Vec::from_iter((0..nics.len()).filter(|&at| nics[at].speed >= fastest / 2));
    usable.sort_by_key(|&at| &nics[at].place);

    let mut groups = Vec::new();
    for pool in usable.chunk_by(|&a, &b| nics[a].place == nics[b].place) {
        let owners = gpus.iter().filter(|&gpu| *gpu == nics[pool[0]].place).count();
        let shares = owners.clamp(pool.len().div_ceil(MAX_NICS), pool.len());
        let edge = |share| share * pool.len() / shares;
        groups.extend((0..shares).map(|at| alternate(&pool[edge(at)..edge(at + 1)], nics)));
    }
    groups
}

/// Puts each card's first NIC before its second, so that a pair has the same index at both ends.
fn alternate(share: &[usize], nics: &[Attachment]) -> Vec<usize> {
    let mut ordered = share.to_vec();
    ordered.sort_by_key(|&at| {
        let index = nics[at].index_on_card;
        let earlier = share.iter().filter(|&&other| other < at);
        (earlier.filter(|&&other| nics[other].index_on_card == index).count(), index)
    });
    ordered
}
