//! Payloads, and shorthands for sending and checking them.

use std::sync::LazyLock;
use std::time::Duration;

use bytelane::{Buffer, Device, Endpoint, Job, Region, Tag};
use bytelane_tests::limited;

use crate::ranks::{Changes, builder};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// Over the default `eager_limit`, and long enough for both ends to share the copy.
pub const LONG: usize = 300 * KIB;

pub const TAG: Tag = Tag::new(7);

/// A time-out that is meant to expire.
pub const BRIEF: Duration = Duration::from_millis(10);

pub const TWO_COPIES: Changes<'_> = &[("single_copy", "off")];

pub const NETWORK: Changes<'_> = &[("shared_memory", "off"), ("interfaces", "lo")];

/// The ways in which a long message can travel.
pub const COPY_MODES: [Changes<'_>; 3] = [&[], TWO_COPIES, NETWORK];

/// Bytes that differ from seed to seed, and have no period that could hide a misplaced chunk.
pub fn payload(seed: usize, len: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let (mut noise, mut state) = (Vec::new(), 1u64);
        while noise.len() < 6 * MIB {
            state ^= state << 13;
            state ^= state >> 7;
            state ^= state << 17;
            noise.extend_from_slice(&state.to_le_bytes());
        }
        noise
    });
    &NOISE[seed % (64 * KIB)..][..len]
}

/// Zero, and the lengths on either side of each change of protocol.
pub fn lengths_around_thresholds() -> Vec<usize> {
    let thresholds = [1, 56, 16 * KIB, 32 * KIB, 64 * KIB, 128 * KIB, 256 * KIB];
    let around = thresholds.into_iter().flat_map(|len| [len - 1, len, len + 1]);
    // The last takes more than one turn of the copying loop.
    around.chain([MIB, 5 * MIB + 3]).collect()
}

/// Unlike `assert_eq!`, does not print megabytes.
#[track_caller]
pub fn assert_same(found: &[u8], expected: &[u8]) {
    assert_eq!(found.len(), expected.len(), "the lengths differ");
    if found != expected {
        let at = found.iter().zip(expected).position(|(a, b)| a != b);
        panic!("{} bytes differ first at {at:?}", found.len());
    }
}

#[track_caller]
pub fn expect(device: &mut Device, bytes: &[u8]) {
    assert_same(device.recv().unwrap().bytes(), bytes);
}

pub fn buffer_of(device: &mut Device, bytes: &[u8]) -> Buffer {
    let mut buffer = device.buffer(bytes.len()).unwrap();
    buffer.copy_from_slice(bytes);
    buffer
}

pub fn contents(region: &Region) -> Vec<u8> {
    let mut bytes = vec![0; region.len()];
    region.read(0, &mut bytes).unwrap();
    bytes
}

/// Two connected ranks that one thread drives, so that the test decides the order of all calls.
pub struct Pair {
    pub jobs: Vec<Job>,
    pub zero: Device,
    pub one: Device,
}

pub fn pair(changes: Changes<'_>, body: impl FnOnce(Pair) + Send + 'static) {
    let jobs = builder(changes).in_process(2).unwrap();
    limited(|| {
        let (mut zero, mut one) = (jobs[0].device(0).unwrap(), jobs[1].device(0).unwrap());
        zero.send(1, TAG, b"hello").unwrap();
        expect(&mut one, b"hello");
        assert!(one.try_recv().unwrap().is_none());
        body(Pair { jobs, zero, one });
    });
}

/// Sends numbered messages of a KiB until there is no room, and returns how many.
pub fn fill_queue(device: &mut Device, to: u32) -> usize {
    (0..).take_while(|&number| device.try_send(to, TAG, payload(number, KIB)).is_ok()).count()
}

#[derive(Clone, Copy, Debug)]
pub enum Sending {
    Blocking,
    Posted,
    Scoped,
}

impl Sending {
    pub const ALL: [Self; 3] = [Self::Blocking, Self::Posted, Self::Scoped];

    pub fn send(self, device: &mut Device, to: impl Into<Endpoint>, tag: Tag, bytes: &[u8]) {
        match self {
            Self::Blocking => device.send(to, tag, bytes).unwrap(),
            Self::Posted => {
                let buffer = buffer_of(device, bytes);
                let ticket = device.post_send(to, tag, buffer).unwrap();
                assert_same(&device.wait(ticket).unwrap(), bytes);
            }
            Self::Scoped => device.scope(|scope| scope.send(to, tag, bytes)).unwrap(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Receiving {
    InPlace,
    IntoSlice,
    IntoBuffer,
}

impl Receiving {
    pub const ALL: [Self; 3] = [Self::InPlace, Self::IntoSlice, Self::IntoBuffer];

    #[track_caller]
    pub fn expect(self, device: &mut Device, from: impl Into<Endpoint>, tag: Tag, bytes: &[u8]) {
        if let Self::IntoSlice = self {
            const MARGIN: [u8; 64] = [0xa5; 64];
            let mut room = vec![MARGIN[0]; bytes.len() + MARGIN.len()];
            let found = device.recv_into(&mut room).unwrap();
            assert_eq!((found.source, found.tag, found.len), (from.into(), tag, bytes.len()));
            assert_same(&room[..bytes.len()], bytes);
            return assert_same(&room[bytes.len()..], &MARGIN);
        }
        let message = device.recv().unwrap();
        assert_eq!((message.source(), message.tag()), (from.into(), tag));
        assert!(message.bytes().as_ptr().addr().is_multiple_of(8));
        match self {
            Self::InPlace => assert_same(message.bytes(), bytes),
            _ => assert_same(&message.into_buffer().unwrap(), bytes),
        }
    }
}
