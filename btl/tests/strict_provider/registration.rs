//! What registration costs, and what happens when it fails.

use bytelane::{Device, Job, Span, Tag};
use bytelane_fabric::Query;

use crate::ranks::{builder, ranks};
use crate::shim::{obeying, registrations};
use crate::{CXI, EFA, MIB, NETWORK, OPX, VERBS};

const TAG: Tag = Tag::new(1);

/// Runs `body` on rank 0, with rank 1's window. Rank 1 takes messages until an empty one.
pub fn with_window(len: usize, body: impl Fn(&Job, &mut Device, Span) + Send + Sync + 'static) {
    ranks(2, NETWORK, move |job| {
        let mut device = job.device(0).unwrap();
        let window = device.window(len).unwrap();
        if job.rank() == 0 {
            body(job, &mut device, window.on(1).unwrap());
            device.send(1, TAG, &[]).unwrap();
        } else {
            while !device.recv().unwrap().bytes().is_empty() {
                device.send(0, TAG, &[]).unwrap();
            }
        }
        device.barrier().unwrap();
    });
}

/// Puts the caller's own memory to all of `span`, and gets it back.
pub fn round_trip(device: &mut Device, span: Span) {
    let bytes: Vec<_> = (0..span.len()).map(|at| (at % 251) as u8).collect();
    let mut found = vec![0; span.len()];
    device.put(&bytes, span).unwrap();
    device.get(&mut found, span).unwrap();
    assert!(found == bytes);
}

pub fn details(job: &Job) -> String {
    job.report().into_iter().map(|peer| peer.details).collect()
}

fn move_own_buffers(device: &mut Device, window: Span, mark: u8) {
    for len in [8, 20_000, MIB] {
        let (mut buffer, span) = (device.buffer(len).unwrap(), window.slice(0..len).unwrap());
        buffer.fill(mark);
        let put = device.post_put(buffer, span).unwrap();
        let mut buffer = device.wait(put).unwrap();
        buffer.fill(0);
        let get = device.post_get(buffer, span).unwrap();
        let buffer = device.wait(get).unwrap();
        assert!(*buffer == vec![mark; len]);
        let send = device.post_send(1, TAG, buffer).unwrap();
        device.wait(send).unwrap();
        device.recv().unwrap();
    }
}

#[test]
fn own_buffers_cost_no_registration_for_each_transfer() {
    const ROUNDS: usize = 40;
    for rules in [EFA, CXI, VERBS] {
        obeying(rules, || {
            with_window(MIB, |job, device, window| {
                move_own_buffers(device, window, 1);
                let before = registrations();
                (0..ROUNDS).for_each(|round| move_own_buffers(device, window, 2 + round as u8));
                // The lists of descriptors may still grow by a few.
                let added = registrations() - before;
                assert!(added < ROUNDS / 4, "{added} registrations in {ROUNDS} rounds");
                assert!(details(job).contains("native RMA"), "{}", details(job));
            });
        });
    }
}

#[test]
fn plain_memory_costs_no_registration_unless_it_is_long() {
    const ROUNDS: usize = 40;
    obeying(EFA, || {
        with_window(MIB, |_, device, window| {
            let (bytes, mut before) = (vec![1; MIB], 0);
            for round in 0..2 * ROUNDS {
                // By then the lists of descriptors have grown.
                before = if round == ROUNDS { registrations() } else { before };
                round_trip(device, window);
                device.send(1, TAG, &bytes).unwrap();
                device.recv().unwrap();
            }
            let added = registrations() - before;
            assert!(added < ROUNDS / 4, "{added} registrations in {ROUNDS} rounds");
        });
    });
}

#[test]
fn long_plain_memory_is_registered_afresh_for_each_transfer() {
    for rules in [EFA, CXI, VERBS] {
        obeying(rules, || {
            with_window(2 * MIB, |_, device, window| {
                let bytes = vec![1; 2 * MIB];
                for _ in 0..3 {
                    let before = registrations();
                    device.put(&bytes, window).unwrap();
                    device.send(1, TAG, &bytes).unwrap();
                    device.recv().unwrap();
                    assert!(registrations() >= before + 2);
                }
            });
        });
    }
}

#[test]
fn no_cache_serves_memory_that_has_taken_a_released_regions_place() {
    for rules in [VERBS.into(), CXI.into(), format!("{CXI} foreign_monitor")] {
        let is_copied = rules.contains("foreign_monitor");
        obeying(&rules, move || {
            let jobs = builder(NETWORK).in_process(2).unwrap();
            let mut device = jobs[0].device(0).unwrap();
            for _ in 0..10 {
                let region = jobs[1].region(2 * MIB).unwrap();
                round_trip(&mut device, jobs[0].open(&region.handle()).unwrap());
            }
            assert_eq!(details(&jobs[1]).contains("registration cache"), is_copied);
        });
    }
}

#[test]
fn hardware_is_never_asked_to_register_the_address_space() {
    obeying(OPX, || assert!(!Query::new().offers().unwrap()[0].limits().registers_address_space));
}

#[test]
fn memory_that_cannot_be_registered_is_copied() {
    // Under the first only the origin fails to register, and under the second the target too.
    for rules in [format!("{EFA} lockable={}", 11 * MIB), format!("{CXI} lockable={}", 5 * MIB)] {
        obeying(&rules, || {
            with_window(6 * MIB, |job, device, window| {
                round_trip(device, window);
                let details = details(job);
                assert!(details.contains("copied") && details.contains("ulimit -l"), "{details}");
            });
        });
    }
}

#[test]
fn no_room_even_for_the_receives_names_the_limit() {
    obeying(&format!("{VERBS} lockable=65536"), || {
        let error = builder(NETWORK).in_process(2).map(drop).unwrap_err();
        assert!(error.to_string().contains("ulimit -l"), "{error}");
    });
}
