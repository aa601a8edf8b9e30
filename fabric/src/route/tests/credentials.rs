use proptest::prelude::*;

use super::{credentials, seeded};
use crate::Error;

const JOB_KEY: &str = "OMPI_MCA_orte_precondition_transports";
const KEY: &str = "0123456789abcdef-FEDCBA9876543210";

const SITE: [(&str, &str); 9] = [
    ("PMI_GNI_PTAG", "17:18"),
    ("PMI_GNI_COOKIE", "4294901760:99"),
    ("PMI_GNI_DEV_ID", "0"),
    ("PMI_GNI_LOC_ADDR", "1234"),
    ("SLINGSHOT_VNIS", "4034,4035"),
    ("SLINGSHOT_DEVICES", "cxi0,cxi2"),
    ("SLINGSHOT_SVC_IDS", "5,6"),
    ("SLINGSHOT_TCS", "0xa"),
    (JOB_KEY, KEY),
];

fn site_with(name: &str, value: &str) -> crate::Result<crate::Credentials> {
    credentials(&[&[(name, value)], &SITE[..]].concat())
}

#[test]
fn peers_must_share_only_what_is_the_jobs() {
    let other_key = "0123456789abcdef-0000000000000000";
    for (provider, name, value, agrees) in [
        ("tcp", "PMI_GNI_PTAG", " 17 : 18:\r\n", true),
        ("tcp", "PMI_GNI_PTAG", "17:19", true),
        ("tcp", "PMI_GNI_PTAG", "18:17", false),
        ("tcp", "PMI_GNI_COOKIE", "-65536:99", true),
        ("tcp", "PMI_GNI_COOKIE", "1:99", false),
        ("tcp", "PMI_GNI_DEV_ID", "1", true),
        ("tcp", "PMI_GNI_LOC_ADDR", "77", true),
        ("cxi", "SLINGSHOT_VNIS", "4034:9", true),
        ("cxi", "SLINGSHOT_VNIS", "4035", false),
        ("cxi", "SLINGSHOT_VNIS", "", false),
        ("cxi", "SLINGSHOT_SVC_IDS", "8,9", true),
        ("cxi", "SLINGSHOT_TCS", "1,3", true),
        ("tcp", JOB_KEY, other_key, true),
        ("opx", JOB_KEY, other_key, true),
        ("psm3", JOB_KEY, other_key, false),
        ("psm3", JOB_KEY, &KEY.to_lowercase(), true),
    ] {
        let [ours, theirs] = [credentials(&SITE), site_with(name, value)]
            .map(|side| side.unwrap().fingerprint(provider));
        assert_eq!(ours == theirs, agrees, "{provider} with {name}={value}");
    }
}

#[test]
fn authorization_keys_have_their_providers_layout() {
    let site = credentials(&SITE).unwrap();
    let uuid = [0x0123_4567_89ab_cdef_u64, 0xfedc_ba98_7654_3210].map(u64::to_ne_bytes).concat();
    assert_eq!(site.auth_key("psm3", "irdma0"), Some(uuid));
    let service_and_network = [&6_u32.to_ne_bytes()[..], &4034_u16.to_ne_bytes(), &[0; 2]].concat();
    assert_eq!(site.auth_key("cxi", "cxi2"), Some(service_and_network));
    for (provider, domain) in [("cxi", "cxi1"), ("verbs;ofi_rxm", "mlx5_0"), ("tcp", "eth0")] {
        assert_eq!(site.auth_key(provider, domain), None, "{provider}");
    }
    let none = credentials(&[]).unwrap();
    assert_eq!((none.auth_key("psm3", "irdma0"), none.auth_key("cxi", "cxi0")), (None, None));
}

#[test]
fn a_malformed_value_is_an_error_that_names_its_variable() {
    for (name, values) in [
        ("PMI_GNI_PTAG", &["256:1", "-1:1", "x:1", "1::2", ":", "1", "1:2:3", ""][..]),
        ("PMI_GNI_COOKIE", &["4294967296:1", "-2147483649:1", "1.5:1", "1"]),
        ("PMI_GNI_DEV_ID", &["zero", "0:1"]),
        ("PMI_GNI_LOC_ADDR", &["12 34", ""]),
        ("SLINGSHOT_VNIS", &["65536", "1;2"]),
        ("SLINGSHOT_DEVICES", &["hsn0,hsn1", "cxi,cxi1", "cxi0"]),
        ("SLINGSHOT_SVC_IDS", &["5,-6", "5,6,7"]),
        ("SLINGSHOT_TCS", &["0x", "0xg", "bulk"]),
        (JOB_KEY, &[&KEY[1..], &KEY[..16], &KEY.replace('0', "+"), &KEY.replace('-', "")]),
    ] {
        for value in values {
            let Err(Error::Credentials(message)) = site_with(name, value) else {
                panic!("{name}={value} is accepted");
            };
            assert!(message.contains(name) && message.contains("unset"), "{message}");
        }
    }
}

#[test]
fn secrets_are_never_shown() {
    let shown = format!("{:?}", credentials(&SITE).unwrap());
    assert!(!shown.contains("4294901760") && !shown.contains("239, 205"), "{shown}");
    let message = site_with(JOB_KEY, &KEY[1..]).unwrap_err().to_string();
    assert!(!message.contains("abcdef"), "{message}");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_value_is_read_or_blamed_on_its_variable(
        variable in 0..SITE.len(),
        value in "[0-9a-fx:, é+-]{0,35}",
    ) {
        let name = SITE[variable].0;
        if let Err(error) = site_with(name, &value) {
            prop_assert!(error.to_string().contains(name), "{}", error);
        }
    }

    #[test]
    fn a_cookie_means_the_same_signed_or_not(cookie: u32) {
        let [unsigned, signed] = [format!("{cookie}:0"), format!("{}:0", cookie.cast_signed())]
            .map(|text| site_with("PMI_GNI_COOKIE", &text).unwrap().fingerprint("tcp"));
        prop_assert_eq!(unsigned, signed);
    }
}

#[test]
fn a_fuzzed_variable_is_read_or_named() {
    let variables = [
        ("PMI_GNI_PTAG", "7:8"),
        ("PMI_GNI_COOKIE", "-5:4000000000"),
        ("SLINGSHOT_VNIS", "1024,1025"),
        ("SLINGSHOT_DEVICES", "cxi0,cxi1"),
        ("SLINGSHOT_SVC_IDS", "5,6"),
        ("SLINGSHOT_TCS", "0xa"),
        ("OMPI_MCA_orte_precondition_transports", "0123456789abcdef-fedcba9876543210"),
    ];
    for (name, value) in variables {
        bytelane_tests::fuzz_text(1000, &[value], |text| {
            let error = credentials(&[&[(name, text)], &variables[..]].concat()).err();
            assert!(error.is_none_or(|error| error.to_string().contains(name)));
        });
    }
}
