//! Nodes that jobs really run on, described from their makers' public figures. The PCI addresses
//! are made up, unless the table of EC2's instance types goes by them.

use std::collections::BTreeSet;

use bytelane_hwloc::IndexSet;
use serde_json::{Value, json};

use crate::machine::{
    AMD, CONSOLE, Device, EFA, ETHERNET, INFINIBAND, Machine, NVIDIA, Node, SLINGSHOT,
};
use crate::run::{bytelane, describe, json, list};

/// Eight H100s, each with four EFAs under its switch.
fn p5() -> Machine {
    let switch: &[_] = &[EFA, EFA, EFA, EFA, NVIDIA, ETHERNET];
    Machine { product_name: "p5.48xlarge", ..Machine::regular(2, 48, &[switch; 4]) }
}

/// Eight A100s and four EFAs. The virtual machine hides their switches.
fn p4d() -> Machine {
    let on_bus = |bus| {
        let at = |slot, device| (format!("0000:{bus}:{slot}.0"), device);
        [at("1b", EFA), at("1c", NVIDIA), at("1d", NVIDIA)]
    };
    let flat_bus = ["10", "20", "90", "a0"].into_iter().flat_map(on_bus).collect();
    Machine { flat_bus, product_name: "p4d.24xlarge", ..Machine::regular(2, 24, &[]) }
}

/// Eight A10Gs and one EFA. The virtual machine hides their NUMA nodes.
fn g5() -> Machine {
    let at = |slot: u8, device: Device| (format!("0000:00:{slot:x}.0"), device);
    let flat_bus = (0x16..=0x1d).map(|slot| at(slot, NVIDIA)).chain([at(0x15, EFA)]).collect();
    Machine { flat_bus, product_name: "g5.48xlarge", ..Machine::regular(2, 48, &[]) }
}

/// One package of four NUMA nodes, each with the two dies of an MI250X and a Slingshot NIC.
fn frontier() -> Machine {
    let node = Node { cores: 16, switches: vec![vec![AMD], vec![AMD, SLINGSHOT]] };
    Machine { packages: vec![vec![node; 4]], threads: 2, ..Machine::default() }
}

/// Two POWER9s with four threads to a core, each with two V100s and a port of InfiniBand.
fn sierra() -> Machine {
    let switches: [&[_]; 4] = [&[NVIDIA], &[NVIDIA], &[INFINIBAND], &[ETHERNET, CONSOLE]];
    Machine { threads: 4, ..Machine::regular(2, 22, &switches) }
}

/// An SGI UV 2000 of 24 sockets.
fn uv2000() -> Machine {
    let mut machine = Machine::regular(24, 8, &[]);
    machine.packages[6][0].switches = vec![vec![INFINIBAND]];
    machine
}

fn answer(arguments: &str, machine: &Machine) -> Value {
    let (file, mut command) = (describe(machine), bytelane(arguments));
    command.args(["--json", "--topology"]).arg(file.path());
    json(command)
}

fn plan(ranks: usize, machine: &Machine) -> Vec<Value> {
    list(&answer(&format!("place -n {ranks}"), machine)["ranks"]).to_vec()
}

#[test]
fn topo_counts_what_each_has() {
    for (machine, expected) in [
        (p5(), json!([[2, 2, 96, 192], [8, 40]])),
        (p4d(), json!([[2, 2, 48, 96], [8, 4]])),
        (g5(), json!([[2, 2, 96, 192], [8, 1]])),
        (frontier(), json!([[1, 4, 64, 128], [8, 4]])),
        (sierra(), json!([[2, 2, 44, 176], [4, 4]])),
        (uv2000(), json!([[24, 24, 192, 384], [0, 1]])),
    ] {
        let node = answer("topo", &machine);
        let objects = ["packages", "numa_nodes", "cores", "pus"].map(|key| &node[key]);
        assert_eq!(
            json!([objects, (["gpus", "nics"].map(|key| list(&node[key]).len()))]),
            expected
        );
    }
}

#[test]
fn a_rank_for_each_gpu_gets_its_own_gpu_and_equal_cpus_beside_it() {
    for machine in [p5(), p4d(), g5(), frontier(), sierra()] {
        let node = answer("topo", &machine);
        let gpus = list(&node["gpus"]);
        let (mut all_cpus, share) =
            (BTreeSet::new(), node["pus"].as_u64().unwrap() as usize / gpus.len());
        for (rank, gpu) in plan(gpus.len(), &machine).iter().zip(gpus) {
            assert_eq!(rank["gpus"], json!([gpu["pci"]]));
            assert_eq!(rank["numa"], gpu["numa_nodes"]);
            let cpus: IndexSet = rank["cpus"].as_str().unwrap().parse().unwrap();
            assert_eq!(cpus.iter().filter(|&cpu| all_cpus.insert(cpu)).count(), share, "{rank}");
        }
    }
}

/// Each of `ranks` ranks must get the NICs at the addresses that `expected` gives for it.
#[track_caller]
fn assert_nics(ranks: usize, machine: &Machine, expected: impl Fn(usize) -> Value) {
    let found = Vec::from_iter(plan(ranks, machine).iter().map(|rank| rank["nics"].clone()));
    assert_eq!(found, Vec::from_iter((0..ranks).map(expected)));
}

#[test]
fn p5_gives_each_rank_the_four_efas_under_its_switch() {
    assert_nics(8, &p5(), |rank| {
        json!([3, 4, 5, 6].map(|bus| format!("{:04}:0{bus}:00.0", rank + 1)))
    });
}

#[test]
fn p4d_gives_two_ranks_the_efa_of_their_hidden_switch() {
    assert_nics(8, &p4d(), |rank| {
        json!([format!("0000:{}:1b.0", ["10", "20", "90", "a0"][rank / 2])])
    });
}

#[test]
fn frontier_gives_two_ranks_the_nic_of_their_numa_node() {
    assert_nics(8, &frontier(), |rank| json!([format!("{:04}:04:00.0", rank / 2 * 2 + 2)]));
}

#[test]
fn sierra_gives_two_ranks_the_infiniband_of_their_package() {
    assert_nics(4, &sierra(), |rank| json!([format!("{:04}:03:00.0", rank / 2 * 4 + 3)]));
}

#[test]
fn uv2000_gives_every_rank_its_one_nic() {
    assert_nics(384, &uv2000(), |_| json!(["0001:03:00.0"]));
}
