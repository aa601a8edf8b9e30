//! Sends and receives.

use std::thread;

use bytelane_tests::Rank;

use crate::abi::{INTERNAL_ERROR, INVALID_USAGE, Net, Part, VERSIONS, log};
use crate::job;
use crate::ring::Ring;

pub const REQUESTS: usize = 32;
const GROUP: usize = 8;

/// One that is copied, and one that is put.
pub const SHORT_AND_LONG: [usize; 2] = [5000, 300_000];

/// Each rank sends `len` bytes into larger receives of the next, with every request in flight.
pub fn pass_on(rank: &Rank, net: &Net, ring: &Ring<'_>, len: usize) {
    let seed = |from: usize, at: usize| from * REQUESTS + at;
    let outgoing = Vec::from_iter((0..REQUESTS).map(|at| ring.outgoing(len, seed(rank.index, at))));
    let incoming = Vec::from_iter((0..REQUESTS).map(|_| ring.incoming(len + 200)));
    let sends = Vec::from_iter(outgoing.iter().map(|memory| ring.send(memory.all())));
    let receives = Vec::from_iter(incoming.iter().map(|memory| ring.receive(&[memory.all()])));
    for request in receives.into_iter().rev().chain(sends) {
        assert_eq!(net.wait(request), Ok(vec![len]));
    }
    let last = (rank.index + rank.count - 1) % rank.count;
    for (at, memory) in incoming.iter().enumerate() {
        assert_eq!(net.flush(ring.from_last, memory.all()), Ok(None));
        assert!(memory.holds(len, seed(last, at)), "message {at} of {len} bytes");
    }
}

