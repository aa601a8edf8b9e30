//! Other projects' descriptions of real machines, and the facts that their README lists. They are
//! not part of this repository, so `scripts/test-long` runs these tests.
//!
//! | In `TEST_TOPOLOGIES` | What |
//! |---|---|
//! | `hwloc/` | XML from the tests of hwloc, mpibind and NIXL |
//! | `kfd.tar.gz` | Copies of KFD's folder, from the tests of ROCm's Kubernetes device plugin |
//! | `mpibind/` | The mappings that mpibind's tests expect |
//! | `README.md` | Tables of each machine's counts and devices |

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use bytelane_hwloc::{IndexSet, Options, Topology};
use serde_json::{Value, json};

use crate::run::{bytelane, json, list, run};

const ENA: &str = "1d0f:ec20";
const CONSOLE_CHIP: &str = "1002:515e";

struct Machines {
    folder: PathBuf,
    readme: String,
}

impl Machines {
    fn open() -> Self {
        let folder = PathBuf::from(env::var_os("TEST_TOPOLOGIES").expect("set TEST_TOPOLOGIES"));
        Self { readme: fs::read_to_string(folder.join("README.md")).unwrap(), folder }
    }

    /// The cells of the table under a heading, less its own headings.
    fn table(&self, heading: &str) -> Vec<Vec<&str>> {
        let lines = self.readme.split_once(heading).expect(heading).1.lines();
        let rows = lines.skip_while(|it| !it.starts_with('|')).take_while(|it| it.starts_with('|'));
        rows.skip(2).map(|row| row.split('|').skip(1).map(str::trim).collect()).collect()
    }

    fn command(&self, arguments: &str, file: &str) -> Command {
        let mut command = bytelane(arguments);
        command.args(["--json", "--topology"]).arg(self.folder.join("hwloc").join(file));
        command
    }

    fn plan(&self, ranks: u32, file: &str) -> Vec<Value> {
        list(&json(self.command(&format!("place -n {ranks}"), file))["ranks"]).to_vec()
    }
}

fn numbers(text: &str) -> Vec<u32> {
    text.split(',').map(|number| number.parse().unwrap()).collect()
}

#[test]
#[ignore = "needs TEST_TOPOLOGIES"]
fn each_file_gives_the_listed_facts() {
    let machines = Machines::open();
    let summary = machines.table("# Descriptions");
    assert!(summary.len() >= 10);
    for row in summary {
        let (file, node) = (row[0], json(machines.command("topo", row[0])));
        let counts = ["packages", "numa_nodes", "cores", "pus"].map(|key| node[key].to_string());
        assert_eq!(counts, row[1..5], "{file}");
        let enas = row[6].split(", ").find_map(|it| it.strip_suffix(ENA)?.strip_suffix("x "));
        let enas = enas.map_or(0, |count| count.parse().unwrap());
        let devices = machines.table(&format!("### hwloc/{file}"));
        for (kind, key, unlisted) in [("GPU", "gpus", 0), ("NIC", "nics", enas)] {
            let listed = devices.iter().filter(|it| it[0] == kind && it[3] != CONSOLE_CHIP);
            assert_eq!(list(&node[key]).len(), listed.clone().count() + unlisted, "{file} {key}");
            for device in listed {
                let found = list(&node[key]).iter().find(|it| it["pci"] == device[1]);
                assert_eq!(found.unwrap()["numa_nodes"], json!(numbers(device[4])), "{device:?}");
            }
        }
    }
}

#[test]
#[ignore = "needs TEST_TOPOLOGIES"]
fn format_3_is_read_or_called_too_new() {
    let machines = Machines::open();
    let outcome = run(machines.command("topo", "dgx2-v100-v3.xml"));
    if outcome.succeeded() {
        assert_eq!(outcome.stdout.matches("\"partition\"").count(), 16);
    } else {
        assert!(outcome.stderr.contains("XML format 3, which is too new"), "{outcome}");
    }
}

#[test]
#[ignore = "needs TEST_TOPOLOGIES"]
fn each_kfd_copy_gives_the_listed_facts() {
    let machines = Machines::open();
    let (copies, mut tar) = (tempfile::tempdir().unwrap(), Command::new("tar"));
    tar.arg("xzf").arg(machines.folder.join("kfd.tar.gz")).current_dir(&copies);
    run(tar).assert_success();
    for name in ["mi308", "mi210-xgmi-pcie"] {
        let mut command = bytelane("topo --json --kfd");
        command.arg(copies.path().join(name)).args(["--synthetic", "package:2 numa:1 pu:4"]);
        let (node, mut cards) = (json(command), machines.table(&format!("### kfd/{name}")));
        cards.sort();
        let expected = cards.iter().flat_map(|card| {
            let [cpu_node, xgmi_links] = [5, 6].map(|at| numbers(card[at])[0]);
            // The runtime counts GPUs in KFD's order, which has two CPU nodes first.
            (0..).zip(numbers(card[1])).map(move |(partition, kfd_node)| {
                json!([format!("{}.0", card[0]), partition, kfd_node - 2, cpu_node, xgmi_links])
            })
        });
        let found = list(&node["gpus"]).iter().enumerate().map(|(at, gpu)| {
            let links = list(&node["links"]).iter();
            let xgmi_links = links.filter(|it| it["from"] == at && it["type"] == "xgmi").count();
            json!([gpu["pci"], gpu["partition"], gpu["index"], gpu["numa"], xgmi_links])
        });
        assert_eq!(Vec::from_iter(found), Vec::from_iter(expected), "{name}");
    }
}

