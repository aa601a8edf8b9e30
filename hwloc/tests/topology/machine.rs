//! Makes up machines, and writes them as hwloc's XML.

// The command's tests and the benchmark use this file too, and each needs only part of it.
#![allow(dead_code)]

use std::fmt::Write;
use std::ops::Range;

use bytelane_hwloc::Topology;

/// A PCI function: its class and ids as hwloc writes them.
pub type Device = &'static str;

pub const NVIDIA: Device = "0302 [10de:2330]";
pub const AMD: Device = "0380 [1002:7408]";
pub const INTEL: Device = "0380 [8086:0bd6]";
pub const CONSOLE: Device = "0300 [1a03:2000]";
pub const EFA: Device = "0200 [1d0f:efa1]";
pub const INFINIBAND: Device = "0207 [15b3:1021]";
pub const SLINGSHOT: Device = "0200 [17db:0501]";
pub const ETHERNET: Device = "0200 [8086:1521]";

/// A NUMA node. Without cores it is memory alone, which belongs to its package.
#[derive(Clone, Debug)]
pub struct Node {
    pub cores: u32,
    /// The devices behind each of its PCI switches.
    pub switches: Vec<Vec<Device>>,
}

/// CPUs are numbered as by Linux: first one thread of every core, then the next. The machine's nth
/// switch is in PCI domain n, counting from 1, and has its devices on buses 3, 4 and so on.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub packages: Vec<Vec<Node>>,
    pub threads: u32,
    pub lacks_cores: bool,
    /// The addresses and devices on a bus that belongs to no NUMA node.
    pub flat_bus: Vec<(String, Device)>,
    pub product_name: &'static str,
    /// The CPUs that the cgroup denies.
    pub denied: Range<u32>,
    /// The cores of a slower kind.
    pub slow: Range<u32>,
    /// How many partitions hwloc lists under each AMD card.
    pub partitions: u32,
}

impl Machine {
    /// Packages of one NUMA node each, with two threads to a core.
    pub fn regular(packages: usize, cores: u32, switches: &[&[Device]]) -> Self {
        let node = Node { cores, switches: switches.iter().map(|it| it.to_vec()).collect() };
        Self { packages: vec![vec![node]; packages], threads: 2, ..Self::default() }
    }

    pub fn load(&self) -> Topology {
        Topology::from_xml(&self.xml()).unwrap()
    }

    pub fn xml(&self) -> String {
        let all = || self.packages.iter().flatten();
        let (total_cores, total_nodes) = (all().map(|node| node.cores).sum(), all().count() as u32);
        let mut writer = Writer { machine: self, total_cores, xml: String::new(), switches: 0 };
        let allowed = (0..total_cores * self.threads).filter(|cpu| !self.denied.contains(cpu));
        let (sets, allowed) = (writer.sets(0..total_cores, 0..total_nodes), mask(allowed));
        writer.open("Machine", &format!("{sets} allowed_cpuset=\"{allowed}\""));
        _ = writeln!(writer.xml, "<info name=\"DMIProductName\" value=\"{}\"/>", self.product_name);
        let (mut first_core, mut first_node) = (0, 0);
        for package in &self.packages {
            first_core = writer.package(package, first_core, first_node);
            first_node += package.len() as u32;
        }
        if !self.flat_bus.is_empty() {
            writer.host_bridge(0);
            self.flat_bus.iter().for_each(|(address, device)| writer.device(address, device));
            writer.close(1);
        }
        writer.close(1);
        writer.kinds();
        format!("<?xml version=\"1.0\"?>\n<topology version=\"2.0\">\n{}</topology>\n", writer.xml)
    }
}

struct Writer<'a> {
    machine: &'a Machine,
    total_cores: u32,
    xml: String,
    switches: u32,
}

