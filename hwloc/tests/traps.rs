//! In a process of its own, since libxml2 starts only once.

use std::ffi::c_int;

use bytelane_hwloc::Topology;

#[link(name = "m")]
unsafe extern "C" {
    fn feenableexcept(traps: c_int) -> c_int;
    fn fedisableexcept(traps: c_int) -> c_int;
}

/// On x86-64 and on Arm.
const FE_INVALID: c_int = 1;

#[test]
fn reading_xml_sets_off_no_floating_point_trap() {
    // SAFETY: nothing here computes with floating-point numbers.
    let (is_supported, outcome, traps) = unsafe {
        let is_supported = feenableexcept(FE_INVALID) >= 0;
        (is_supported, Topology::from_xml(MACHINE), fedisableexcept(FE_INVALID))
    };
    outcome.unwrap();
    assert_eq!(traps, if is_supported { FE_INVALID } else { 0 });
}

const MACHINE: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x1" complete_cpuset="0x1" allowed_cpuset="0x1"
      nodeset="0x1" complete_nodeset="0x1" allowed_nodeset="0x1" gp_index="1">
    <object type="NUMANode" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1"
        complete_nodeset="0x1" gp_index="2"/>
    <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1"
        complete_nodeset="0x1" gp_index="3"/>
  </object>
</topology>
"#;
