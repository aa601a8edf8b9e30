//! Every wait for a peer's program can time out, and the device carries on afterwards.

use std::thread;
use std::time::{Duration, Instant};

use bytelane::{Error, Failed};

use crate::support::*;

#[test]
fn a_receive_times_out_no_sooner_than_asked() {
    for spin in ["0", "100us", "1min"] {
        pair(&[("spin", spin)], |Pair { mut zero, mut one, .. }| {
            let start = Instant::now();
            assert_matches!(one.recv_timeout(BRIEF), Err(Error::Timeout(BRIEF)));
            assert!(start.elapsed() >= BRIEF);
            assert_matches!(one.recv_timeout(Duration::ZERO), Err(Error::Timeout(_)));
            one.set_timeout(Some(BRIEF));
            assert_matches!(one.recv(), Err(Error::Timeout(BRIEF)));
            assert_matches!(one.recv_into(&mut []), Err(Error::Timeout(BRIEF)));
            zero.send(1, TAG, b"late").unwrap();
            assert_eq!(one.recv_timeout(Duration::ZERO).unwrap().bytes(), b"late");
        });
    }
}

#[test]
fn the_longest_time_out_is_as_good_as_none() {
    pair(&[], |Pair { mut zero, mut one, .. }| {
        let sender = thread::spawn(move || {
            thread::sleep(BRIEF);
            zero.send(1, TAG, b"late")
        });
        assert_eq!(one.recv_timeout(Duration::MAX).unwrap().bytes(), b"late");
        sender.join().unwrap().unwrap();
    });
}

#[test]
fn a_short_send_that_times_out_is_not_sent() {
    pair(&[], |Pair { mut zero, mut one, .. }| {
        let queued = fill_queue(&mut zero, 1);
        zero.set_timeout(Some(BRIEF));
        assert_matches!(zero.send(1, TAG, payload(0, KIB)), Err(Error::Timeout(_)));
        (0..queued).for_each(|number| expect(&mut one, payload(number, KIB)));
        zero.set_timeout(None);
        zero.send(1, TAG, b"next").unwrap();
        expect(&mut one, b"next");
    });
}

#[test]
fn a_long_send_that_times_out_lets_go_of_its_slice() {
    for changes in COPY_MODES {
        pair(changes, |Pair { mut zero, mut one, .. }| {
            zero.set_timeout(Some(BRIEF));
            let mut bytes = payload(0, LONG).to_vec();
            assert_matches!(zero.send(1, TAG, &bytes), Err(Error::Timeout(_)));
            bytes.copy_from_slice(payload(1, LONG));
            assert_matches!(zero.scope(|scope| scope.send(1, TAG, &bytes)), Err(Error::Timeout(_)));
            bytes.fill(0);
            // This would get the memory of either copy, had it been given back.
            let _other = zero.buffer(LONG).unwrap();

            expect(&mut one, payload(0, LONG));
            Receiving::IntoSlice.expect(&mut one, 0, TAG, payload(1, LONG));
            zero.set_timeout(None);
            zero.flush().unwrap();
            assert_matches!(zero.scope(|_| Ok(())), Ok(()));
        });
    }
}

#[test]
fn a_long_send_that_times_out_while_it_is_being_received_arrives_whole() {
    pair(&[], |Pair { mut zero, mut one, .. }| {
        let receiver =
            thread::spawn(move || (0..40).for_each(|it| expect(&mut one, payload(it, LONG))));
        let mut timed_out = 0;
        for number in 0..40 {
            let mut bytes = payload(number, LONG).to_vec();
            zero.set_timeout(Some(Duration::from_micros(5 * number as u64)));
            timed_out += usize::from(zero.send(1, TAG, &bytes).is_err());
            bytes.fill(0);
            zero.set_timeout(None);
            zero.flush().unwrap();
        }
        receiver.join().unwrap();
        assert!(timed_out > 0);
    });
}

#[test]
fn a_ticket_outlasts_a_time_out() {
    pair(&[], |Pair { mut zero, mut one, .. }| {
        let buffer = buffer_of(&mut zero, payload(0, LONG));
        let ticket = zero.post_send(1, TAG, buffer).unwrap();
        zero.set_timeout(Some(BRIEF));
        assert_matches!(
            zero.wait(ticket),
            Err(Failed { error: Error::Timeout(_), buffer: None, .. })
        );
        assert_matches!(zero.try_wait(ticket), Ok(None));
        assert_matches!(zero.flush(), Err(Error::Timeout(_)));
        assert!(!zero.try_flush());

        expect(&mut one, payload(0, LONG));
        assert!(zero.try_flush());
        assert_same(&zero.try_wait(ticket).unwrap().unwrap(), payload(0, LONG));
    });
}

#[test]
fn a_barrier_resumes_after_a_time_out_and_counts_once() {
    pair(&[], |Pair { mut zero, mut one, .. }| {
        zero.set_timeout(Some(BRIEF));
        one.set_timeout(Some(BRIEF));
        for _ in 0..3 {
            for _ in 0..3 {
                assert_matches!(zero.barrier(), Err(Error::Timeout(_)));
            }
            assert_matches!(zero.window(8), Err(Error::Invalid(_)));
            one.barrier().unwrap();
            zero.barrier().unwrap();
        }
        assert_matches!(one.barrier(), Err(Error::Timeout(_)));
    });
}

#[test]
fn a_window_that_times_out_makes_later_collectives_fail_on_every_rank() {
    pair(&[], |Pair { mut zero, mut one, .. }| {
        zero.set_timeout(Some(BRIEF));
        assert_matches!(zero.window(8), Err(Error::Timeout(_)));
        assert_matches!(zero.window(8), Err(Error::System(why)) if why.contains("rank 0"));
        assert_matches!(zero.barrier(), Err(Error::System(_)));
        // Rank 0's signal was sent, so the window itself may or may not succeed here.
        _ = one.window(8);
        assert_matches!(one.barrier(), Err(Error::System(why)) if why.contains("rank 0"));
    });
}
