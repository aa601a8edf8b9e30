//! The rules of placement, on random machines.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use bytelane_hwloc::{IndexSet, Level, Location, Options, Placement, Plan, Topology};
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::machine::{AMD, CONSOLE, EFA, ETHERNET, INFINIBAND, Machine, NVIDIA, Node};

fn machine() -> impl Strategy<Value = Machine> {
    let device = || select(&[NVIDIA, NVIDIA, AMD, CONSOLE, EFA, INFINIBAND, INFINIBAND, ETHERNET]);
    let node = (0..7u32, vec(vec(device(), 1..5), 0..3))
        .prop_map(|(cores, switches)| Node { cores, switches });
    let package = vec(node, 1..4).prop_map(|mut nodes| {
        nodes[0].cores = nodes[0].cores.max(1);
        nodes
    });
    let flat = weighted(0.2, vec(device(), 1..5)).prop_map(|devices| {
        (0..).zip(devices.unwrap_or_default()).map(|(at, it)| (format!("0000:00:0{at}.0"), it))
    });
    let parts = (vec(package, 1..4), 1..4u32, prop::bool::weighted(0.2), flat);
    parts.prop_map(|(packages, threads, lacks_cores, flat)| Machine {
        packages,
        threads,
        lacks_cores,
        flat_bus: flat.collect(),
        ..Machine::default()
    })
}

