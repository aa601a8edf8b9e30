//! Blocked threads sleep, and whatever they wait for wakes them.

use std::time::{Duration, Instant};
use std::{mem, task, thread};

use bytelane::{Buffer, Device, Error, Ticket};
use rustix::event::{PollFd, PollFlags, poll};

use crate::ranks::ranks;
use crate::support::*;

fn is_readable_within(device: &Device, limit: Duration) -> bool {
    let mut fds = [PollFd::new(device, PollFlags::IN)];
    poll(&mut fds, Some(&limit.try_into().unwrap())) != Ok(0)
}

/// An event loop with no timer to cover for a lost wake-up.
fn until<T>(device: &mut Device, mut attempt: impl FnMut(&mut Device) -> Option<T>) -> T {
    loop {
        if let Some(value) = attempt(device) {
            return value;
        }
        if device.arm() {
            assert!(is_readable_within(device, Duration::from_secs(30)), "a wake-up was lost");
        }
    }
}

/// Sweeps the moment of a send across the other end's falling asleep.
fn dawdle(round: usize) {
    let start = Instant::now();
    while start.elapsed() < Duration::from_nanos(round as u64 * 997 % 100_000) {}
}

#[test]
fn an_event_loop_is_woken_for_messages_and_tickets() {
    ranks(2, &[], |job| {
        let mut device = job.device(0).unwrap();
        for round in 0..2000 {
            let bytes = payload(round, if round % 7 == 0 { LONG } else { 8 });
            if round as u32 % 2 == job.rank() {
                dawdle(round);
                let buffer = buffer_of(&mut device, bytes);
                let ticket = device.post_send(1 - job.rank(), TAG, buffer).unwrap();
                until(&mut device, |device| device.try_wait(ticket).unwrap());
            } else {
                until(&mut device, |device| {
                    device.try_recv().unwrap().map(|message| assert_same(message.bytes(), bytes))
                });
            }
        }
    });
}

#[test]
fn an_event_loop_is_woken_for_room() {
    ranks(2, &[], |job| {
        let mut device = job.device(0).unwrap();
        for number in 0..2000 {
            let bytes = payload(number, 20 * KIB);
            if job.rank() == 0 {
                until(&mut device, |device| device.try_send(1, TAG, bytes).ok());
            } else {
                dawdle(number);
                expect(&mut device, bytes);
            }
        }
    });
}

#[test]
fn arming_notices_room_that_a_later_send_came_upon() {
    // One of these leaves so little that the later send has to look for credit.
    for (shorts, later) in [(0, 8), (0, KIB), (400, 8)] {
        pair(&[], move |Pair { mut zero, mut one, .. }| {
            for number in 0..100 {
                zero.send(1, TAG, payload(number, 8)).unwrap();
                expect(&mut one, payload(number, 8));
            }
            while !zero.arm() {}
            let shorts = (0..shorts).take_while(|_| zero.try_send(1, TAG, b"").is_ok()).count();
            let long = payload(0, 20 * KIB);
            let longs = (0..).take_while(|_| zero.try_send(1, TAG, long).is_ok()).count();
            (0..shorts + longs).for_each(|_| _ = one.recv().unwrap());
            for _ in 0..20 {
                zero.try_send(1, TAG, payload(0, later)).unwrap();
            }
            assert!(!zero.arm(), "it would sleep, though the refused message fits");
        });
    }
}

#[test]
fn arming_notices_an_end_that_another_call_handled() {
    for has_ticket in [true, false] {
        pair(&[], move |Pair { mut zero, mut one, .. }| {
            if has_ticket {
                let buffer = zero.buffer(LONG).unwrap();
                let _ticket = zero.post_send(1, TAG, buffer).unwrap();
            } else {
                zero.set_timeout(Some(BRIEF));
                zero.send(1, TAG, payload(0, LONG)).unwrap_err();
            }
            while !zero.arm() {
                assert!(!zero.try_flush());
            }
            one.recv().unwrap();
            assert_matches!(zero.try_recv(), Ok(None));
            assert!(!zero.arm(), "the flush that was refused is now worth repeating");
            assert!(zero.try_flush());
        });
    }
}

#[test]
fn arming_notices_a_message_that_was_set_aside() {
    pair(&[], |Pair { mut zero, mut one, .. }| {
        zero.send(1, TAG, b"aside").unwrap();
        one.try_flush();
        assert!((0..10).all(|_| !one.arm()));
        expect(&mut one, b"aside");
        assert!((0..10).any(|_| one.arm()));
    });
}

