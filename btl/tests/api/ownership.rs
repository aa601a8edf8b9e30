//! Memory in flight stays alive through panics, leaks and any order of dropping.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{mem, thread};

use bytelane::{Error, Failed, Job};

use crate::support::*;

fn assert_scope_waits(ending: fn() -> Result<(), Error>, check: fn(thread::Result<Error>)) {
    for changes in COPY_MODES {
        pair(changes, move |Pair { mut zero, mut one, .. }| {
            let is_receiving = AtomicBool::new(false);
            thread::scope(|threads| {
                threads.spawn(|| {
                    thread::sleep(3 * BRIEF);
                    is_receiving.store(true, Ordering::SeqCst);
                    expect(&mut one, payload(0, LONG));
                });
                let mut bytes = payload(0, LONG).to_vec();
                let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
                    let work =
                        zero.scope(|scope| scope.send(1, TAG, &bytes).and_then(|()| ending()));
                    work.unwrap_err()
                }));
                bytes.fill(0);
                assert!(is_receiving.load(Ordering::SeqCst));
                check(outcome);
            });
            zero.send(1, TAG, b"still works").unwrap();
            expect(&mut one, b"still works");
        });
    }
}

#[test]
fn a_panic_leaves_a_scope_only_after_its_operations() {
    assert_scope_waits(
        || panic::resume_unwind(Box::new(17)),
        |outcome| assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&17)),
    );
}

#[test]
fn an_error_leaves_a_scope_only_after_its_operations() {
    assert_scope_waits(|| Err(Error::Woken), |outcome| assert_matches!(outcome, Ok(Error::Woken)));
}

#[test]
fn a_panic_in_a_batch_handler_costs_only_that_message() {
    pair(&[], |Pair { mut zero, mut one, .. }| {
        zero.send_batch(1, [(TAG, &b"first"[..]), (TAG, b"second")]).unwrap();
        let batch = || one.try_recv_batch(2, |_| panic::resume_unwind(Box::new(())));
        assert!(panic::catch_unwind(AssertUnwindSafe(batch)).is_err());
        expect(&mut one, b"second");
    });
}

#[test]
fn a_lost_tickets_buffer_is_not_used_again() {
    pair(&[], |Pair { mut zero, mut one, .. }| {
        let buffer = buffer_of(&mut zero, payload(0, LONG));
        _ = zero.post_send(1, TAG, buffer).unwrap();
        let _other = zero.buffer(LONG).unwrap();
        expect(&mut one, payload(0, LONG));
        zero.close().unwrap();
    });
}

#[test]
fn a_forgotten_devices_send_still_arrives() {
    pair(&[], |Pair { jobs, mut zero, mut one }| {
        let buffer = buffer_of(&mut zero, payload(0, LONG));
        let _ticket = zero.post_send(1, TAG, buffer).unwrap();
        mem::forget(zero);
        assert_matches!(jobs[0].device(0), Err(Error::Invalid(_)));
        drop(jobs);
        expect(&mut one, payload(0, LONG));
    });
}

#[test]
fn a_ticket_is_good_once_and_only_on_its_own_device() {
    pair(&[], |Pair { mut zero, mut one, .. }| {
        let post = |device: &mut bytelane::Device, bytes| {
            let buffer = buffer_of(device, bytes);
            device.post_send(0, TAG, buffer).unwrap()
        };
        let (spent, foreign) = (post(&mut zero, b"spent"), post(&mut one, b"foreign"));
        assert_matches!(zero.wait(foreign), Err(Failed { error: Error::Invalid(_), .. }));
        assert_same(&zero.wait(spent).unwrap(), b"spent");
        let successor = post(&mut zero, b"successor");
        assert_matches!(zero.wait(spent), Err(Failed { error: Error::Invalid(_), .. }));
        assert_matches!(zero.try_wait(spent), Err(Failed { error: Error::Invalid(_), .. }));
        assert_same(&zero.wait(successor).unwrap(), b"successor");
        assert_same(&one.wait(foreign).unwrap(), b"foreign");
    });
}

#[test]
fn a_buffer_outlives_its_job_and_serves_another() {
    for changes in COPY_MODES {
        pair(changes, |Pair { jobs, mut zero, mut one }| {
            let stranger = Job::in_process(1).unwrap().remove(0);
            let buffer = buffer_of(&mut stranger.device(0).unwrap(), payload(0, LONG));
            drop(stranger);
            // This has the key that `buffer` had in its own job.
            let decoy = buffer_of(&mut zero, payload(1, LONG));

            let ticket = zero.post_send(1, TAG, buffer).unwrap();
            expect(&mut one, payload(0, LONG));
            let buffer = zero.wait(ticket).unwrap();

            let region = jobs[1].region(LONG).unwrap();
            region.write(0, payload(2, LONG)).unwrap();
            let ticket = zero.post_get(buffer, jobs[0].open(&region.handle()).unwrap()).unwrap();
            one.try_flush();
            assert_same(&zero.wait(ticket).unwrap(), payload(2, LONG));
            assert_same(&decoy, payload(1, LONG));
        });
    }
}

#[test]
fn devices_and_regions_outlive_their_job() {
    pair(&[], |Pair { jobs, mut zero, one }| {
        let region = jobs[1].region(4).unwrap();
        let span = jobs[0].open(&region.handle()).unwrap();
        drop(jobs);
        zero.put(b"kept", span).unwrap();
        drop((zero, one));
        assert_eq!(contents(&region), b"kept");
    });
}

#[test]
fn swapped_messages_keep_their_bytes() {
    pair(&[], |Pair { mut zero, mut one, .. }| {
        zero.send(1, TAG, b"for one").unwrap();
        one.send(0, TAG, b"for zero").unwrap();
        let (mut first, mut second) = (zero.recv().unwrap(), one.recv().unwrap());
        mem::swap(&mut first, &mut second);
        assert_same(&second.into_buffer().unwrap(), b"for zero");
        assert_same(first.bytes(), b"for one");
    });
}

#[test]
fn buffers_are_zeroed_aligned_and_apart_even_when_reused() {
    pair(&[], |Pair { mut zero, .. }| {
        for _ in 0..2 {
            let lengths = lengths_around_thresholds().repeat(2);
            let mut buffers = Vec::new();
            for (seed, &len) in lengths.iter().enumerate() {
                let mut buffer = zero.buffer(len).unwrap();
                assert!(buffer.as_ptr().addr().is_multiple_of(64));
                assert_same(&buffer, &vec![0; len]);
                buffer.copy_from_slice(payload(seed, len));
                buffers.push(buffer);
            }
            for (seed, buffer) in buffers.iter().enumerate() {
                assert_same(buffer, payload(seed, lengths[seed]));
            }
            thread::spawn(|| drop(buffers)).join().unwrap();
        }
    });
}
