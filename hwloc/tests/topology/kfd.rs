//! Copies of KFD's folder.

use std::fs;
use std::path::PathBuf;

use bytelane_hwloc::{Options, Result, Topology};
use bytelane_tests::fuzz;
use tempfile::TempDir;

use crate::devices::visible;
use crate::machine::{AMD, Machine};
use crate::{assert_refused, words};

const XGMI: u32 = 11;
const PCIE: u32 = 2;

/// Its nodes 0 and 1 are CPUs.
struct Kfd(TempDir);

impl Kfd {
    /// The GPUs, from node 2 on, have these values of `location_id`.
    fn with(locations: &[u32]) -> Self {
        let kfd = Self(tempfile::tempdir().unwrap());
        for node in 0..2 {
            kfd.write(&format!("{node}/properties"), "cpu_cores_count 4\nsimd_count 0\n");
        }
        for (node, location) in (2..).zip(locations) {
            let id = u64::MAX - node;
            let text = format!("simd_count 8\nlocation_id {location}\ndomain 1\nunique_id {id}\n");
            kfd.write(&format!("{node}/properties"), &text);
        }
        kfd
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join("nodes").join(file)
    }

    fn write(&self, file: &str, text: &str) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), text).unwrap();
    }

    fn link(&self, folder: &str, to: u32, kind: u32, weight: u32) {
        let bandwidth = "min_bandwidth 50\nmax_bandwidth 100";
        let text = format!("type {kind}\nnode_to {to}\nweight {weight}\n{bandwidth}\n");
        self.write(&format!("{folder}/properties"), &text);
    }

    fn load(&self) -> Result<Topology> {
        Machine::regular(2, 1, &[]).load().with_kfd(self.0.path())
    }
}

fn gpus(node: &Topology) -> String {
    words(node.gpus().iter().map(|gpu| format!("{}/{}={}", gpu.pci, gpu.partition, gpu.index)))
}

#[test]
fn partitions_in_either_encoding_are_grouped_by_card() {
    let expected = "0001:0a:00.0/0=1 0001:0a:00.0/3=3 0001:c1:00.0/0=0 0001:c1:00.0/1=2";
    for step in [1, 1 << 28] {
        let kfd = Kfd::with(&[0xc100, 0x0a00, 0xc100 + step, 0x0a00 + 3 * step]);
        assert_eq!(gpus(&kfd.load().unwrap()), expected);
    }
}

#[test]
fn a_real_function_is_no_partition_and_keeps_its_switch() {
    let xml = Machine::regular(1, 1, &[&[AMD]]).xml().replace("0001:03:00.0", "0001:03:00.2");
    let node = Topology::from_xml(&xml).unwrap().with_kfd(Kfd::with(&[0x0302]).0.path()).unwrap();
    assert_eq!(gpus(&node), "0001:03:00.2/0=0");
    assert_eq!(node.gpus()[0].location.buses.len(), 4);
}

#[test]
fn links_are_found_by_their_targets() {
    let kfd = Kfd::with(&[0x100, 0x200, 0x300, 0x400, 0x500, 0x600]);
    kfd.link("2/io_links/0", 1, PCIE, 20);
    kfd.link("2/io_links/10", 3, XGMI, 15);
    kfd.link("2/io_links/2", 4, XGMI, 30);
    kfd.link("2/io_links/3", 5, XGMI, 41);
    kfd.link("2/p2p_links/0", 6, PCIE, 72);
    kfd.link("2/p2p_links/1", 0, PCIE, 52);
    let node = kfd.load().unwrap();
    let links = node.gpus()[1..].iter().map(|to| node.link(&node.gpus()[0], to).unwrap());
    assert_eq!(
        words(
            links.map(|it| format!("{}:{}:{}:{}", it.kind, it.hops, it.weight, it.max_bandwidth))
        ),
        "xgmi:1:15:100 xgmi:2:30:100 xgmi:1:41:100 pcie:2:72:100 pcie:2:40:0"
    );
    assert_eq!(node.gpus()[0].location.numa.to_string(), "1");
}

#[test]
fn a_node_that_cannot_be_read_is_skipped_and_the_rest_renumbered() {
    let kfd = Kfd::with(&[0x100, 0x200, 0x300]);
    kfd.link("2/io_links/0", 3, XGMI, 15);
    kfd.link("2/io_links/1", 4, XGMI, 15);
    // Like a file that the device cgroup denies, a folder opens and cannot be read.
    fs::remove_file(kfd.path("3/properties")).unwrap();
    fs::create_dir(kfd.path("3/properties")).unwrap();
    kfd.write("notes/properties", "not a node");
    let node = kfd.load().unwrap();
    assert_eq!(gpus(&node), "0001:01:00.0/0=0 0001:03:00.0/0=1");
    assert_eq!(node.link(&node.gpus()[0], &node.gpus()[1]).unwrap().weight, 15);
    assert!(node.notes()[0].starts_with("KFD node 3 is left out"));
}

#[test]
fn gpu_id_overrules_simd_count() {
    let kfd = Kfd::with(&[0x100, 0x200]);
    kfd.write("2/gpu_id", "0\n");
    kfd.write("3/gpu_id", "4000000000\n");
    assert_eq!(gpus(&kfd.load().unwrap()), "0001:02:00.0/0=0");
}

#[test]
fn visibility_counts_in_kfds_order_or_names_an_id() {
    let node = Kfd::with(&[0x300, 0x200, 0x100]).load().unwrap();
    assert_eq!(visible(&node, "ROCR=0,1"), "1 0");
    assert_eq!(visible(&node, "ROCR=GPU-FFFFFFFFFFFFFFFC"), "1");
    assert_eq!(visible(&node, "ROCR=GPU-ffff"), "");
}

#[test]
fn a_malformed_property_is_named() {
    let long = "x 1\n".repeat(20_000);
    for (file, text, explanation) in [
        ("2/properties", " \n", "2/properties: it is empty"),
        ("2/properties", &long, "larger than the limit"),
        ("2/properties", "simd_count 8\ndomain 0", "it has no location_id"),
        ("2/properties", "simd_count many", "simd_count should be a decimal number"),
        ("2/properties", "simd_count 8\nlocation_id 4294967296", "of 32 bits"),
        ("2/gpu_id", "-1", "2/gpu_id: it should be a decimal number"),
        ("2/io_links/0/properties", "node_to 0\nweight", "weight should be"),
    ] {
        let kfd = Kfd::with(&[0x100]);
        kfd.write(file, text);
        assert_refused(kfd.load(), explanation);
    }
    assert_refused(Kfd(tempfile::tempdir().unwrap()).load(), "nodes: No such file");
}

#[test]
fn a_fuzzed_file_is_named_or_leads_to_a_plan() {
    let (kfd, machine) = (Kfd::with(&[0x100, 0x200]), Machine::regular(2, 1, &[&[AMD]]).load());
    kfd.link("2/io_links/0", 1, PCIE, 20);
    kfd.link("2/io_links/1", 3, XGMI, 15);
    kfd.write("2/gpu_id", "4711\n");
    for file in ["1/properties", "2/properties", "2/gpu_id", "2/io_links/0/properties"] {
        let original = fs::read(kfd.path(file)).unwrap();
        fuzz(400, &[&original], |bytes| {
            fs::write(kfd.path(file), bytes).unwrap();
            match machine.clone().with_kfd(kfd.0.path()) {
                Ok(node) => assert_eq!(node.place(2, &Options::default()).unwrap().ranks.len(), 2),
                refused => assert_refused(refused, file),
            }
        });
        fs::write(kfd.path(file), original).unwrap();
    }
}
