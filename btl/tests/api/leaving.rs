//! A receive fails once every rank that could send is leaving, and no sooner.

use std::thread;

use bytelane::{Error, Job};

use crate::ranks::ranks;
use crate::support::*;

#[test]
fn a_receive_fails_once_all_other_ranks_are_leaving() {
    for (size, changes) in [(2, &[][..]), (3, &[]), (6, &[]), (3, NETWORK)] {
        ranks(size, changes, |job| {
            if job.rank() == 1 {
                let mut device = job.device(0).unwrap();
                assert_matches!(device.recv(), Err(Error::PeerLeft { .. }));
                assert_matches!(device.recv_into(&mut []), Err(Error::PeerLeft { .. }));
                assert_matches!(device.recv_timeout(BRIEF), Err(Error::Timeout(_)));
                device.send(1, TAG, b"to itself").unwrap();
                expect(&mut device, b"to itself");
            }
        });
    }
}

#[test]
fn a_receive_waits_for_the_one_rank_that_is_not_leaving() {
    for late in [0, 2, 3] {
        ranks(4, &[], move |job| {
            let mut device = job.device(0).unwrap();
            if job.rank() == late {
                thread::sleep(10 * BRIEF);
                device.send(1, TAG, b"late").unwrap();
            } else if job.rank() == 1 {
                expect(&mut device, b"late");
                assert_matches!(device.recv(), Err(Error::PeerLeft { .. }));
            }
        });
    }
}

/// They are still in their senders' backlogs and memory when those begin to leave.
#[test]
fn what_a_leaving_rank_has_posted_is_received_first() {
    const COUNT: usize = 150;
    let message = |number| payload(number, if number % 50 == 49 { LONG } else { 30 * KIB });
    for changes in COPY_MODES {
        ranks(3, changes, move |job| {
            let mut device = job.device(0).unwrap();
            if job.rank() > 0 {
                for number in 0..COUNT {
                    let buffer = buffer_of(&mut device, message(number));
                    let _ticket = device.post_send(0, TAG, buffer).unwrap();
                }
                return;
            }
            let mut counts = [0; 3];
            while let Ok(found) = device.recv() {
                let count = &mut counts[found.source().rank as usize];
                assert_same(found.bytes(), message(*count));
                *count += 1;
            }
            assert_eq!(counts, [0, COUNT, COUNT]);
        });
    }
}

#[test]
fn a_receive_goes_on_while_another_thread_may_send_or_wake_it() {
    fn later(job: &Job, act: impl FnOnce() + Send, check: impl FnOnce(bytelane::Result<usize>)) {
        let mut device = job.device(0).unwrap();
        thread::scope(|threads| {
            threads.spawn(|| {
                thread::sleep(10 * BRIEF);
                act();
            });
            check(device.recv().map(|message| message.bytes().len()));
        });
    }
    ranks(2, &[("devices", "2")], |job| {
        if job.rank() == 0 {
            let send = || job.device(1).unwrap().send(0, TAG, b"sibling").unwrap();
            later(job, send, |received| assert_matches!(received, Ok(7)));
        }
    });
    ranks(2, &[], |job| {
        if job.rank() == 0 {
            let waker = job.device(0).unwrap().waker();
            later(job, || waker.wake(), |received| assert_matches!(received, Err(Error::Woken)));
        }
    });
}
