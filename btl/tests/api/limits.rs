//! Limits refuse an operation whole, and lose nothing.

use bytelane::{AtomicOp, Error, Job};

use crate::ranks::Changes;
use crate::support::*;

/// Posts sends that cannot end, since nobody receives, until one is refused.
fn assert_room_for(changes: Changes<'_>, expected: usize) {
    let changes = [changes, &[("eager_limit", "1k")]].concat();
    pair(&changes, move |Pair { mut zero, mut one, .. }| {
        let mut post = |number| {
            let buffer = buffer_of(&mut zero, payload(number, 2 * KIB));
            zero.post_send(1, TAG, buffer)
        };
        let tickets: Vec<_> = (0..expected).map(|number| post(number).unwrap()).collect();
        let failed = post(expected).unwrap_err();
        assert_matches!(failed.error, Error::Full);
        let refused = failed.buffer.unwrap();
        assert_same(&refused, payload(expected, 2 * KIB));

        for (number, ticket) in tickets.into_iter().enumerate() {
            expect(&mut one, payload(number, 2 * KIB));
            assert_same(&zero.wait(ticket).unwrap(), payload(number, 2 * KIB));
        }
        assert_matches!(one.try_recv(), Ok(None));
        let _ticket = zero.post_send(1, TAG, refused).unwrap();
        expect(&mut one, payload(expected, 2 * KIB));
    });
}

#[test]
fn a_lone_device_takes_2048_operations() {
    assert_room_for(&[], 2048);
}

#[test]
fn one_of_several_devices_takes_256_operations() {
    assert_room_for(&[("devices", "2")], 256);
}

#[test]
fn the_lower_of_the_two_settings_is_the_limit() {
    assert_room_for(&[("descriptors", "1")], 1);
    assert_room_for(&[("descriptors", "3"), ("completion_queue", "5")], 3);
    assert_room_for(&[("descriptors", "5"), ("completion_queue", "2")], 2);
}

#[test]
fn an_unclaimed_result_keeps_its_place_in_the_completion_queue() {
    pair(&[("completion_queue", "2")], |Pair { jobs, mut zero, .. }| {
        let counter = jobs[0].region(8).unwrap();
        let (word, add) = (counter.span(), AtomicOp::Add(1));
        let tickets = [(); 2].map(|()| zero.post_atomic(word, add).unwrap());
        zero.flush().unwrap();
        assert_matches!(zero.post_atomic(word, add).unwrap_err().error, Error::Full);
        let buffer = buffer_of(&mut zero, b"not put!");
        let failed = zero.post_put(buffer, word).unwrap_err();
        assert_matches!(failed.error, Error::Full);
        assert_same(&failed.buffer.unwrap(), b"not put!");

        assert_eq!(zero.atomic(word, add).unwrap(), 2, "blocking calls need no place");
        assert_eq!(zero.wait(tickets[1]).unwrap(), 1);
        let ticket = zero.post_atomic(word, add).unwrap();
        assert_eq!(zero.wait(ticket).unwrap(), 3);
    });
}

#[test]
fn a_scope_waits_for_room_instead_of_failing() {
    pair(&[("descriptors", "1")], |Pair { mut zero, .. }| {
        zero.scope(|scope| (0..5).try_for_each(|seed| scope.send(0, TAG, payload(seed, LONG))))
            .unwrap();
        (0..5).for_each(|seed| expect(&mut zero, payload(seed, LONG)));
    });
}

#[test]
fn absurd_allocations_are_refused() {
    pair(&[], |Pair { jobs, mut zero, .. }| {
        for len in [1 << 50, isize::MAX as usize, (1 << 63) + 1, usize::MAX] {
            assert_matches!(zero.buffer(len), Err(Error::Invalid(_)));
            assert_matches!(jobs[0].region(len), Err(Error::Invalid(_)));
        }
        assert_eq!(zero.buffer(MIB).unwrap().len(), MIB);
    });
}

#[test]
fn absurd_jobs_are_refused() {
    for size in [0, u32::MAX] {
        assert_matches!(Job::in_process(size), Err(Error::Invalid(_)));
    }
    assert_matches!(Job::builder().devices(129).in_process(1), Err(Error::Invalid(_)));
    assert_matches!(Job::builder().set("descriptors", "0").in_process(1), Err(Error::Setting(_)));
}
