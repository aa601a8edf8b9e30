//! This binary has one test, so that nothing else loads the library first.

use std::fs;
use std::time::Duration;

use bytelane_fabric::Query;
use bytelane_tests::limited_to;

fn is_mapped() -> bool {
    fs::read_to_string("/proc/self/maps").unwrap().contains("libfabric.so")
}

/// Which of the standard signals have handlers. The C library catches higher ones as it likes.
fn caught_signals() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
    u64::from_str_radix(mask.trim(), 16).unwrap() & 0x7fff_ffff
}

#[test]
fn the_library_is_not_linked_and_loads_at_first_use_leaving_signals_alone() {
    let query = Query::new().provider("absent").source([127, 0, 0, 1].into());
    assert!(!is_mapped());
    let caught = caught_signals();

    assert!(limited_to(Duration::from_secs(15), move || query.offers()).unwrap().is_empty());
    assert!(is_mapped());
    assert_eq!(caught_signals(), caught);
}