#[test]
fn an_event_loop_sleeps_though_a_message_waits_that_it_does_not_want_yet() {
    type Attempt = fn(&mut Device, Ticket<Buffer>) -> bool;
    let attempts: [Attempt; 3] = [
        |device, _| device.try_send(1, TAG, payload(0, KIB)).is_ok(),
        |device, ticket| device.try_wait(ticket).unwrap().is_some(),
        |device, _| device.try_flush(),
    ];
    for attempt in attempts {
        pair(&[], move |Pair { mut zero, mut one, .. }| {
            let buffer = zero.buffer(LONG).unwrap();
            let ticket = zero.post_send(1, TAG, buffer).unwrap();
            let queued = fill_queue(&mut zero, 1);
            one.send(0, TAG, b"unread").unwrap();
            let sleeps =
                |_| !attempt(&mut zero, ticket) && zero.arm() && !is_readable_within(&zero, BRIEF);
            assert!((0..10).any(sleeps), "it spins");
            let receiver = thread::spawn(move || {
                (0..=queued).for_each(|_| _ = one.recv().unwrap());
                one
            });
            until(&mut zero, |device| attempt(device, ticket).then_some(()));
            let mut one = receiver.join().unwrap();
            one.send(0, TAG, b"second").unwrap();
            zero.try_flush();
            expect(&mut zero, b"unread");
            assert!((0..10).all(|_| !zero.arm()), "a loop that receives must hear of the second");
        });
    }
}

#[test]
fn no_wake_up_is_lost_without_spinning() {
    ranks(2, &[("spin", "0")], |job| {
        let mut device = job.device(0).unwrap();
        for round in 0..3000 {
            if round as u32 % 2 == job.rank() {
                dawdle(round);
                device.send(1 - job.rank(), TAG, payload(round, 8)).unwrap();
            } else {
                expect(&mut device, payload(round, 8));
            }
        }
    });
}

#[test]
fn a_waker_ends_one_receive_each_time() {
    pair(&[("spin", "0")], |Pair { mut zero, mut one, .. }| {
        let waker = task::Waker::from(one.waker());
        let waking = thread::spawn(move || {
            for round in 0..500 {
                dawdle(round);
                waker.wake_by_ref();
                expect(&mut zero, b"woken");
            }
            zero
        });
        for _ in 0..500 {
            assert_matches!(one.recv(), Err(Error::Woken));
            one.send(0, TAG, b"woken").unwrap();
        }
        let _zero = waking.join().unwrap();
        assert_matches!(one.recv_timeout(BRIEF), Err(Error::Timeout(_)));
    });
}

#[test]
fn a_wake_up_is_kept_for_a_receive_that_has_to_wait() {
    pair(&[], |Pair { mut zero, mut one, .. }| {
        one.waker().wake();
        one.set_timeout(Some(BRIEF));
        assert_matches!(one.barrier(), Err(Error::Timeout(_)));
        zero.send(1, TAG, b"there already").unwrap();
        expect(&mut one, b"there already");
        assert_matches!(one.recv_into(&mut []), Err(Error::Woken));
    });
}

#[test]
fn a_waker_reaches_an_event_loop_before_or_after_it_arms() {
    pair(&[], |Pair { mut one, .. }| {
        while !one.arm() {}
        one.waker().wake();
        assert!(is_readable_within(&one, Duration::ZERO));
        assert!(!one.arm());
        assert!((0..10).any(|_| one.arm()));
    });
}

/// This thread's time on a processor, and the number of times that it has gone to sleep.
fn usage() -> (Duration, i64) {
    // SAFETY: the structure is plain data, and valid for the call.
    let usage = unsafe {
        let mut usage = mem::zeroed();
        assert_eq!(libc::getrusage(libc::RUSAGE_THREAD, &mut usage), 0);
        usage
    };
    let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    (time(usage.ru_utime) + time(usage.ru_stime), usage.ru_nvcsw)
}

#[test]
fn a_blocked_thread_neither_spins_nor_ticks() {
    const WAIT: Duration = Duration::from_millis(300);
    type Call = fn(&mut Device) -> Result<(), Error>;
    let calls: [Call; 4] = [
        |device| device.recv().map(drop),
        |device| device.barrier(),
        |device| device.send(1, TAG, &[0; 40 * KIB]),
        |device| (0..).try_for_each(|_| device.send(1, TAG, &[0; 20 * KIB])),
    ];
    // Over the network, the receiver's service thread keeps the last call busy.
    for (changes, count) in [(&[][..], 4), (NETWORK, 3)] {
        pair(changes, move |Pair { mut zero, .. }| {
            zero.set_timeout(Some(WAIT));
            for (number, call) in calls.into_iter().take(count).enumerate() {
                let before = usage();
                assert_matches!(call(&mut zero), Err(Error::Timeout(_)));
                let (time, sleeps) = (usage().0 - before.0, usage().1 - before.1);
                assert!(time < WAIT / 5 && sleeps < 50, "call {number}: {time:?}, {sleeps} sleeps");
            }
        });
    }
}
