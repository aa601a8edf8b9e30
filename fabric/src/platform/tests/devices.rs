//! The devices that NCCL sees.

use crate::platform::{Attachment, PciFunction, Place, Rules, group, topology_file};

fn place(numa: u32, switch: Option<usize>) -> Place {
    Place { numa: Some(numa), switch: switch.map(|switch| switch.to_string()) }
}

#[test]
fn each_gpu_gets_its_share_of_the_nics_beside_it() {
    for (machine, switches, gpus_each, nics_each, sizes) in [
        ("p5", 8, 1, 4, vec![4; 8]),
        ("p5en", 4, 2, 4, vec![2; 8]),
        ("p4d", 4, 2, 1, vec![1; 4]),
        ("no GPU", 1, 0, 2, vec![2]),
        ("more than one engine takes", 1, 1, 5, vec![2, 3]),
    ] {
        let places = |each| (0..switches * each).map(move |at| place(0, Some(at / each)));
        let nics = places(nics_each).map(|place| Attachment { place, ..Attachment::default() });
        let groups = group(&Vec::from_iter(nics), &Vec::from_iter(places(gpus_each)));
        assert_eq!(Vec::from_iter(groups.iter().map(Vec::len)), sizes, "{machine}");
        assert_eq!(groups.concat(), Vec::from_iter(0..switches * nics_each), "{machine}");
    }
}

#[test]
fn a_group_alternates_between_the_nics_of_a_card_and_leaves_out_a_slow_one() {
    let nics = [(100, 1), (100, 1), (25, 0), (100, 0), (100, 0)]
        .map(|(speed, index_on_card)| Attachment { speed, index_on_card, ..Attachment::default() });
    assert_eq!(group(&nics, &[]), [[3, 0, 4, 1]]);
}

#[test]
fn duplicates_do_not_go_with_gdr() {
    let copies = |duplicate_connections, has_gdr| {
        Rules { duplicate_connections, ..Rules::default() }.copies(has_gdr).ok()
    };
    assert_eq!([copies(0, true), copies(4, false), copies(4, true)], [Some(1), Some(4), None]);
}

#[test]
fn the_topology_file_has_the_switches_and_a_groups_lanes() {
    let functions = [
        ("0000:97:00.0", place(1, None), None),
        ("0000:93:00.0", place(1, None), None),
        ("0000:53:00.0", place(0, Some(7)), None),
        ("0000:4f:00.0", place(0, Some(7)), Some(400_000)),
        ("0000:64:00.0", place(0, Some(8)), None),
        ("0000:00:05.0", Place::default(), None),
    ];
    let functions = functions.map(|(pci, place, group_speed)| PciFunction {
        address: pci.into(),
        place,
        group_speed,
    });
    let expected = r#"<system version="1">
  <cpu numaid="0">
    <pci busid="ffff:ff:01.0" class="0x060400" vendor="0xffff" device="0xffff" link_speed="8 GT/s" link_width="64">
      <pci busid="0000:4f:00.0" link_speed="8 GT/s" link_width="64"/>
      <pci busid="0000:53:00.0"/>
    </pci>
    <pci busid="0000:64:00.0"/>
  </cpu>
  <cpu numaid="1">
    <pci busid="0000:93:00.0"/>
    <pci busid="0000:97:00.0"/>
  </cpu>
</system>
"#;
    assert_eq!(topology_file(&functions), expected);
}
