//! Barriers, windows and leaving.

use std::sync::Barrier;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;

use bytelane::{Error, Job};
use bytelane_tests::limited;

use crate::ranks::ranks;
use crate::support::*;

#[test]
fn nobody_passes_a_barrier_before_all_have_reached_it() {
    for size in 1..=7 {
        let arrivals = AtomicU32::new(0);
        ranks(size, &[], move |job| {
            let mut device = job.device(0).unwrap();
            for round in 1..=50 {
                if round % size == job.rank() {
                    thread::sleep(BRIEF / 50);
                }
                arrivals.fetch_add(1, Ordering::Relaxed);
                device.barrier().unwrap();
                assert!(arrivals.load(Ordering::Relaxed) >= round * size);
            }
        });
    }
}

#[test]
fn every_rank_reaches_every_part_of_a_window() {
    for size in 1..=7 {
        ranks(size, &[], move |job| {
            let mut device = job.device(0).unwrap();
            let own = job.rank() as usize;
            let len = |rank: u32, window: usize| size as usize + 5000 * rank as usize + window;
            // Back to back, so that a quick rank's claims meet a slow rank's earlier window.
            let windows = [0, 1, 2].map(|window| device.window(len(job.rank(), window)).unwrap());
            for (number, window) in windows.iter().enumerate() {
                for rank in 0..size {
                    let part = window.on(rank).unwrap();
                    assert_eq!((part.rank(), part.len()), (rank, len(rank, number)));
                    let mark = &payload(number + rank as usize, 7)[own..=own];
                    device.put(mark, part.slice(own..own + 1).unwrap()).unwrap();
                }
                assert_matches!(window.on(size), Err(Error::Invalid(_)));
            }
            device.barrier().unwrap();
            for (number, window) in windows.iter().enumerate() {
                let mut expected = payload(number + own, size as usize).to_vec();
                expected.resize(window.len(), 0);
                assert_same(&contents(window), &expected);
            }
        });
    }
}

#[test]
fn a_ranks_part_of_a_window_may_be_empty() {
    ranks(2, &[], |job| {
        let window = job.device(0).unwrap().window(8 * job.rank() as usize).unwrap();
        assert_eq!([0, 1].map(|rank| window.on(rank).unwrap().len()), [0, 8]);
    });
}

#[test]
fn a_window_that_one_rank_cannot_allocate_fails_on_all() {
    ranks(5, &[], |job| {
        let mut device = job.device(0).unwrap();
        match job.rank() {
            3 => assert_matches!(device.window(usize::MAX), Err(Error::Invalid(_))),
            _ => {
                assert_matches!(device.window(8), Err(Error::System(why)) if why.contains("rank 3"))
            }
        }
        assert_eq!(device.window(16).unwrap().on(3).unwrap().len(), 16);
    });
}

/// Every rank stays until all have an answer, since a rank's going would release the others.
fn outcomes(size: u32, call: fn(&Job) -> Result<(), Error>, check: fn(Vec<Result<(), Error>>)) {
    limited(move || {
        let jobs = Job::in_process(size).unwrap();
        thread::scope(|threads| {
            let ranks: Vec<_> = jobs.iter().map(|job| threads.spawn(move || call(job))).collect();
            check(ranks.into_iter().map(|rank| rank.join().unwrap()).collect());
        });
    });
}

fn rank_1_makes_another_call(job: &Job) -> Result<(), Error> {
    let mut device = job.device(0)?;
    if job.rank() == 1 { device.window(8).map(drop) } else { device.barrier() }
}

#[test]
fn mismatched_collectives_are_named_in_the_error() {
    outcomes(2, rank_1_makes_another_call, |outcomes| {
        for outcome in outcomes {
            assert_matches!(
                outcome,
                Err(Error::Invalid(why)) if why.contains("`barrier`") && why.contains("`window`")
            );
        }
    });
}

#[test]
fn mismatched_collectives_fail_on_every_rank() {
    for size in 3..=7 {
        outcomes(size, rank_1_makes_another_call, |outcomes| {
            assert!(outcomes.iter().all(Result::is_err), "{outcomes:?}");
        });
    }
}

#[test]
fn each_device_index_has_its_own_barriers() {
    let both_have_timed_out = Barrier::new(2);
    ranks(2, &[("devices", "2")], move |job| {
        let [mut first, mut second] = [0, 1].map(|index| job.device(index).unwrap());
        let device = if job.rank() == 0 { &mut first } else { &mut second };
        device.set_timeout(Some(BRIEF));
        assert_matches!(device.barrier(), Err(Error::Timeout(_)));
        device.set_timeout(None);
        both_have_timed_out.wait();
        first.barrier().unwrap();
        second.barrier().unwrap();
    });
}

#[test]
fn a_job_cannot_be_left_while_a_device_is_out() {
    limited(|| {
        let job = Job::in_process(1).unwrap().remove(0);
        let _device = job.device(0).unwrap();
        assert_matches!(job.leave(), Err(Error::Invalid(why)) if why.contains("device 0"));
    });
}
