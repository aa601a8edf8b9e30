use proptest::prelude::*;

use super::{filter, seeded};
use crate::Filter;

#[test]
fn lists_are_read_as_people_type_them() {
    for (typed, meant) in [
        (" AUTO\r\n", "auto"),
        ("Eth0, ETH1", "eth0,eth1"),
        ("eth0 eth1", "eth0,eth1"),
        ("eth0,eth1,\r\n", "eth0,eth1"),
        ("^ docker0 , lo", "^docker0,lo"),
        ("^docker0,^lo", "^docker0,lo"),
        ("TCP; ofi_rxm, net", "tcp;ofi_rxm,net"),
        ("ib*,eth0:1,eth0.100", "ib*,eth0:1,eth0.100"),
        ("10.1.0.0/16,10.2.0.7,FD00::/8", "10.1.0.0/16,10.2.0.7/32,fd00::/8"),
    ] {
        assert_eq!(filter(typed).to_string(), meant, "{typed:?}");
    }
}

#[test]
fn what_has_no_clear_meaning_is_refused() {
    for typed in ["", " ", ",", "^", "eth0,^eth1", "e*0", "**", "10.0.0.0/33", "10.0/8", "a\0b"] {
        assert_eq!(Filter::parse(typed), None, "{typed:?}");
    }
}

#[test]
fn an_item_matches_whole_names_prefixes_or_subnets() {
    let admits = |text: &str| filter(text).admit(&["Eth10"], Some([10, 1, 2, 3].into())).is_some();
    for (text, matches) in [
        ("eth10", true),
        ("eth1", false),
        ("eth1*", true),
        ("*", true),
        ("10.1.2.3", true),
        ("10.1.*", true),
        ("10.2.*", false),
        ("10.1.9.9/16", true),
        ("10.1.0.0/24", false),
        ("::/0", false),
    ] {
        assert_eq!((admits(text), admits(&format!("^{text}"))), (matches, !matches), "{text}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_filter_reads_back_from_what_it_shows(typed in "[\\^ ]?[aE01.:/*;, ^é]{0,12}") {
        if let Some(read) = Filter::parse(&typed) {
            prop_assert_eq!(Filter::parse(&read.to_string()), Some(read));
        }
    }
}

#[test]
fn a_fuzzed_list_is_refused_or_reads_back() {
    let samples = ["^docker*,lo", "eth0 10.1.0.0/16,fd00::1", "verbs; ofi_rxm,tcp"];
    bytelane_tests::fuzz_text(10_000, &samples, |text| {
        let Some(filter) = Filter::parse(text) else { return };
        assert_eq!(Filter::parse(&filter.to_string()), Some(filter));
    });
}
