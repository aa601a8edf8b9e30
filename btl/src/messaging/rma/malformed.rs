//! A peer sends malformed puts, gets and atomics, and malformed answers to them.

use zerocopy::IntoBytes;

use super::wire::{ATOMIC, DATA, DONE, GET, PIECE, PIPELINED_GET, PUT, STOP, label};
use crate::messaging::Owner;
use crate::raw::{Event, Posted, State};
use crate::transport::{Key, Label, Operation, Remote};
use crate::victim::{Changes, NETWORK, REGION_LEN, Victim, wait_for};
use crate::{Error, Peer};

const LEN: u64 = REGION_LEN as u64;
const PLAIN: Label = Label { channel: 0, tag: 0 };

/// Runs `test` on each transport, with a victim, its peer, and the victim as that knows it.
fn on_each_transport(test: impl Fn(&mut Victim, &mut Victim, Peer)) {
    const NO_DIRECT_COPIES: Changes = &[("single_copy", "off")];
    for changes in [NO_DIRECT_COPIES, NETWORK] {
        let (mut victim, mut sender) = (Victim::start(changes), Victim::start(changes));
        let peer = sender.device.connect(&victim.address()).unwrap();
        test(&mut victim, &mut sender, peer);
        victim.assert_unharmed();
    }
}

fn request(at: Remote, len: u64, offset: u64, piece: &[u8]) -> Vec<u8> {
    [[0, at.key.0, at.address, len, offset, 0].map(u64::to_le).as_bytes(), piece].concat()
}

#[test]
fn a_request_that_contradicts_itself_is_a_fault() {
    on_each_transport(|victim, sender, peer| {
        let region = victim.region();
        for (tag, bytes) in [
            (PUT, request(region, LEN, 0, &[])[..47].to_vec()),
            (PUT, request(region, LEN, LEN - 1, b"xx")),
            (PUT, request(region, LEN, u64::MAX, b"xx")),
            (ATOMIC, request(region, 3, 0, &[])),
            (ATOMIC, request(region.offset(1), 8, 0, &[])),
            (ATOMIC + 6, request(region, 8, 0, &[])),
            (DONE, vec![0; 16]),
            (PIECE, vec![0; 15]),
        ] {
            sender.send(peer, label(tag), &bytes);
            victim.expect_fault("put, get or atomic from");
        }
    });
}

#[test]
fn a_range_or_key_that_names_no_region_fails_at_its_origin() {
    on_each_transport(|victim, sender, peer| {
        let (region, mut room) = (victim.region(), [0; 16]);
        for at in [
            region.offset(REGION_LEN - 15),
            Remote { address: region.address - 1, ..region },
            Remote { address: u64::MAX - 7, ..region },
            Remote { key: Key(region.key.0 ^ 4), ..region },
            Remote { key: Key(4096), ..region },
            Remote { key: Key::ADDRESS_SPACE, ..region },
        ] {
            for operation in [Operation::put(&[1; 16], at), Operation::get(at, &mut room)] {
                // SAFETY: `room` outlasts the operation, and with no direct copies the key is checked.
                let result = match unsafe { sender.device.post(peer, operation, 0) } {
                    Ok(Posted::Pending) => wait_for(|| match sender.device.poll()? {
                        Event::Completion(completion) => Some(completion.result.map(drop)),
                        event => panic!("{event:?}"),
                    }),
                    ended => ended.map(drop),
                };
                assert!(matches!(result, Err(Error::NoSuchRegion { .. })), "{at:?}: {result:?}");
            }
        }
        assert_eq!(room, [0; 16]);
    });
}

#[test]
fn an_answer_cannot_write_beside_its_get() {
    on_each_transport(|victim, sender, peer| {
        sender.send(peer, PLAIN, b"hello");
        wait_for(|| victim.poll()).unwrap();
        // The answers are queued first, so they meet the get before the true one does.
        const FIRST_REQUEST: u64 = 1 << 32 | 1;
        let answer = |offset: u64, len| {
            [[FIRST_REQUEST.to_le(), offset.to_le()].as_bytes(), &vec![1; len]].concat()
        };
        let answers = [answer(0, 17), answer(1, 16), answer(u64::MAX, 1)];
        let (back, mut room) = (victim.device.connect(&sender.address()).unwrap(), [0; 48]);
        let get = Operation::get(sender.region(), &mut room[16..32]);
        answers.iter().for_each(|answer| sender.send(peer, label(DATA), answer));
        let posted = {
            let State { messenger, rma, .. } = &mut *victim.device.state();
            // SAFETY: `room` outlasts the flush.
            unsafe { rma.post(messenger, back, get, Owner::Program(0)) }.unwrap()
        };
        assert_eq!(posted.request().unwrap().to_bits(), FIRST_REQUEST);
        answers.iter().for_each(|_| victim.expect_fault("put, get or atomic from"));
        wait_for(|| victim.device.flush(None).then_some(()));
        assert_eq!(room[..], [[0; 16], [0xa5; 16], [0; 16]].concat());
    });
}

#[test]
fn fuzzed_requests_touch_nothing_beside_the_region() {
    on_each_transport(|victim, sender, peer| {
        let region = victim.region();
        let last_word = region.offset(REGION_LEN - 8);
        let samples = [
            (PUT, request(region, LEN, LEN - 16, &[1; 16])),
            (PUT, request(region, 16, 0, &[1; 16])),
            (GET, request(last_word, 8, 0, &[])),
            (PIPELINED_GET, request(last_word, 8, 0, &[])),
            (STOP, request(last_word, 8, 0, &[])),
            (PIECE, vec![0; 24]),
            (ATOMIC, request(last_word, 8, 1, &[])),
            (DATA, vec![0; 24]),
        ];
        // The tag comes last, so that the words stay aligned.
        let samples = samples.map(|(tag, bytes)| [bytes, vec![tag as u8]].concat());
        bytelane_tests::fuzz(1000, &samples, |bytes| {
            let Some((&tag, bytes)) = bytes.split_last() else { return };
            sender.send(peer, label(tag.into()), bytes);
            sender.send(peer, PLAIN, b"next");
            assert_eq!(wait_for(|| victim.poll()?.ok()), b"next");
            sender.poll();
        });
    });
}
