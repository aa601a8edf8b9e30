//! What a topology says of objects, GPUs and NICs.

use bytelane_hwloc::{Distance, Gpu, Level, Numbering, Options, PciAddress, Platform, Topology};

use crate::machine::{AMD, CONSOLE, EFA, ETHERNET, INFINIBAND, INTEL, Machine, NVIDIA};
use crate::{assert_refused, words};

#[test]
fn objects_are_counted_and_found_in_three_ways() {
    let node = Machine { threads: 1, denied: 0..3, ..Machine::regular(2, 4, &[]) }.load();
    let ways = [Numbering::Logical, Numbering::Os, Numbering::Available];
    // The cores' OS indexes are 0, 2, 4 and so on.
    assert_eq!(ways.map(|way| node.count(Level::Core, way)), [8, 8, 5]);
    let cpu = |way, index| node.find(Level::Core, way, index)?.cpus.first();
    assert_eq!(ways.map(|way| cpu(way, 4)), [Some(4), Some(2), Some(7)]);
    assert_eq!(ways.map(|way| cpu(way, 5)), [Some(5), None, None]);
    assert_eq!(node.allowed_cpus().to_string(), "3-7");
    assert_eq!(node.cache_line(), Some(128));
}

#[test]
fn consoles_and_management_ethernet_are_passed_over() {
    let node = Machine::regular(1, 1, &[&[CONSOLE, ETHERNET, NVIDIA, INFINIBAND]]).load();
    assert_eq!(words(node.gpus().iter().map(|gpu| gpu.pci)), "0001:05:00.0");
    assert_eq!(words(node.nics().iter().map(|nic| nic.kind)), "Ethernet InfiniBand");
    assert_eq!(words(node.best_nics().iter().map(|nic| nic.pci)), "0001:06:00.0");
}

#[test]
fn a_nic_that_is_down_or_on_a_slow_link_is_not_among_the_best() {
    let xml = Machine::regular(1, 1, &[&[INFINIBAND; 3]]).xml();
    let port = r#"<object type="OSDev" name="mlx5_0" osdev_type="3">
        <info name="Port1State" value="1"/></object>"#;
    let end = |bus| format!("0001:0{bus}:00.0\" pci_type=\"{INFINIBAND} [0000:0000] 00\"");
    let xml = (xml.replace(&format!("{}>", end(3)), &format!("{}>{port}", end(3))))
        .replace(&end(4), &format!("{} pci_link_speed=\"7.9\"", end(4)))
        .replace(&end(5), &format!("{} pci_link_speed=\"31.5\"", end(5)));
    let node = Topology::from_xml(&xml).unwrap();
    assert_eq!((node.nics()[0].is_down, words(&node.nics()[0].names)), (true, "mlx5_0".into()));
    assert_eq!(words(node.best_nics().iter().map(|nic| nic.pci)), "0001:05:00.0");
}

fn distances_from_first_gpu(node: &Topology) -> Vec<Distance> {
    node.nics().iter().map(|nic| node.distance(&node.gpus()[0].location, &nic.location)).collect()
}

#[test]
fn distance_grows_from_switch_to_node() {
    let mut machine = Machine::regular(2, 1, &[&[NVIDIA, EFA], &[EFA]]);
    let other = machine.packages[0][0].clone();
    machine.packages[0].push(other);
    let distances = distances_from_first_gpu(&machine.load());
    assert_eq!(words(&distances), "switch NUMA node package package node node");
    assert!(distances.is_sorted());
}

fn flat(product_name: &'static str, gpus: &[&str], nics: &[&str]) -> Topology {
    let at = |slot, device| (format!("0000:{slot}.0"), device);
    let devices = gpus.iter().map(|it| at(it, NVIDIA)).chain(nics.iter().map(|it| at(it, EFA)));
    Machine { flat_bus: devices.collect(), product_name, ..Machine::regular(2, 2, &[]) }.load()
}

#[test]
fn dmi_names_the_instance_whose_switches_are_supplied() {
    let (gpus, nics) = (["20:1c", "a0:1d"], ["10:1b", "20:1b", "90:1b"]);
    for product in ["p4d.24xlarge", "p4de.24xlarge"] {
        let node = flat(product, &gpus, &nics);
        assert_eq!(node.platform().unwrap().instance_type, product);
        assert_eq!(words(distances_from_first_gpu(&node)), "NUMA node switch node");
    }
    let elsewhere = flat("PowerEdge R750", &gpus, &nics);
    assert_eq!(elsewhere.platform(), None);
    assert_eq!(words(distances_from_first_gpu(&elsewhere)), words(["host bridge"; 3]));
}