/// Runs `body` in a ring of each version's.
fn in_every_version(ranks: usize, body: impl Fn(&Rank, &Net, &Ring<'_>)) {
    for version in VERSIONS {
        job(ranks).each_rank(|rank| {
            let net = Net::start(version);
            body(rank, &net, &Ring::join(rank, &net, "ring"));
            net.finalize();
        });
    }
}

fn in_a_ring(ranks: usize, body: impl Fn(&Rank, &Net, &Ring<'_>)) {
    job(ranks).each_rank(|rank| {
        let net = Net::start(*VERSIONS.end());
        body(rank, &net, &Ring::join(rank, &net, "ring"));
    });
}

#[test]
fn every_version_sends_into_larger_receives_with_all_requests_in_flight() {
    in_every_version(2, |rank, net, ring| {
        SHORT_AND_LONG.into_iter().for_each(|len| pass_on(rank, net, ring, len));
        assert!(!log().contains("WARN"));
    });
}

#[test]
fn a_ring_of_three_passes_on_every_size() {
    in_a_ring(3, |rank, net, ring| {
        for len in [0, 1, 5000, 32 << 10, (32 << 10) + 1, (2 << 20) + 1] {
            pass_on(rank, net, ring, len);
        }
    });
}

#[test]
fn one_thread_can_drive_both_ends_within_a_process() {
    in_a_ring(1, |rank, net, ring| {
        SHORT_AND_LONG.into_iter().for_each(|len| pass_on(rank, net, ring, len));
    });
}

#[test]
fn threads_share_a_device() {
    job(2).each_rank(|rank| {
        let net = &Net::start(11);
        thread::scope(|threads| {
            for thread in 0..4 {
                threads.spawn(move || {
                    for (round, len) in SHORT_AND_LONG.repeat(2).into_iter().enumerate() {
                        pass_on(
                            rank,
                            net,
                            &Ring::join(rank, net, &format!("{thread}-{round}")),
                            len,
                        );
                    }
                });
            }
        });
    });
}

#[test]
fn grouped_receives_are_filled_by_tag_with_all_requests_in_flight() {
    in_every_version(2, |rank, net, ring| {
        let len = |tag: usize| [0, 700, 40_000][tag % 3] + tag;
        // Each tag's sends come together, and the tags in the other order than the buffers'.
        let messages = (0..GROUP).rev().flat_map(|tag| (0..REQUESTS).map(move |at| (at, tag)));
        let sends = Vec::from_iter(messages.map(|(at, tag)| {
            let memory = ring.outgoing(len(tag), at + tag);
            (ring.send(memory.tagged(tag as i32)), len(tag), memory)
        }));
        assert_eq!(net.send(ring.to_next, sends[0].2.all()), Ok(None), "one too many");
        rank.barrier("sent");

        let receives = Vec::from_iter((0..REQUESTS).map(|_| {
            let group = Vec::from_iter((0..GROUP).map(|_| ring.incoming(41_000)));
            let parts = Vec::from_iter((0..).zip(&group).map(|(tag, memory)| memory.tagged(tag)));
            (ring.receive(&parts), group)
        }));
        assert_eq!(
            net.receive(ring.from_last, &[receives[0].1[0].all()]),
            Ok(None),
            "one too many"
        );
        for (at, (request, group)) in receives.iter().enumerate() {
            assert_eq!(net.wait(*request), Ok((0..GROUP).map(len).collect()));
            assert!((0..GROUP).all(|tag| group[tag].holds(len(tag), at + tag)), "receive {at}");
        }
        sends.iter().for_each(|(request, len, _)| assert_eq!(net.wait(*request), Ok(vec![*len])));
    });
}

#[test]
fn a_tag_never_overtakes_an_older_receive() {
    in_a_ring(1, |_, net, ring| {
        let (incoming, outgoing) =
            ([1, 2].map(|_| ring.incoming(9)), [1, 2].map(|it| ring.outgoing(9, it)));
        let receives =
            [ring.receive(&[incoming[0].tagged(1)]), ring.receive(&[incoming[1].tagged(2)])];
        let early = ring.send(outgoing[1].tagged(2));
        assert!((0..2000).all(|_| !net.is_done(early) && !net.is_done(receives[1])));
        for request in [ring.send(outgoing[0].tagged(1)), early, receives[0], receives[1]] {
            assert_eq!(net.wait(request), Ok(vec![9]));
        }
        assert!(incoming[0].holds(9, 1) && incoming[1].holds(9, 2));
    });
}

#[test]
fn zero_bytes_need_no_memory() {
    in_every_version(2, |_, net, ring| {
        for request in [ring.send(Part::NOTHING), ring.receive(&[Part::NOTHING])] {
            assert_eq!(net.wait(request), Ok(vec![0]));
        }
    });
}

#[test]
fn an_oversized_send_fails_at_both_ends_and_writes_nothing() {
    in_a_ring(2, |rank, net, ring| {
        for len in SHORT_AND_LONG {
            let (outgoing, incoming) = (ring.outgoing(len, 1), ring.incoming(len));
            let too_short = Part { len: len - 1, ..incoming.all() };
            for request in [ring.send(outgoing.all()), ring.receive(&[too_short])] {
                assert_eq!(net.wait(request), Err(INVALID_USAGE));
            }
            assert!(incoming.holds(0, 0));
            assert!(log().contains(&format!("{len} bytes was sent to a receive of {}", len - 1)));
            pass_on(rank, net, ring, len);
        }
    });
}

#[test]
fn misuse_is_refused_and_harms_nothing() {
    in_a_ring(1, |rank, net, ring| {
        let (outgoing, incoming) = (ring.outgoing(100, 0), ring.incoming(100));
        let refusals = [
            net.send(ring.to_next, Part { len: 101, ..outgoing.all() }),
            net.send(ring.to_next, Part { memory: std::ptr::null_mut(), ..outgoing.all() }),
            net.send(ring.from_last, incoming.all()),
            net.receive(ring.to_next, &[outgoing.all()]),
            net.receive(ring.from_last, &[]),
            net.receive(ring.from_last, &[incoming.all(); GROUP + 1]),
            net.register(ring.to_next, &mut [0; 8], 2).map(Some),
            net.register(ring.to_next, &mut [0; 8], 8).map(Some),
            net.listen(net.devices()).map(|_| None),
        ];
        assert_eq!(refusals, [Err(INTERNAL_ERROR); 9]);
        assert_eq!(net.connect(0, &mut [0; 128]), Err(INVALID_USAGE));
        pass_on(rank, net, ring, 100);
    });
}
