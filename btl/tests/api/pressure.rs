//! Ranks that send before they receive, and receivers that fall behind.

use bytelane::Error;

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
