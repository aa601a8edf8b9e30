//! hwloc files for made-up EC2 instances.

use std::fs;

use tempfile::NamedTempFile;

/// One NUMA node, with these PCI `objects`.
pub fn instance(instance_type: &str, objects: &str) -> NamedTempFile {
    let sets = r#"cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1""#;
    let text = format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
<object type="Machine" os_index="0" {sets} allowed_cpuset="0x1" allowed_nodeset="0x1">
<info name="DMIProductName" value="{instance_type}"/>
<object type="NUMANode" os_index="0" {sets}/>
<object type="PU" os_index="0" {sets}/>
{objects}
</object>
</topology>
"#
    );
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

pub fn gpu(pci: &str) -> String {
    format!(r#"<object type="PCIDev" pci_busid="{pci}" pci_type="0302 [10de:2330] [0:0] a1"/>"#)
}

pub fn efa(pci: &str, name: &str) -> String {
    format!(
        r#"<object type="PCIDev" pci_busid="{pci}" pci_type="0200 [1d0f:efa1] [0:0] 00">
<object type="OSDev" name="{name}" osdev_type="3"/></object>"#
    )
}

/// A host bridge to the bus before `bus`, and on that a bridge to `bus`, which has the `objects`.
pub fn switch(bus: u8, objects: &str) -> String {
    let root = bus - 1;
    format!(
        r#"<object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[{root:02x}-{bus:02x}]">
<object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[{bus:02x}-{bus:02x}]"
 pci_busid="0000:{root:02x}:00.0" pci_type="0604 [1d0f:0200] [0:0] 00">
{objects}</object></object>"#
    )
}
