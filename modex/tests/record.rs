//! The encoding of records.

use bytelane_modex::{Cookie, Error, ProcessName, Record, TransportAddress};
use bytelane_tests::fuzz;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

const RELEASE: &str = env!("CARGO_PKG_VERSION");

fn sample(address: Vec<u8>) -> Record {
    let name = ProcessName { job: 0x1a2b, rank: 3 };
    let mut record = Record::new(name, "n1".into(), 2, Cookie::from_bytes([b'c'; 16]));
    record.addresses.push(TransportAddress { transport: "shm".into(), bytes: address });
    record
}

#[test]
fn the_format_is_fixed() {
    let parts: [&[u8]; 7] = [
        b"BYLN\x01\0",
        &[RELEASE.len() as u8, 0],
        RELEASE.as_bytes(),
        b"\x2b\x1a\0\0\0\0\0\0\x03\0\0\0",
        b"\x02\0n1\x02\0",
        b"cccccccccccccccc",
        b"\x01\0\x03\0shm\x01\0\x09",
    ];
    assert_eq!(sample(vec![9]).encode().unwrap(), parts.concat());
}

#[test]
fn another_format_names_both_versions() {
    let error = Record::decode(b"BYLN\x07\0\x05\09.8.7 and anything").unwrap_err();
    let message = error.to_string();
    for version in ["9.8.7", "format 7", RELEASE, "format 1"] {
        assert!(message.contains(version), "{message}");
    }
}

#[test]
fn the_size_limit_is_exact() {
    let room = Record::MAX_ENCODED_LEN - sample(Vec::new()).encode().unwrap().len();
    let largest = sample(vec![1; room]);
    assert_eq!(Record::decode(&largest.encode().unwrap()), Ok(largest));

    for excess in [1, 1 << 16] {
        let len = Record::MAX_ENCODED_LEN + excess;
        let encoded = sample(vec![1; room + excess]).encode();
        assert_eq!(encoded, Err(Error::TooLarge { len }));
    }
}

#[test]
fn a_fuzzed_record_is_refused_or_reads_back() {
    let samples = [0, 12, 300].map(|len| sample(vec![7; len]).encode().unwrap());
    fuzz(20_000, &samples, |bytes| match Record::decode(bytes) {
        Ok(record) => assert_eq!(Record::decode(&record.encode().unwrap()), Ok(record)),
        Err(error) => assert!(matches!(error, Error::Malformed(_) | Error::Version { .. })),
    });
}

prop_compose! {
    fn records()(
        (job, rank, devices, cookie) in any::<(u64, u32, u16, [u8; 16])>(),
        host in ".{0,20}",
        addresses in vec((".{0,8}", vec(any::<u8>(), 0..300)), 0..4),
    ) -> Record {
        let name = ProcessName { job, rank };
        let mut record = Record::new(name, host, devices, Cookie::from_bytes(cookie));
        for (transport, bytes) in addresses {
            record.addresses.push(TransportAddress { transport, bytes });
        }
        record
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_record_survives_encoding(record in records()) {
        prop_assert_eq!(Record::decode(&record.encode()?)?, record);
    }

    #[test]
    fn any_other_length_is_malformed(record in records()) {
        let mut bytes = record.encode()?;
        let whole = bytes.len();
        bytes.push(0);
        for len in (0..whole).chain([whole + 1]) {
            prop_assert!(matches!(Record::decode(&bytes[..len]), Err(Error::Malformed(_))));
        }
    }

    #[test]
    fn damage_never_goes_unnoticed(record in records(), place: Index, flip in 1..=u8::MAX) {
        let mut bytes = record.encode()?;
        // The writer's release is only there for messages.
        let body = &mut bytes[8 + RELEASE.len()..];
        *place.get_mut(body) ^= flip;
        prop_assert_ne!(Record::decode(&bytes), Ok(record));
    }

    #[test]
    fn garbage_is_an_error(garbage in vec(any::<u8>(), 0..200)) {
        prop_assert!(Record::decode(&garbage).is_err());
        prop_assert!(Record::decode(&[b"BYLN\x01\0\0\0", &garbage[..]].concat()).is_err());
    }
}
