//! Messages between two devices keep their order, whatever else is going on.

use bytelane::{Device, Error, Tag};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::ranks::{Changes, ranks};
use crate::support::*;

/// What every rank does next.
#[derive(Clone, Debug)]
enum Step {
    Send(Sending, Tag, usize),
    /// A posted send that is waited for only at the end.
    Post(Tag, usize),
    /// Of the oldest message that is due, if any.
    Receive(Receiving),
    Barrier,
}

fn step() -> impl Strategy<Value = Step> {
    let tag = || any::<u16>().prop_map(Tag::new);
    let len = || prop_oneof![0..100usize, 0..40 * KIB, 0..LONG];
    prop_oneof![
        3 => (select(&Sending::ALL), tag(), len()).prop_map(|(way, tag, len)| Step::Send(way, tag, len)),
        3 => (tag(), len()).prop_map(|(tag, len)| Step::Post(tag, len)),
        4 => select(&Receiving::ALL).prop_map(Step::Receive),
        1 => Just(Step::Barrier),
    ]
}

/// Each rank sends to the next, so what it has sent is also what it is due.
fn follow(steps: &[Step], device: &mut Device, size: u32) {
    let rank = device.endpoint().rank;
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    let (mut due, mut tickets) = (std::collections::VecDeque::new(), Vec::new());
    for (seed, step) in steps.iter().enumerate() {
        match *step {
            Step::Send(way, tag, len) => {
                way.send(device, next, tag, payload(seed, len));
                due.push_back((tag, payload(seed, len)));
            }
            Step::Post(tag, len) => {
                let buffer = buffer_of(device, payload(seed, len));
                tickets.push(device.post_send(next, tag, buffer).unwrap());
                due.push_back((tag, payload(seed, len)));
            }
            Step::Receive(way) => {
                if let Some((tag, bytes)) = due.pop_front() {
                    way.expect(device, previous, tag, bytes);
                }
            }
            Step::Barrier => device.barrier().unwrap(),
        }
    }
    for (tag, bytes) in due {
        Receiving::InPlace.expect(device, previous, tag, bytes);
    }
    for ticket in tickets {
        device.wait(ticket).unwrap();
    }
    device.barrier().unwrap();
    assert_matches!(device.try_recv(), Ok(None));
    device.barrier().unwrap();
}

#[test]
fn mixed_operations_keep_their_order() {
    const SETTINGS: [Changes<'_>; 4] =
        [&[], TWO_COPIES, &[("spin", "0"), ("eager_limit", "1k")], &[("private_rings", "0")]];
    // A failure may be a hang, which would make shrinking take hours.
    let config =
        Config { cases: 48, max_shrink_iters: 0, failure_persistence: None, ..Config::default() };
    let cases = (1..=3u32, select(&SETTINGS), prop::collection::vec(step(), 1..80));
    TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha))
        .run(&cases, |(size, changes, steps)| {
            ranks(size, changes, move |job| follow(&steps, &mut job.device(0).unwrap(), size));
            Ok(())
        })
        .unwrap();
}

#[test]
fn nothing_overtakes_a_posted_send_that_waits_for_room() {
    pair(&[], |Pair { mut zero, mut one, .. }| {
        let queued = fill_queue(&mut zero, 1);
        let buffer = buffer_of(&mut zero, payload(queued, KIB));
        let ticket = zero.post_send(1, TAG, buffer).unwrap();
        assert_matches!(zero.try_send(1, TAG, b"small enough to fit"), Err(Error::Full));
        (0..=queued).for_each(|number| expect(&mut one, payload(number, KIB)));
        zero.wait(ticket).unwrap();
    });
}

#[test]
fn each_of_many_senders_keeps_its_own_order() {
    const COUNT: usize = 300;
    let message = |rank: u32, number: usize| {
        payload(rank as usize * COUNT + number, if number % 10 == 3 { LONG } else { number })
    };
    for changes in COPY_MODES {
        ranks(6, changes, move |job| {
            let mut device = job.device(0).unwrap();
            if job.rank() > 0 {
                let messages = (0..COUNT).map(|number| (TAG, message(job.rank(), number)));
                return device.send_batch(0, messages).unwrap();
            }
            let mut counts = [0; 6];
            for _ in 0..5 * COUNT {
                let found = device.recv().unwrap();
                let rank = found.source().rank;
                assert_same(found.bytes(), message(rank, counts[rank as usize]));
                counts[rank as usize] += 1;
            }
        });
    }
}
