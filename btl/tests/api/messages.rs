//! Every byte arrives, by every way of sending and receiving.

use bytelane::{Endpoint, Error, Job, Tag};

use crate::ranks::{processes, ranks};
use crate::support::*;

fn send_every_way(job: &Job, lengths: &[usize]) {
    let mut device = job.device(0).unwrap();
    let receiver = job.size() - 1;
    let mut number = 0;
    for &len in lengths {
        for sending in Sending::ALL {
            for receiving in Receiving::ALL {
                number += 1;
                let (tag, bytes) = (Tag::new(number), payload(number.into(), len));
                if job.rank() == 0 {
                    sending.send(&mut device, receiver, tag, bytes);
                }
                if job.rank() == receiver {
                    receiving.expect(&mut device, 0, tag, bytes);
                }
            }
        }
    }
}

fn send_every_length(job: &Job) {
    send_every_way(job, &lengths_around_thresholds());
}

fn send_every_length_and_leave(job: Job) {
    send_every_length(&job);
    job.leave().unwrap();
}

#[test]
fn every_length_arrives_between_threads() {
    for changes in COPY_MODES {
        ranks(2, changes, send_every_length);
    }
}

#[test]
fn every_length_arrives_between_processes() {
    processes(2, &[], &[], send_every_length_and_leave);
}

#[test]
fn every_length_arrives_between_processes_without_single_copy() {
    processes(2, &[], TWO_COPIES, send_every_length_and_leave);
}

#[test]
fn every_length_arrives_at_its_own_sender() {
    ranks(1, &[("set_aside", "0")], send_every_length);
}

#[test]
fn lengths_around_the_least_and_greatest_eager_limits_arrive() {
    for limit in [KIB, 60 * KIB] {
        let changes = [("eager_limit", &*limit.to_string())];
        ranks(2, &changes, move |job| send_every_way(job, &[limit - 1, limit, limit + 1]));
    }
}

#[test]
fn a_message_too_large_for_the_slice_stays_next() {
    pair(&[], |Pair { mut zero, mut one, .. }| {
        for len in [1, 5000, LONG] {
            let buffer = buffer_of(&mut zero, payload(len, len));
            let ticket = zero.post_send(1, TAG, buffer).unwrap();
            zero.send(1, TAG, b"").unwrap();
            for _ in 0..2 {
                assert_matches!(
                    one.recv_into(&mut vec![0; len - 1]),
                    Err(Error::TooLarge { len: needed, limit }) if (needed, limit) == (len, len - 1)
                );
            }
            Receiving::IntoSlice.expect(&mut one, 0, TAG, payload(len, len));
            expect(&mut one, b"");
            zero.wait(ticket).unwrap();
        }
    });
}

#[test]
fn try_send_refuses_a_long_message() {
    pair(&[("eager_limit", "2k")], |Pair { mut zero, mut one, .. }| {
        let refusal = zero.try_send(1, TAG, payload(0, 2049));
        assert_matches!(refusal, Err(Error::TooLarge { len: 2049, limit: 2048 }));
        zero.try_send(1, TAG, payload(1, 2048)).unwrap();
        expect(&mut one, payload(1, 2048));
    });
}

fn batch(numbers: std::ops::Range<usize>) -> impl Iterator<Item = (Tag, &'static [u8])> {
    numbers.map(|number| (Tag::new(number as u16), payload(number, number % 100)))
}

#[test]
fn a_batch_stops_at_a_full_queue_and_at_the_receivers_limit() {
    pair(&[], |Pair { mut zero, mut one, .. }| {
        let sent = zero.try_send_batch(1, batch(0..10_000)).unwrap();
        assert!((10..10_000).contains(&sent), "{sent} were sent");
        let mut expected = batch(0..sent);
        let mut receive = |limit| {
            one.try_recv_batch(limit, |message| {
                assert_eq!(Some((message.tag(), message.bytes())), expected.next());
            })
        };
        assert_eq!([0, 3, sent, 1].map(|limit| receive(limit).unwrap()), [0, 3, sent - 3, 0]);
    });
}

#[test]
fn a_batch_reports_an_error_only_for_its_first_message() {
    for changes in [&[], NETWORK] {
        pair(changes, |Pair { mut zero, .. }| {
            let messages = [(TAG, payload(0, 8)), (TAG, payload(0, LONG)), (TAG, payload(0, 8))];
            assert_matches!(zero.try_send_batch(1, messages), Ok(1));
            let rest = messages.into_iter().skip(1);
            assert_matches!(zero.try_send_batch(1, rest), Err(Error::TooLarge { .. }));
        });
    }
}

#[test]
fn a_blocking_batch_takes_any_number_and_length() {
    for changes in [&[], NETWORK] {
        ranks(2, changes, |job| {
            let mut device = job.device(0).unwrap();
            let messages = batch(0..20_000).chain([(TAG, payload(0, LONG))]).chain(batch(0..5));
            match job.rank() {
                0 => device.send_batch(1, messages).unwrap(),
                _ => messages
                    .for_each(|(tag, bytes)| Receiving::InPlace.expect(&mut device, 0, tag, bytes)),
            }
        });
    }
}

#[test]
fn a_message_can_be_forwarded_more_than_once() {
    pair(&[], |Pair { mut zero, mut one, .. }| {
        zero.send(1, TAG, payload(0, 5000)).unwrap();
        let mut message = one.recv().unwrap();
        message.try_forward(0, Tag::new(1)).unwrap();
        message.try_forward(1, Tag::new(2)).unwrap();
        assert_same(message.bytes(), payload(0, 5000));
        Receiving::InPlace.expect(&mut zero, 1, Tag::new(1), payload(0, 5000));
        Receiving::InPlace.expect(&mut one, 1, Tag::new(2), payload(0, 5000));
    });
}

#[test]
fn a_message_that_cannot_be_forwarded_can_be_kept() {
    pair(&[], |Pair { mut zero, mut one, .. }| {
        let buffer = buffer_of(&mut zero, payload(1, LONG));
        let _ticket = zero.post_send(1, TAG, buffer).unwrap();
        zero.send(1, TAG, payload(2, KIB)).unwrap();

        let mut message = one.recv().unwrap();
        assert_matches!(message.try_forward(0, TAG), Err(Error::TooLarge { .. }));
        let long = message.into_buffer().unwrap();

        fill_queue(&mut one, 0);
        let mut message = one.recv().unwrap();
        assert_matches!(message.try_forward(0, TAG), Err(Error::Full));
        let short = message.into_buffer().unwrap();

        // Later traffic must not reuse their memory.
        Sending::Posted.send(&mut one, 1, TAG, payload(3, LONG));
        expect(&mut one, payload(3, LONG));
        assert_same(&long, payload(1, LONG));
        assert_same(&short, payload(2, KIB));
    });
}

#[test]
fn a_send_to_nobody_fails_and_returns_its_buffer() {
    pair(&[], |Pair { mut zero, .. }| {
        for nobody in [Endpoint::from(2), u32::MAX.into(), (1, 1).into(), (0, u16::MAX).into()] {
            assert_matches!(zero.send(nobody, TAG, b""), Err(Error::Invalid(_)));
            let buffer = buffer_of(&mut zero, b"mine");
            let failed = zero.post_send(nobody, TAG, buffer).unwrap_err();
            assert_matches!(failed.error, Error::Invalid(_));
            assert_same(&failed.buffer.unwrap(), b"mine");
        }
    });
}
