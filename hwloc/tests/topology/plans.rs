//! Plans whose every detail is known.

use bytelane_hwloc::{Options, Topology};

use crate::machine::{EFA, ETHERNET, INFINIBAND, Machine, NVIDIA, Node};
use crate::{assert_refused, words};

fn options(change: impl FnOnce(&mut Options)) -> Options {
    let mut options = Options::default();
    change(&mut options);
    options
}

fn cpus(node: &Topology, ranks: u32, options: &Options) -> String {
    words(node.place(ranks, options).unwrap().ranks.iter().map(|rank| &rank.cpus))
}

#[test]
fn each_rank_gets_a_gpu_and_the_nics_under_its_switch() {
    let node = Machine::regular(2, 8, &[&[EFA, EFA, NVIDIA, EFA, EFA, ETHERNET][..]; 4]).load();
    for (rank, own) in (0..).zip(node.place(8, &Options::default()).unwrap().ranks) {
        let on_bus = |bus| format!("{:04x}:0{bus}:00.0", rank + 1);
        assert_eq!(words(own.gpus.iter().map(|gpu| gpu.pci)), on_bus(5));
        assert_eq!(words(own.nics.iter().map(|nic| nic.pci)), words([3, 4, 6, 7].map(on_bus)));
        let cpus = [0, 1, 16, 17].map(|cpu| cpu + 2 * rank);
        assert_eq!(
            (own.cpus, own.numa),
            (cpus.into_iter().collect(), [rank / 4].into_iter().collect())
        );
        assert_eq!(own.reason, "CPUs on the GPU's NUMA node; NIC under its switch");
    }
}

#[test]
fn whole_cores_are_shared_out_before_hardware_threads() {
    let node = Machine::regular(2, 3, &[]).load();
    for (ranks, expected) in [
        (1, "0-11"),
        (3, "0-1,6-7 2,8 3-5,9-11"),
        (6, "0,6 1,7 2,8 3,9 4,10 5,11"),
        (8, "0 6 1,7 2,8 3 9 4,10 5,11"),
    ] {
        assert_eq!(cpus(&node, ranks, &Options::default()), expected, "{ranks}");
    }
}

#[test]
fn options_narrow_the_cpus() {
    let node = Machine::regular(2, 4, &[]).load();
    assert_eq!(cpus(&node, 2, &options(|it| it.threads = 3.try_into().ok())), "0-2 4-6");
    assert_eq!(cpus(&node, 2, &options(|it| it.threads = 5.try_into().ok())), "0-3,8 4-7,12");
    assert_eq!(cpus(&node, 2, &options(|it| it.smt = 1.try_into().ok())), "0-3 4-7");
    assert_eq!(cpus(&node, 2, &options(|it| it.cpus = "5-6,13,99".parse().ok())), "5,13 6");
}

#[test]
fn ranks_stay_by_their_gpus_while_there_is_room() {
    let mut machine = Machine { threads: 1, ..Machine::regular(2, 2, &[]) };
    machine.packages[1][0].switches = vec![vec![NVIDIA, NVIDIA]];
    let node = machine.load();
    assert_eq!(cpus(&node, 2, &Options::default()), "2 3");
    assert_eq!(cpus(&node, 2, &options(|it| it.no_gpus = true)), "0-1 2-3");
    let crowded = node.place(3, &Options::default()).unwrap();
    assert_eq!(words(crowded.ranks.iter().map(|rank| &rank.cpus)), "2 3 0-1");
    assert!(crowded.ranks[2].reason.starts_with("nearest free CPUs"));
}

#[test]
fn memory_without_cpus_gets_no_rank() {
    let mut machine = Machine::regular(2, 2, &[]);
    for package in &mut machine.packages {
        package.push(Node { cores: 0, switches: vec![vec![NVIDIA]] });
    }
    let node = machine.load();
    let plan = node.place(4, &Options::default()).unwrap();
    assert_eq!(words(plan.ranks.iter().map(|rank| &rank.numa)), "0 0 2 2");
}

#[test]
fn without_core_objects_the_sets_of_cpus_serve() {
    let node = Machine { lacks_cores: true, threads: 1, ..Machine::regular(2, 4, &[]) }.load();
    assert_eq!(cpus(&node, 4, &Options::default()), "0-1 2-3 4-5 6-7");
}

#[test]
fn ranks_without_gpus_take_turns_at_their_numa_nodes_nics() {
    let node = Machine::regular(2, 4, &[&[INFINIBAND], &[INFINIBAND]]).load();
    let plan = node.place(8, &Options::default()).unwrap();
    let nics = plan.ranks.iter().flat_map(|rank| &rank.nics);
    assert_eq!(words(nics.map(|nic| nic.pci.to_string().remove(3))), "1 2 1 2 3 4 3 4");
}

#[test]
fn impossible_requests_are_refused() {
    let node = Machine::regular(1, 2, &[]).load();
    assert_refused(node.place(0, &Options::default()), "1 to 8192 ranks");
    assert_refused(node.place(u32::MAX, &Options::default()), "1 to 8192 ranks");
    assert_refused(node.place(1, &options(|it| it.cpus = "9".parse().ok())), "choose from 0-3");
    assert_eq!(cpus(&node, 2, &options(|it| it.threads = u32::MAX.try_into().ok())), "0-3 0-3");
}