#[test]
#[ignore = "needs TEST_TOPOLOGIES"]
fn p5_gives_each_rank_a_gpu_and_the_four_efas_under_its_switch() {
    let machines = Machines::open();
    let devices = machines.table("### hwloc/ec2-p5");
    let addresses =
        |kind| Vec::from_iter(devices.iter().filter(|it| it[0] == kind).map(|it| it[1]));
    for (at, rank) in machines.plan(8, "ec2-p5.48xlarge.xml").iter().enumerate() {
        assert_eq!(rank["gpus"], json!([addresses("GPU")[at]]));
        assert_eq!(rank["nics"], json!(addresses("NIC")[4 * at..][..4]));
    }
}

#[test]
#[ignore = "needs TEST_TOPOLOGIES"]
fn tioga_pairs_each_gpu_with_the_slingshot_nic_of_its_numa_node() {
    let machines = Machines::open();
    let (devices, mut gpus) = (machines.table("### hwloc/tioga"), BTreeSet::new());
    for rank in machines.plan(8, "tioga-mi250x-slingshot.xml") {
        let gpu = devices.iter().find(|it| rank["gpus"] == json!([it[1]])).unwrap();
        let nic = devices.iter().find(|it| it[3] == "17db:0501" && it[4] == gpu[4]).unwrap();
        assert_eq!((&rank["nics"], &rank["numa"]), (&json!([nic[1]]), &json!(numbers(gpu[4]))));
        assert!(gpus.insert(gpu[1]));
    }
}

#[test]
#[ignore = "needs TEST_TOPOLOGIES"]
fn the_ec2_table_groups_as_the_hints_for_nccl_do() {
    let machines = Machines::open();
    for (instance, hints) in [("p4d.24xlarge", "p4d-24xl"), ("g5.48xlarge", "g5.48xl")] {
        let file = format!("ec2-{instance}.xml");
        let node = json(machines.command(&format!("topo --instance-type {instance}"), &file));
        let section =
            machines.readme.split("### ").find(|it| it.contains(&format!("nccl/{hints}")));
        let groups = Vec::from_iter(section.unwrap().lines().filter(|it| it.starts_with("- NUMA")));
        let group =
            |it: &Value| groups.iter().find(|line| line.contains(it["pci"].as_str().unwrap()));
        for gpu in list(&node["gpus"]) {
            assert!(group(gpu).unwrap().starts_with(&format!("- NUMA {},", gpu["numa"])), "{gpu}");
            for (nic, distance) in list(&node["nics"]).iter().zip(list(&gpu["nic_distances"])) {
                assert_eq!(distance == "switch", group(nic) == group(gpu), "{gpu} {nic}");
            }
        }
    }
}

/// The cases, counted from 1, in which the GPUs or NUMA nodes are not mpibind's.
fn differences(node: &Topology, expected: &Path) -> Vec<usize> {
    let text = fs::read_to_string(expected).unwrap();
    let cases = text.split("# {\"params\": ").skip(1).map(|case| {
        let lines = Vec::from_iter(case.lines().map(|line| line.trim().trim_matches('"')));
        let given: Value = serde_json::from_str(lines[0].strip_suffix('}').unwrap()).unwrap();
        let mut options = Options::default();
        options.cpus = given["restr_set"].as_str().map(|set| set.parse().unwrap());
        if given["restrict_type"] == 1 {
            let (numa, all) = (options.cpus.unwrap(), node.allowed_cpus().iter());
            let is_there = |&cpu: &u32| node.numa_of(&IndexSet::from_iter([cpu])) == numa;
            options.cpus = Some(all.filter(is_there).collect());
        }
        let plan = node.place(given["ntasks"].as_u64().unwrap() as u32, &options).unwrap();
        let theirs = lines[3].split(';').zip(lines[4].split(';'));
        plan.ranks.iter().zip(theirs).all(|(rank, (cpus, gpus))| {
            rank.numa == node.numa_of(&cpus.parse().unwrap())
                && IndexSet::from_iter(rank.gpus.iter().map(|gpu| gpu.index))
                    == gpus.parse().unwrap_or_default()
        })
    });
    (1..).zip(cases).filter(|(_, agrees)| !agrees).map(|(case, _)| case).collect()
}

#[test]
#[ignore = "needs TEST_TOPOLOGIES"]
fn plans_differ_from_mpibinds_only_as_the_manual_explains() {
    let folder = Machines::open().folder;
    let found = [
        ("lassen-power9-v100.xml", "expected.coral-lassen"),
        ("quartz-xeon-opa.xml", "expected.cts1-quartz"),
        ("corona-epyc-amdgpu.xml", "expected.epyc-corona"),
    ]
    .map(|(file, expected)| {
        let node = Topology::from_file(&folder.join("hwloc").join(file)).unwrap();
        differences(&node, &folder.join("mpibind").join(expected))
    });
    assert_eq!(found, [vec![5, 12], vec![], vec![2, 3, 4, 5, 6, 7, 8, 9, 10, 12]]);
}
