//! The NICs for a rank that is running already, wherever its launcher put it.

use super::nics;
use crate::{IndexSet, Locality, Nic, Options, Topology};

/// How many NICs a rank takes when it cannot know which the others take.
const BLIND_SHARE: usize = 4;

impl Topology {
    /// The NICs for the `rank`th of this node's `ranks` ranks, which runs on `binding`.
    /// `localities` may give that of every one of them, and is called only if it would help.
    ///
    /// | The rank | Gets |
    /// |---|---|
    /// | Sees only some GPUs | Some of those nearest to them |
    /// | Is unbound | What [`place`](Self::place) gives it |
    /// | Is bound, as `localities` confirms | Its even share of those nearest to its CPUs |
    /// | Is bound otherwise | Some of those nearest to its CPUs |
    pub fn nics_for(
        &self,
        rank: u32,
        ranks: u32,
        binding: &IndexSet,
        localities: impl FnOnce() -> Option<Vec<Locality>>,
    ) -> Vec<&Nic> {
        let (rank, numa) = (rank as usize, self.numa_of(binding));
        if !self.sees_all_gpus() && !self.gpus.is_empty() {
            return self.some_near(rank, &Vec::from_iter(&self.gpus), &numa);
        }
        let dealt = if self.is_bound(binding) {
            localities().and_then(|all| self.deal_to_bound(&all, rank, binding))
        } else {
            let plan = self.place(ranks, &Options::default()).ok();
            plan.and_then(|plan| Some(plan.ranks.into_iter().nth(rank)?.nics))
        };
        dealt.unwrap_or_else(|| self.some_near(rank, &[], &numa))
    }

    fn deal_to_bound(
        &self,
        all: &[Locality],
        rank: usize,
        binding: &IndexSet,
    ) -> Option<Vec<&Nic>> {
        let bindings: Vec<_> = all.iter().map(|it| self.cpus_of(it)).collect::<Option<_>>()?;
        // A wrapper may have bound the ranks again, or the launcher may number objects otherwise.
        bindings.get(rank).filter(|told| *told == binding)?;
        let anchors = bindings.iter().map(|cpus| nics::anchors(&[], &self.numa_of(cpus)));
        Some(nics::deal(self, &Vec::from_iter(anchors)).swap_remove(rank))
    }

    fn some_near(&self, rank: usize, gpus: &[&crate::Gpu], numa: &IndexSet) -> Vec<&Nic> {
        let (best, anchors) = (self.best_nics(), nics::anchors(gpus, numa));
        let near = anchors.iter().flat_map(|anchor| nics::nearest(self, &best, anchor));
        let near = IndexSet::from_iter(near.map(|at| at as u32));
        let in_turn = near.iter().cycle().skip(rank * BLIND_SHARE).take(BLIND_SHARE);
        IndexSet::from_iter(in_turn).iter().map(|at| best[at as usize]).collect()
    }
}
