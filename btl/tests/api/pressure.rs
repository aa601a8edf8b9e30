//! Ranks that send before they receive, and receivers that fall behind.

use bytelane::{AtomicOp, Error};

use crate::ranks::{Changes, ranks};
use crate::support::*;

fn all_send_and_then_receive(changes: Changes<'_>, count: usize, len: usize) {
    for sending in Sending::ALL {
        ranks(2, changes, move |job| {
            let (mut device, other) = (job.device(0).unwrap(), 1 - job.rank());
            (0..count).for_each(|seed| sending.send(&mut device, other, TAG, payload(seed, len)));
            (0..count).for_each(|seed| expect(&mut device, payload(seed, len)));
        });
    }
}

#[test]
fn long_sends_head_to_head_do_not_deadlock() {
    for changes in COPY_MODES {
        all_send_and_then_receive(changes, 4, 3 * MIB);
    }
}

#[test]
fn floods_head_to_head_do_not_deadlock() {
    all_send_and_then_receive(&[], 3000, 8);
    all_send_and_then_receive(&[("spin", "0"), ("descriptors", "1")], 200, 20 * KIB);
}

#[test]
fn one_long_send_head_to_head_needs_no_room_to_set_aside() {
    for single_copy in ["on", "off"] {
        let changes = [("set_aside", "0"), ("spin", "0"), ("single_copy", single_copy)];
        all_send_and_then_receive(&changes, 1, MIB);
    }
}

#[test]
fn a_stream_survives_the_tightest_settings() {
    const COUNT: usize = 600;
    let message = |number| payload(number, [8, 20 * KIB, 100, LONG][number % 4]);
    for single_copy in ["on", "off"] {
        let changes = [
            ("single_copy", single_copy),
            ("set_aside", "0"),
            ("spin", "0"),
            ("descriptors", "1"),
            ("completion_queue", "1"),
            ("private_rings", "0"),
        ];
        ranks(2, &changes, move |job| {
            let mut device = job.device(0).unwrap();
            for number in 0..COUNT {
                match job.rank() {
                    0 => Sending::ALL[number % 3].send(&mut device, 1, TAG, message(number)),
                    _ => {
                        Receiving::ALL[number / 3 % 3].expect(&mut device, 0, TAG, message(number))
                    }
                }
            }
        });
    }
}

#[test]
fn a_barrier_gets_through_behind_a_flood() {
    ranks(2, &[], |job| {
        let mut device = job.device(0).unwrap();
        if job.rank() == 0 {
            (0..2000).for_each(|number| device.send(1, TAG, payload(number, KIB)).unwrap());
        }
        device.barrier().unwrap();
        if job.rank() == 1 {
            (0..2000).for_each(|number| expect(&mut device, payload(number, KIB)));
        }
    });
}

#[test]
fn a_receiver_sets_aside_no_more_than_its_limit() {
    pair(&[("set_aside", "1M")], |Pair { mut zero, mut one, .. }| {
        let mut sent = 0;
        for _ in 0..4000 {
            sent += usize::from(zero.try_send(1, TAG, payload(sent, KIB)).is_ok());
            one.try_flush();
        }
        assert_matches!(zero.try_send(1, TAG, payload(sent, KIB)), Err(Error::Full));
        assert!((800..2000).contains(&sent), "{sent} KiB were taken");
        (0..sent).for_each(|number| expect(&mut one, payload(number, KIB)));
        assert_matches!(one.try_recv(), Ok(None));
    });
}

/// Their answers come through the queue that the messages fill.
#[test]
fn puts_gets_and_atomics_do_not_lift_the_limit() {
    for changes in COPY_MODES {
        pair(&[changes, &[("set_aside", "1M")]].concat(), |Pair { jobs, mut zero, mut one }| {
            let region = jobs[0].region(LONG).unwrap();
            let (span, mut room) = (jobs[1].open(&region.handle()).unwrap(), vec![0; LONG]);
            let mut sent = 0;
            for round in 0..60 {
                sent += (sent..sent + 10)
                    .take_while(|&it| zero.try_send(1, TAG, payload(it, 16 * KIB)).is_ok())
                    .count();
                one.put(payload(round, LONG), span).unwrap();
                let buffer = one.buffer(LONG).unwrap();
                let get = one.post_get(buffer, span).unwrap();
                one.get(&mut room, span).unwrap();
                assert_same(&room, payload(round, LONG));
                assert_same(&one.wait(get).unwrap(), payload(round, LONG));
                one.atomic(span.slice(0..8).unwrap(), AtomicOp::Add(1)).unwrap();
            }
            assert!(sent * 16 * KIB < 5 * MIB / 2, "{sent} messages were taken");
            (0..sent).for_each(|number| expect(&mut one, payload(number, 16 * KIB)));
        });
    }
}

/// The service thread and a blocked owner both set messages aside, short ones and long ones.
#[test]
fn one_limit_covers_all_that_is_set_aside() {
    pair(&[NETWORK, &[("set_aside", "4M")]].concat(), |Pair { mut zero, mut one, .. }| {
        let len = |number: usize| if number.is_multiple_of(8) { LONG } else { 30 * KIB };
        zero.set_timeout(Some(10 * BRIEF));
        let mut tickets = Vec::new();
        for number in 0..200 {
            let buffer = buffer_of(&mut zero, payload(number, len(number)));
            tickets.push((zero.post_send(1, TAG, buffer).unwrap(), len(number)));
        }
        for _ in 0..3 {
            assert_matches!(zero.flush(), Err(Error::Timeout(_)));
            (0..1000).for_each(|_| _ = one.try_flush());
        }
        tickets.retain(|&(ticket, _)| zero.try_wait(ticket).unwrap().is_some());
        let taken: usize = tickets.iter().map(|(_, len)| len).sum();
        assert!(taken < 6 * MIB, "{taken} bytes were taken");
        (0..200).for_each(|number| expect(&mut one, payload(number, len(number))));
    });
}

#[test]
fn leaving_discards_what_nobody_received() {
    ranks(2, &[("set_aside", "0")], |job| {
        let mut device = job.device(0).unwrap();
        if job.rank() == 0 {
            for len in [KIB; 1000].into_iter().chain([LONG; 3]) {
                assert_matches!(device.send(1, TAG, payload(0, len)), Ok(()));
            }
        }
    });
}