#[test]
fn a_named_instance_type_supplies_numa_nodes() {
    let numa = |node: &Topology| words(node.gpus().iter().map(|gpu| &gpu.location.numa));
    let node = flat("", &["00:16", "00:19", "00:1a"], &["00:15"]);
    assert_eq!(numa(&node), "0-1 0-1 0-1");
    let node = node.with_platform(Platform::of("g5.48xlarge").unwrap());
    assert_eq!(numa(&node), "0 0 1");
    assert_eq!(node.nics()[0].location.numa.to_string(), "1");
}

/// `variables` is such as `CUDA=0;HIP=1`.
pub fn visible(node: &Topology, variables: &str) -> String {
    let node = node.clone().with_visibility(|name| {
        let name = name.replace("_VISIBLE_DEVICES", "=");
        variables.split(';').find_map(|pair| pair.strip_prefix(&name)).map(Into::into)
    });
    words(node.gpus().iter().map(|gpu| gpu.index))
}

#[test]
fn visibility_follows_each_runtimes_rules() {
    for (device, variables, expected) in [
        (NVIDIA, "", "0 1 2 3"),
        (NVIDIA, "CUDA=", ""),
        (NVIDIA, "CUDA=2,1", "1 2"),
        (NVIDIA, "CUDA=0,2,-1,1", "0 2"),
        (NVIDIA, "ROCR=0;HIP=0", "0 1 2 3"),
        (AMD, "ROCR=", ""),
        (AMD, "HIP=", "0 1 2 3"),
        (AMD, "ROCR=2,3;HIP=1", "3"),
        (AMD, "ROCR=2,3;CUDA=2,3", ""),
        (AMD, "HIP=1;CUDA=2", "1"),
        (AMD, "ROCR= 0x1,1,2", "1"),
        (AMD, "HIP=1,1,2,03", "1 2"),
    ] {
        let node = Machine::regular(1, 1, &[&[device; 4]]).load();
        assert_eq!(visible(&node, variables), expected, "{device} {variables}");
    }
}

#[test]
fn the_variables_for_some_gpus_show_just_those() {
    let node = Machine::regular(1, 1, &[&[AMD, AMD, NVIDIA, NVIDIA]]).load();
    for chosen in [[1, 3], [0, 2], [1, 2]] {
        let gpus = chosen.map(|at| &node.gpus()[at]);
        let variables = Gpu::variables_to_show(&gpus);
        let value = |name: &str| variables.iter().find(|it| it.0 == name)?.1.clone();
        assert_eq!(Vec::from_iter(node.clone().with_visibility(value).gpus()), gpus);
    }
}

#[test]
fn an_intel_gpu_is_named_in_the_users_own_terms() {
    let node = Machine::regular(1, 1, &[&[INTEL; 3]]).load();
    for (mask, hierarchy, last) in [
        ("", "", "2"),
        ("", "FLAT", "4,5"),
        ("0,3", "", "3"),
        ("0.0, 1.1", "", "1.1"),
        ("1", "COMPOSITE", "1"),
    ] {
        let view = node.clone().with_visibility(|name| match name {
            "ZE_AFFINITY_MASK" => Some(mask.into()),
            "ZE_FLAT_DEVICE_HIERARCHY" => Some(hierarchy.into()),
            _ => None,
        });
        let variables = Gpu::variables_to_show(&[view.gpus().last().unwrap()]);
        assert_eq!(variables[0], ("ZE_AFFINITY_MASK", Some(last.into())), "{mask} {hierarchy}");
    }
}

#[test]
fn favoured_cores_are_no_tier_of_their_own() {
    let xml = Machine { threads: 1, slow: 0..6, ..Machine::regular(1, 8, &[]) }.xml();
    for (slow, expected) in [(4700, "0 4"), (3000, "6 7")] {
        let xml = [(0, slow), (1, 5000)].iter().fold(xml.clone(), |xml, (rank, speed)| {
            let info = format!("<info name=\"FrequencyMaxMHz\" value=\"{speed}\"/>");
            xml.replace(
                &format!("efficiency=\"{rank}\"/>"),
                &format!("efficiency=\"{rank}\">{info}</cpukind>"),
            )
        });
        let (node, mut options) = (Topology::from_xml(&xml).unwrap(), Options::default());
        options.threads = 1.try_into().ok();
        assert_eq!(
            words(node.place(2, &options).unwrap().ranks.iter().map(|rank| &rank.cpus)),
            expected
        );
    }
}

#[test]
fn pci_addresses_are_read_as_tools_print_them() {
    for text in ["0000:4f:00.1", " 4F:00.1", "00000000:4F:00.1"] {
        assert_eq!(text.parse::<PciAddress>().unwrap().to_string(), "0000:4f:00.1");
    }
    for text in ["", "mlx5_0", "4f:00", "4f:20.0", "4f:00.8", "0:0:4f:00.0"] {
        assert_refused(text.parse::<PciAddress>(), "no PCI address");
    }
}
