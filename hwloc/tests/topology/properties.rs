//! The rules of placement, on random machines.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use bytelane_hwloc::{Gpu, IndexSet, Level, Location, Options, Placement, Plan, Topology};
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::machine::{AMD, CONSOLE, EFA, ETHERNET, INFINIBAND, INTEL, Machine, NVIDIA, Node};

fn machine() -> impl Strategy<Value = Machine> {
    let device =
        || select(&[NVIDIA, NVIDIA, AMD, INTEL, CONSOLE, EFA, INFINIBAND, INFINIBAND, ETHERNET]);
    let node = (0..7u32, vec(vec(device(), 1..5), 0..3))
        .prop_map(|(cores, switches)| Node { cores, switches });
    let package = vec(node, 1..4).prop_map(|mut nodes| {
        nodes[0].cores = nodes[0].cores.max(1);
        nodes
    });
    let flat = weighted(0.2, vec(device(), 1..5)).prop_map(|devices| {
        (0..).zip(devices.unwrap_or_default()).map(|(at, it)| (format!("0000:00:0{at}.0"), it))
    });
    let slow =
        weighted(0.3, (0..8u32, 1..12u32)).prop_map(|it| it.map_or(0..0, |(at, len)| at..at + len));
    let parts = (vec(package, 1..4), 1..4u32, prop::bool::weighted(0.2), flat, slow, 0..4u32);
    parts.prop_map(|(packages, threads, lacks_cores, flat, slow, partitions)| Machine {
        slow: if lacks_cores { 0..0 } else { slow },
        partitions,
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
        let case = Case { machine: &machine, node: &node, options: &options, plan: &plan };
        case.cpus_are_usable_and_disjoint();
        case.no_core_idles_while_ranks_share_one();
        case.fast_cores_go_first();
        case.every_gpu_and_partition_is_known();
        case.each_rank_is_shown_its_gpus();
        case.gpus_are_spread_evenly();
        case.ranks_are_by_their_gpus();
        case.nics_are_the_nearest_of_the_best();
        case.nics_are_used_evenly();
    }

    /// Each rank plans from its own view of the node, and takes its own part of that plan.
    #[test]
    fn dealt_gpus_decide_the_binding(machine in machine(), picks in vec(0..64usize, 1..12), mut options in options()) {
        let node = machine.load();
        prop_assume!(!node.gpus().is_empty());
        let dealt = Vec::from_iter(picks.iter().map(|pick| &node.gpus()[pick % node.gpus().len()]));
        options.dealt_gpus = dealt.iter().map(|gpu| vec![(gpu.pci, gpu.partition)]).collect();
        options.no_gpus = false;
        let plan = node.place(dealt.len() as u32, &options).unwrap();
        for (rank, &gpu) in dealt.iter().enumerate() {
            let view = showing(&node, &[gpu]);
            let own = &view.place(dealt.len() as u32, &options).unwrap().ranks[rank];
            assert_eq!((&own.cpus, &plan.ranks[rank].gpus), (&plan.ranks[rank].cpus, &vec![gpu]));
        }
        let case = Case { machine: &machine, node: &node, options: &options, plan: &plan };
        case.cpus_are_usable_and_disjoint();
        case.no_core_idles_while_ranks_share_one();
        case.ranks_are_by_their_gpus();
    }
}

/// The node as a program sees it that has been given `gpus`.
fn showing(node: &Topology, gpus: &[&Gpu]) -> Topology {
    let variables = Gpu::variables_to_show(gpus);
    node.clone().with_visibility(|name| variables.iter().find(|it| it.0 == name)?.1.clone())
}

struct Case<'a> {
    machine: &'a Machine,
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

    /// The usable CPUs of each core, and whether it is a fast one.
    fn cores(&self) -> Vec<(IndexSet, bool)> {
        let (usable, cores) = (self.usable(), self.node.objects(Level::Core));
        if cores.is_empty() {
            return usable.iter().map(|cpu| ([cpu].into_iter().collect(), true)).collect();
        }
        let cores = (0..)
            .zip(cores)
            .map(|(at, it)| (it.cpus.intersection(&usable), !self.machine.slow.contains(&at)));
        cores.filter(|(cpus, _)| !cpus.is_empty()).collect()
    }

    fn tenants(&self, cpus: &IndexSet) -> usize {
        self.users(|rank| rank.cpus.intersects(cpus))
    }

    fn no_core_idles_while_ranks_share_one(&self) {
        let tenants = Vec::from_iter(self.cores().iter().map(|(cpus, _)| self.tenants(cpus)));
        assert!(!tenants.contains(&0) || tenants.iter().all(|&it| it < 2), "{tenants:?}");
        let is_used = |cpu| self.tenants(&[cpu].into_iter().collect()) > 0;
        assert!(!self.plan.is_oversubscribed || self.usable().iter().all(is_used));
    }

    fn fast_cores_go_first(&self) {
        let (fast, slow): (Vec<_>, Vec<_>) = self.cores().into_iter().partition(|core| core.1);
        let has_any = |rank: &Placement<'_>, cores: &[(IndexSet, bool)]| {
            cores.iter().any(|it| rank.cpus.intersects(&it.0))
        };
        if self.plan.ranks.len() * self.threads() <= fast.len() {
            assert!(self.plan.ranks.iter().all(|rank| has_any(rank, &fast)));
            assert!(self.options.threads.is_none() || self.users(|rank| has_any(rank, &slow)) == 0);
        } else {
            assert!(fast.iter().all(|(cpus, _)| self.tenants(cpus) > 0));
        }
    }

    fn every_gpu_and_partition_is_known(&self) {
        let Machine { packages, flat_bus, partitions, .. } = self.machine;
        let behind_switches = packages.iter().flatten().flat_map(|node| node.switches.concat());
        // On the root bus, Intel's is the processor's own graphics.
        let devices =
            behind_switches.chain(flat_bus.iter().map(|it| it.1).filter(|&it| it != INTEL));
        let count = |device| match device {
            AMD => 1.max(*partitions as usize),
            _ => usize::from([NVIDIA, INTEL].contains(&device)),
        };
        assert_eq!(self.node.gpus().len(), devices.map(count).sum::<usize>());
    }

    fn each_rank_is_shown_its_gpus(&self) {
        for rank in &self.plan.ranks {
            let view = showing(self.node, &rank.gpus);
            let of_its_vendors =
                view.gpus().iter().filter(|gpu| rank.gpus.iter().any(|it| it.vendor == gpu.vendor));
            let own = BTreeSet::from_iter(rank.gpus.iter().map(|gpu| (gpu.pci, gpu.partition)));
            assert_eq!(
                BTreeSet::from_iter(of_its_vendors.map(|gpu| (gpu.pci, gpu.partition))),
                own
            );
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

    /// A rank may lack a CPU on its GPU's NUMA node only if others have taken its fast cores, or if it
    /// has too few threads to be by each of its GPUs.
    fn ranks_are_by_their_gpus(&self) {
        let cores = self.cores();
        for rank in &self.plan.ranks {
            let has_all = self.options.threads.is_none() || rank.gpus.len() == 1;
            for home in rank.gpus.iter().map(|gpu| &gpu.location.numa).filter(|_| has_all) {
                let room = cores
                    .iter()
                    .filter(|(cpus, is_fast)| *is_fast && self.node.numa_of(cpus) == *home)
                    .count();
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
