//! Ranks that can only wait for each other get an error, and those that are merely slow get none.

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use bytelane::{Device, Error, Job, Result};

use crate::ranks::{Changes, ranks};
use crate::support::*;

/// Several times as long as a rank waits before it looks for a deadlock.
const NAP: Duration = Duration::from_millis(500);

/// Sends `count` numbered messages to each of `to`, and counts those that the call is sure of.
type Flood = fn(&mut Device, &[u32], usize, &mut usize) -> Result<()>;

fn each(to: &[u32], count: usize) -> impl Iterator<Item = (u32, usize)> {
    (0..count).flat_map(|number| to.iter().map(move |&rank| (rank, number)))
}

fn blocking<const LEN: usize>(
    device: &mut Device,
    to: &[u32],
    count: usize,
    sent: &mut usize,
) -> Result<()> {
    each(to, count).try_for_each(|(to, number)| {
        device.send(to, TAG, payload(number, LEN)).map(|()| *sent += 1)
    })
}

fn scoped(device: &mut Device, to: &[u32], count: usize, _: &mut usize) -> Result<()> {
    device.scope(|scope| {
        each(to, count).try_for_each(|(to, number)| scope.send(to, TAG, payload(number, LONG)))
    })
}

fn posted<const LEN: usize>(
    device: &mut Device,
    to: &[u32],
    count: usize,
    _: &mut usize,
) -> Result<()> {
    for (to, number) in each(to, count) {
        let buffer = buffer_of(device, payload(number, LEN));
        let _ticket = device.post_send(to, TAG, buffer)?;
    }
    device.flush()
}

const SHORT: usize = 30 * KIB;

/// Each with a count that passes a limit of 1 MiB and all that the queues hold.
const FLOODS: [(Flood, usize); 5] = [
    (blocking::<LONG>, 10),
    (blocking::<SHORT>, 120),
    (scoped, 10),
    (posted::<LONG>, 10),
    (posted::<SHORT>, 120),
];

/// Some rank must get the error. It then receives, which lets the others go on.
fn assert_deadlock(
    size: u32,
    changes: Changes<'_>,
    body: impl Fn(&Job, &mut Device) -> Result<()> + Send + Sync + 'static,
) {
    let (found, all) = (AtomicUsize::new(0), Barrier::new(size as usize));
    ranks(size, &[&[("set_aside", "1M")], changes].concat(), move |job| {
        let mut device = job.device(0).unwrap();
        if let Err(error) = body(job, &mut device) {
            assert!(
                matches!(error, Error::Deadlock { .. }) && error.to_string().contains("set_aside"),
                "{error}"
            );
            found.fetch_add(1, Ordering::Relaxed);
        }
        // Receives until the others are through too.
        thread::scope(|threads| {
            let through = threads.spawn(|| all.wait());
            while !through.is_finished() {
                assert_matches!(device.recv_timeout(BRIEF), Ok(_) | Err(Error::Timeout(_)));
            }
        });
        assert_ne!(found.load(Ordering::Relaxed), 0);
    });
}

fn next(job: &Job) -> u32 {
    (job.rank() + 1) % job.size()
}

#[test]
fn a_ring_of_ranks_that_all_send_first_fails() {
    for (flood, count) in FLOODS {
        for (size, changes) in [(1, &[][..]), (2, &[]), (3, TWO_COPIES), (3, NETWORK)] {
            assert_deadlock(size, changes, move |job, device| {
                flood(device, &[next(job)], count, &mut 0)
            });
        }
    }
}

#[test]
fn ranks_with_no_room_and_no_single_copy_fail() {
    for (flood, count) in FLOODS {
        let changes = [("set_aside", "0"), ("single_copy", "off")];
        assert_deadlock(2, &changes, move |job, device| flood(device, &[next(job)], count, &mut 0));
    }
}

/// Any receive by either neighbour would free a descriptor.
#[test]
fn a_scope_that_has_spent_its_descriptors_on_two_peers_fails() {
    assert_deadlock(3, &[("descriptors", "4")], |job, device| {
        scoped(device, &[next(job), (job.rank() + 2) % 3], 10, &mut 0)
    });
}

#[test]
fn a_sender_fails_whose_receiver_waits_for_it_in_a_barrier() {
    for late in 0..3 {
        assert_deadlock(3, &[], move |job, device| {
            if job.rank() == late {
                thread::sleep(NAP / 2);
            }
            let flooded =
                if job.rank() == 0 { blocking::<LONG>(device, &[1], 10, &mut 0) } else { Ok(()) };
            let outcome = flooded.and_then(|()| device.barrier());
            if outcome.is_err() {
                // The barrier can be resumed, once this rank has made room.
                device.set_timeout(Some(BRIEF));
                while let Err(error) = device.barrier() {
                    assert_matches!(error, Error::Timeout(_));
                    _ = device.try_recv();
                }
                device.set_timeout(None);
            }
            outcome
        });
    }
}

#[test]
fn a_send_that_fails_has_not_been_sent() {
    for (flood, count, len) in [(FLOODS[0].0, FLOODS[0].1, LONG), (FLOODS[1].0, FLOODS[1].1, SHORT)]
    {
        ranks(1, &[("set_aside", "1M")], move |job| {
            let (mut device, mut sent) = (job.device(0).unwrap(), 0);
            assert_matches!(
                flood(&mut device, &[0], count, &mut sent),
                Err(Error::Deadlock { limit: MIB, .. })
            );
            (0..sent).for_each(|number| expect(&mut device, payload(number, len)));
            device.send(0, TAG, payload(99, LONG)).unwrap();
            expect(&mut device, payload(99, LONG));
            assert_matches!(device.try_recv(), Ok(None));
        });
    }
}

/// Ranks 0 and 1 are both stuck and both full, but rank 2 will receive.
#[test]
fn a_chain_that_ends_at_a_sleeping_receiver_finishes() {
    let lens = [LONG, SHORT, LONG, LONG, SHORT];
    for (((flood, count), len), changes) in FLOODS.into_iter().zip(lens).zip(COPY_MODES.repeat(2)) {
        ranks(3, &[&[("set_aside", "1M")], changes].concat(), move |job| {
            let mut device = job.device(0).unwrap();
            match job.rank() {
                2 => thread::sleep(NAP),
                rank => flood(&mut device, &[rank + 1], count, &mut 0).unwrap(),
            }
            if job.rank() > 0 {
                (0..count).for_each(|number| expect(&mut device, payload(number, len)));
            }
        });
    }
}

/// Rank 1 is full and blocked, but only until rank 2 wakes and receives.
#[test]
fn a_sender_whose_receiver_waits_for_a_sleeping_rank_finishes() {
    ranks(3, &[("set_aside", "1M")], |job| {
        let mut device = job.device(0).unwrap();
        match job.rank() {
            0 => blocking::<LONG>(&mut device, &[1], 10, &mut 0).unwrap(),
            1 => {
                device.send(2, TAG, payload(0, LONG)).unwrap();
                (0..10).for_each(|number| expect(&mut device, payload(number, LONG)));
            }
            _ => {
                thread::sleep(NAP);
                expect(&mut device, payload(0, LONG));
            }
        }
        device.barrier().unwrap();
    });
}
