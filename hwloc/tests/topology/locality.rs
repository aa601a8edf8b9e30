//! Locality strings.

use bytelane_hwloc::{IndexSet, Locality, Topology};
use bytelane_tests::fuzz_text;

use crate::{assert_refused, words};

#[test]
fn a_binding_is_written_and_read_back() {
    let node = Topology::from_synthetic("package:2 numa:1 l3:1 l2:2 l1:1 core:1 pu:2").unwrap();
    let locality = node.locality(&"0-3".parse().unwrap());
    assert_eq!(locality.to_string(), "SK0:L30:L20-1:L10-1:CR0-1:HT0-3:NM0");
    assert_eq!("hwloc:nm0:HT0-3:CR0,1:L10-1:L20-1:L30:SK0\r\n".parse(), Ok(locality));
}

#[test]
fn two_ranks_share_the_levels_whose_lists_meet() {
    let node = Topology::from_synthetic("package:2 numa:2 l3:2 l2:2 l1:2 core:2 pu:2").unwrap();
    let on = |cpu| node.locality(&[cpu].into_iter().collect());
    let levels = ["node", "NUMA", "package", "L3", "L2", "L1", "core", "hardware thread"];
    for (cpu, count) in [(0, 8), (1, 7), (2, 6), (4, 5), (8, 4), (16, 3), (64, 1)] {
        assert_eq!(words(on(0).shared_with(&on(cpu))), words(&levels[..count]), "{cpu}");
    }
    assert_eq!(words(on(0).shared_with(&on(32))), "node package");
    assert_eq!(words(on(0).shared_with(&"".parse().unwrap())), "node");
}

#[test]
fn a_malformed_string_is_refused() {
    for text in ["S", "SK", ":", "SK0::CR1", "XX0", "CR3-1", "CR0:CR1", "é1", "HT0-99999999999"] {
        assert_refused(text.parse::<Locality>(), "is malformed at");
    }
}

#[test]
fn a_fuzzed_string_is_refused_or_reads_back() {
    let samples = ["SK0:L30:L20-1:L10-1:CR0-1:HT0-3:NM0", "hwloc:nm1:CR0,2-4"];
    fuzz_text(10_000, &samples, |text| match text.parse::<Locality>() {
        Ok(locality) => assert_eq!(locality.to_string().parse(), Ok(locality)),
        refused => assert_refused(refused, "is malformed at"),
    });
}

#[test]
fn a_fuzzed_list_or_mask_is_refused_or_reads_back() {
    fuzz_text(10_000, &["0-7,64-71,9", "0xff00ff"], |text| {
        for set in [text.parse(), IndexSet::from_mask(text)].into_iter().flatten() {
            assert!(set.is_empty() || set.to_string().parse().as_ref() == Ok(&set));
            assert_eq!(IndexSet::from_mask(&set.to_mask()), Ok(set));
        }
    });
}
