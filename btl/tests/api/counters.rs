//! What a device counts.

use bytelane::raw::{Tally, Traffic};
use bytelane::{AtomicOp, Device};

use crate::support::*;

fn traffic(device: &mut Device) -> (&'static str, Traffic) {
    let [only] = device.counters().traffic[..] else { panic!("not one transport") };
    only
}

fn since(now: Tally, before: Tally) -> (u64, u64) {
    (now.count - before.count, now.bytes - before.bytes)
}

#[test]
fn messages_and_transfers_are_counted_by_path() {
    for (changes, path) in [(&[][..], "shm"), (NETWORK, "fabric")] {
        pair(changes, move |mut pair| {
            let (before, theirs) = (traffic(&mut pair.zero).1, traffic(&mut pair.one).1);
            // Enough to move from the inbox to a private ring.
            for len in 0..100 {
                pair.zero.send(1, TAG, payload(0, len)).unwrap();
                expect(&mut pair.one, payload(0, len));
            }
            let region = pair.jobs[1].region(MIB).unwrap();
            let span = pair.jobs[0].open(&region.handle()).unwrap();
            pair.zero.put(payload(0, MIB), span).unwrap();
            pair.zero.atomic(span.slice(0..8).unwrap(), AtomicOp::Add(1)).unwrap();

            let (name, after) = traffic(&mut pair.zero);
            assert_eq!((name, since(after.sent, before.sent)), (path, (100, 4950)));
            assert_eq!(since(traffic(&mut pair.one).1.received, theirs.received), (100, 4950));
            assert_eq!(since(after.transfers, before.transfers), (2, MIB as u64 + 8));
            assert_eq!(pair.jobs[0].counters(), [pair.zero.counters()]);
        });
    }
}

#[test]
fn a_long_message_without_single_copy_is_a_fallback() {
    for (changes, fallbacks) in [(&[][..], 0), (TWO_COPIES, 1)] {
        pair(changes, move |Pair { mut zero, mut one, .. }| {
            let sent = zero.scope(|scope| {
                scope.send(1, TAG, payload(0, LONG))?;
                expect(&mut one, payload(0, LONG));
                Ok(())
            });
            sent.unwrap();
            assert_eq!(traffic(&mut one).1.fallbacks, fallbacks);
        });
    }
}

#[test]
fn the_backlog_is_counted_and_its_descriptors_come_back() {
    pair(&[], |Pair { mut zero, mut one, .. }| {
        let queued = fill_queue(&mut zero, 1);
        let tickets = [0; 3].map(|_| {
            let buffer = buffer_of(&mut zero, payload(0, KIB));
            zero.post_send(1, TAG, buffer).unwrap()
        });
        let counters = zero.counters();
        assert_eq!((counters.backlogged, counters.descriptors_in_use), (3, 3));
        (0..queued + 3).for_each(|_| _ = one.recv().unwrap());
        tickets.into_iter().for_each(|ticket| _ = zero.wait(ticket).unwrap());
        let line = zero.counters().to_string();
        assert!(line.ends_with("backlogged 3, descriptors in use 0"), "{line}");
    });
}