fn options() -> impl Strategy<Value = Options> {
    let count =
        |most: u32| weighted(0.3, 1..=most).prop_map(|count| count.and_then(NonZeroU32::new));
    let cpus = weighted(0.3, vec(0..48u32, 0..40));
    (count(6), count(2), cpus, prop::bool::weighted(0.2)).prop_map(
        |(threads, smt, cpus, no_gpus)| {
            let mut options = Options::default();
            (options.threads, options.smt, options.no_gpus) = (threads, smt, no_gpus);
            options.cpus = cpus.map(|cpus| cpus.into_iter().chain([0]).collect());
            options
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_plan_keeps_the_rules(machine in machine(), ranks in 1..40u32, options in options()) {
        let node = machine.load();
        let plan = node.place(ranks, &options).unwrap();
        assert_eq!(plan.ranks.len(), ranks as usize);
        assert_eq!(machine.load().place(ranks, &options).as_ref(), Ok(&plan));
        let case = Case { node: &node, options: &options, plan: &plan };
        case.cpus_are_usable_and_disjoint();
        case.gpus_are_spread_evenly();
        case.ranks_are_by_their_gpus();
        case.nics_are_the_nearest_of_the_best();
        case.nics_are_used_evenly();
    }
}

struct Case<'a> {
    node: &'a Topology,
    options: &'a Options,
    plan: &'a Plan<'a>,
}

impl Case<'_> {
    fn usable(&self) -> IndexSet {
        let allowed = self.node.allowed_cpus();
        let asked = allowed.intersection(self.options.cpus.as_ref().unwrap_or(allowed));
        let smt = self.options.smt.map_or(usize::MAX, |smt| smt.get() as usize);
        let cores = self.node.objects(Level::Core).iter().map(|it| it.cpus.intersection(&asked));
        let spare = IndexSet::from_iter(cores.flat_map(|it| Vec::from_iter(it.iter().skip(smt))));
        asked.iter().filter(|&cpu| !spare.contains(cpu)).collect()
    }

    fn threads(&self) -> usize {
        self.options.threads.map_or(1, |threads| threads.get() as usize)
    }

    fn users(&self, uses: impl Fn(&Placement<'_>) -> bool) -> usize {
        self.plan.ranks.iter().filter(|rank| uses(rank)).count()
    }

    fn cpus_are_usable_and_disjoint(&self) {
        let (usable, ranks) = (self.usable(), &self.plan.ranks);
        assert_eq!(self.plan.is_oversubscribed, ranks.len() * self.threads() > usable.len());
        for rank in ranks {
            assert!(!rank.cpus.is_empty() && usable.includes(&rank.cpus));
            assert_eq!(rank.numa, self.node.numa_of(&rank.cpus));
        }
        let used = IndexSet::from_iter(ranks.iter().flat_map(|rank| rank.cpus.iter()));
        if !self.plan.is_oversubscribed {
            assert_eq!(used.len(), ranks.iter().map(|rank| rank.cpus.len()).sum::<usize>());
            let is_exact = |rank: &Placement<'_>| rank.cpus.len() == self.threads();
            assert!(self.options.threads.is_none() || ranks.iter().all(is_exact));
        }
        if self.options.threads.is_none() {
            let idle = usable.iter().filter(|&cpu| !used.contains(cpu)).collect();
            assert!(!self.node.numa_of(&idle).intersects(&self.node.numa_of(&used)), "{idle}");
        }
    }

    fn gpus_are_spread_evenly(&self) {
        let has_gpus = !self.options.no_gpus && !self.node.gpus().is_empty();
        assert!(self.plan.ranks.iter().all(|rank| rank.gpus.is_empty() != has_gpus));
        assert_even(self.plan.ranks.iter().map(|rank| rank.gpus.len()));
        let users = self.node.gpus().iter().map(|gpu| self.users(|rank| rank.gpus.contains(&gpu)));
        assert_even(users.clone());
        assert!(!has_gpus || self.options.cpus.is_some() || users.min() > Some(0));
    }

    /// A rank may lack a CPU on its GPU's NUMA node only if others have taken them all, or if it
    /// has too few threads to be by each of its GPUs.
    fn ranks_are_by_their_gpus(&self) {
        let usable = self.usable();
        for rank in &self.plan.ranks {
            let has_all = self.options.threads.is_none() || rank.gpus.len() == 1;
            for home in rank.gpus.iter().map(|gpu| &gpu.location.numa).filter(|_| has_all) {
                let is_there =
                    |&cpu: &u32| self.node.numa_of(&[cpu].into_iter().collect()) == *home;
                let room = usable.iter().filter(is_there).count();
                let tenants = self.users(|other| other.numa.intersects(home));
                let is_full = tenants * self.threads() >= room;
                assert!(rank.numa.intersects(home) || is_full, "{rank:?}");
            }
        }
    }

    fn nics_are_the_nearest_of_the_best(&self) {
        let best_kind = self.node.nics().iter().map(|nic| nic.kind).max();
        let best = || self.node.nics().iter().filter(|nic| Some(nic.kind) == best_kind);
        for rank in &self.plan.ranks {
            let mut anchors = Vec::from_iter(rank.gpus.iter().map(|gpu| gpu.location.clone()));
            anchors.extend(rank.numa.iter().filter(|_| rank.gpus.is_empty()).map(|numa| {
                let mut location = Location::default();
                location.numa = [numa].into_iter().collect();
                location
            }));
            let is_nearest = |anchor, nic: &Location| {
                let distance = |nic| self.node.distance(anchor, nic);
                best().all(|other| distance(nic) <= distance(&other.location))
            };
            for nic in &rank.nics {
                assert_eq!(Some(nic.kind), best_kind);
                assert!(anchors.iter().any(|anchor| is_nearest(anchor, &nic.location)));
            }
            for anchor in anchors.iter().filter(|_| best_kind.is_some()) {
                assert!(rank.nics.iter().any(|nic| is_nearest(anchor, &nic.location)));
            }
            assert_eq!(
                BTreeSet::from_iter(rank.nics.iter().map(|it| it.pci)).len(),
                rank.nics.len()
            );
        }
    }

    /// Those behind one switch are equally near to everything.
    fn nics_are_used_evenly(&self) {
        let mut by_switch = BTreeMap::<_, Vec<_>>::new();
        for nic in self.node.best_nics() {
            let users = self.users(|rank| rank.nics.contains(&nic));
            by_switch.entry(nic.location.buses[0]).or_default().push(users);
        }
        by_switch.into_values().for_each(|users| assert_even(users.into_iter()));
    }
}

#[track_caller]
fn assert_even(counts: impl Iterator<Item = usize> + Clone) {
    let spread = counts.clone().max().unwrap_or(0) - counts.clone().min().unwrap_or(0);
    assert!(spread <= 1, "{:?}", Vec::from_iter(counts));
}
