//! Long runs of short messages, for which a device does its accounting afterwards.

use std::thread;

use bytelane::{Device, Tag};
use bytelane_tests::for_each_seed;

use crate::ranks::ranks;
use crate::support::*;

/// Mostly what fits in a ring's slot, and now and then what does not.
fn message(number: usize) -> (Tag, &'static [u8]) {
    let len = if number % 701 == 700 { 57 + number % 300 } else { number % 57 };
    (Tag::new((number % 30_000) as u16), payload(number, len))
}

fn send(device: &mut Device, to: u32, number: usize) {
    let (tag, bytes) = message(number);
    device.send(to, tag, bytes).unwrap();
}

#[test]
fn order_bytes_and_counts_survive_whatever_interrupts_a_burst() {
    for_each_seed(4, |rng| {
        let mut rng = rng.fork();
        pair(&[], move |Pair { jobs, mut zero, mut one }| {
            let counts = |job: usize| jobs[job].counters()[0].traffic[0].1;
            let (sent_before, received_before) = (counts(0).sent, counts(1).received);
            let (mut sent, mut received) = (0, 0);
            // Several windows of credit.
            while sent < 15_000 {
                for _ in 0..rng.usize(..400) {
                    send(&mut zero, 1, sent);
                    sent += 1;
                }
                while received < sent {
                    let (tag, bytes) = message(received);
                    received += 1;
                    if rng.usize(..300) == 0 {
                        Receiving::IntoSlice.expect(&mut one, 0, tag, bytes);
                        continue;
                    }
                    let found = one.recv().unwrap();
                    if rng.usize(..300) == 0 {
                        // Counting ends the burst, as the service thread does, under a held message.
                        let counted = counts(1).received.count - received_before.count;
                        assert!((received as u64..=sent as u64).contains(&counted));
                        send(&mut zero, 1, sent);
                        sent += 1;
                    }
                    assert_eq!(
                        (found.source(), found.tag(), found.bytes()),
                        (0.into(), tag, bytes)
                    );
                }
            }
            let bytes = (0..sent).map(|number| message(number).1.len() as u64).sum();
            for (now, before) in
                [(counts(0).sent, sent_before), (counts(1).received, received_before)]
            {
                assert_eq!(
                    (now.count - before.count, now.bytes - before.bytes),
                    (sent as u64, bytes)
                );
            }
        });
    });
}

#[test]
fn streams_from_two_ranks_reach_a_receiver_that_sleeps_and_falls_behind() {
    const COUNT: usize = 20_000;
    ranks(3, &[("spin", "0")], |job| {
        let mut device = job.device(0).unwrap();
        if job.rank() > 0 {
            for number in 0..COUNT {
                send(&mut device, 0, number);
                if number % 3_001 == 0 {
                    thread::sleep(BRIEF);
                }
            }
            return;
        }
        let mut next = [0; 3];
        for received in 0..2 * COUNT {
            let found = device.recv().unwrap();
            if received % 7_001 == 0 {
                thread::sleep(BRIEF);
            }
            let number = &mut next[found.source().rank as usize];
            assert_eq!((found.tag(), found.bytes()), message(*number));
            *number += 1;
        }
    });
}