impl Writer<'_> {
    /// Returns the first core after it.
    fn package(&mut self, nodes: &[Node], first_core: u32, first_node: u32) -> u32 {
        let all_cores = first_core..first_core + nodes.iter().map(|node| node.cores).sum::<u32>();
        let all_nodes = first_node..first_node + nodes.len() as u32;
        self.open("Package", &self.sets(all_cores.clone(), all_nodes.clone()));
        let mut next_core = first_core;
        for (index, node) in all_nodes.zip(nodes) {
            let cores = next_core..next_core + node.cores;
            let near = if cores.is_empty() { &all_cores } else { &cores };
            let sets = self.sets(near.clone(), index..index + 1);
            if !cores.is_empty() {
                self.open("Group", &sets);
            }
            self.open("NUMANode", &format!("os_index=\"{index}\" {sets}"));
            self.close(1);
            cores.clone().for_each(|core| self.core(core, index));
            node.switches.iter().for_each(|devices| self.switch(devices));
            self.close(usize::from(!cores.is_empty()));
            next_core = cores.end;
        }
        self.close(1);
        next_core
    }

    fn core(&mut self, core: u32, node: u32) {
        if self.machine.lacks_cores {
            return;
        }
        let sets = self.sets(core..core + 1, node..node + 1);
        self.open("L1Cache", &format!("{sets} depth=\"1\" cache_linesize=\"128\""));
        self.open("Core", &format!("os_index=\"{}\" {sets}", 2 * core));
        for cpu in self.cpus(core..core + 1) {
            self.open("PU", &format!("os_index=\"{cpu}\" {}", sets_of([cpu], node..node + 1)));
            self.close(1);
        }
        self.close(2);
    }

    fn switch(&mut self, devices: &[Device]) {
        self.switches += 1;
        self.host_bridge(self.switches);
        self.bridge("00:00", 1..0xff);
        self.bridge("01:00", 2..0xff);
        for (port, device) in (0..).zip(devices) {
            self.bridge(&format!("02:{port:02x}"), 3 + port..3 + port);
            self.device(&format!("{:04x}:{:02x}:00.0", self.switches, 3 + port), device);
            self.close(1);
        }
        self.close(3);
    }

    fn host_bridge(&mut self, domain: u32) {
        self.open("Bridge", &format!("bridge_type=\"0-1\" bridge_pci=\"{domain:04x}:[00-ff]\""));
    }

    fn bridge(&mut self, slot: &str, Range { start, end }: Range<u8>) {
        let domain = self.switches;
        let behind = format!("bridge_pci=\"{domain:04x}:[{start:02x}-{end:02x}]\"");
        let own = pci(&format!("{domain:04x}:{slot}.0"), "0604 [1000:c030]");
        self.open("Bridge", &format!("bridge_type=\"1-1\" {behind} {own}"));
    }

    fn device(&mut self, address: &str, device: Device) {
        self.open("PCIDev", &pci(address, device));
        for partition in (0..self.machine.partitions).filter(|_| device == AMD) {
            self.open("OSDev", &format!("name=\"rsmi{partition}\" osdev_type=\"1\""));
            self.close(1);
        }
        self.close(1);
    }

    fn kinds(&mut self) {
        for is_fast in [false, true] {
            let cores =
                (0..self.total_cores).filter(|core| self.machine.slow.contains(core) != is_fast);
            let cpus = Vec::from_iter(cores.flat_map(|core| self.cpus(core..core + 1)));
            if !cpus.is_empty() && !self.machine.slow.is_empty() {
                let (cpus, rank) = (mask(cpus), u8::from(is_fast));
                _ = writeln!(self.xml, "<cpukind cpuset=\"{cpus}\" forced_efficiency=\"{rank}\"/>");
            }
        }
    }

    fn cpus(&self, cores: Range<u32>) -> Vec<u32> {
        let of_thread = |thread| cores.clone().map(move |core| core + thread * self.total_cores);
        (0..self.machine.threads).flat_map(of_thread).collect()
    }

    fn sets(&self, cores: Range<u32>, nodes: Range<u32>) -> String {
        sets_of(self.cpus(cores), nodes)
    }

    fn open(&mut self, kind: &str, attributes: &str) {
        _ = writeln!(self.xml, "<object type=\"{kind}\" {attributes}>");
    }

    fn close(&mut self, objects: usize) {
        self.xml += &"</object>\n".repeat(objects);
    }
}

fn pci(address: &str, device: Device) -> String {
    format!("pci_busid=\"{address}\" pci_type=\"{device} [0000:0000] 00\"")
}

fn sets_of(cpus: impl IntoIterator<Item = u32>, nodes: Range<u32>) -> String {
    let (cpus, nodes) = (mask(cpus), mask(nodes));
    format!(
        "cpuset=\"{cpus}\" complete_cpuset=\"{cpus}\" \
         nodeset=\"{nodes}\" complete_nodeset=\"{nodes}\""
    )
}

fn mask(indexes: impl IntoIterator<Item = u32>) -> String {
    let mut words = vec![0u32];
    for index in indexes {
        let word = index as usize / 32;
        words.resize(words.len().max(word + 1), 0);
        words[word] |= 1 << (index % 32);
    }
    Vec::from_iter(words.iter().rev().map(|word| format!("{word:#010x}"))).join(",")
}
