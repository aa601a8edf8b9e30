//! One rank's failure ends the others' waits. The launchers' tests cover ranks that are processes.

use std::panic::catch_unwind;
use std::thread;

use bytelane::comm::{ANY_SOURCE, Sum};
use bytelane::{Comm, Error, Result};
use bytelane_tests::die;

use crate::ranks::processes;
use crate::support::*;
use crate::{assert_says, numbers, try_world};

/// Each needs rank 1, and cannot end without it.
const WAITS: [fn(&Comm) -> Result<()>; 8] = [
    |world| world.recv::<u8>(1, TAG).map(drop),
    |world| world.recv_into(ANY_SOURCE, TAG, &mut [0u8]).map(drop),
    |world| world.probe(1, TAG).map(drop),
    |world| world.start_recv::<u8>(1, TAG).wait().map(drop),
    |world| world.scope(|scope| world.barrier().and(scope.send(1, TAG, &[0u8]))),
    |world| world.all_reduce(1, Sum).map(drop),
    |world| world.start_all_gather(numbers(0, LONG)).wait().map(drop),
    |world| world.window::<u8>(1).map(drop),
];

#[test]
fn the_first_error_is_the_one_that_is_returned() {
    for (wait, changes) in WAITS.into_iter().flat_map(|it| [(it, &[][..]), (it, NETWORK)]) {
        let ran = try_world(3, changes, move |world| {
            if world.rank() != 1 {
                return Err(wait(world).unwrap_err());
            }
            thread::sleep(2 * BRIEF);
            Err::<(), _>(Error::Invalid("the cause".into()))
        });
        assert_matches!(ran, Err(Error::Invalid(message)) if message == "the cause");
    }
}

#[test]
fn a_rank_that_begins_after_the_others_have_failed_ends_too() {
    let long_send: fn(&Comm) -> Result<()> = |world| world.send(1, TAG, &numbers(0, LONG));
    for wait in WAITS.into_iter().chain([long_send]) {
        for changes in [&[][..], NETWORK] {
            let ran = try_world(3, changes, move |world| match world.rank() {
                2 => {
                    thread::sleep(5 * BRIEF);
                    wait(world)
                }
                _ => Err(Error::Invalid("the cause".into())),
            });
            assert_matches!(ran, Err(Error::Invalid(message)) if message == "the cause");
        }
    }
}

#[test]
fn a_panic_in_any_thread_is_resumed() {
    for thread in [0, 2] {
        let run = || {
            try_world(2, &[], move |world| {
                world.threads(3, |index, comm| {
                    assert!((comm.rank(), index) != (1, thread), "the cause");
                    comm.recv::<u8>(ANY_SOURCE, TAG)
                })
            })
        };
        assert_eq!(catch_unwind(run).unwrap_err().downcast_ref(), Some(&"the cause"));
    }
}

#[test]
fn an_operation_that_panics_gives_no_rank_a_wrong_result() {
    for (changes, len) in [(&[][..], 2000), (&[], LONG), (NETWORK, LONG)] {
        let outcomes = try_world(3, changes, move |world| {
            let add = |a: u64, b: u64| if world.rank() == 1 { panic!("the cause") } else { a + b };
            Ok(world.all_reduce_in_place(&mut numbers(0, len), add))
        });
        let outcomes = outcomes.unwrap();
        assert!(outcomes.iter().all(Result::is_err), "{outcomes:?}");
        assert_says(outcomes[1].clone(), &["panicked"]);
    }
}

#[test]
fn a_wait_for_a_rank_that_has_finished_is_an_error() {
    for wait in WAITS {
        let ran = try_world(2, &[], move |world| {
            world.threads(2, |_, comm| {
                comm.send_recv(1 - comm.rank(), &[0u8], 1 - comm.rank(), TAG)
            })?;
            if world.rank() == 0 { wait(world) } else { Ok(()) }
        });
        assert!(ran.is_err());
    }
}

#[test]
fn a_killed_rank_fails_each_wait_and_is_named() {
    processes(3, &[1], &[], |job| {
        let checked = job.run(|world| {
            let copies = WAITS.map(|_| world.duplicate().unwrap());
            world.barrier()?;
            if world.rank() == 1 {
                thread::sleep(5 * BRIEF);
                die();
            }
            for (wait, comm) in WAITS.into_iter().zip(&copies) {
                let error = wait(comm).unwrap_err().to_string();
                assert!(error.contains("rank 1"), "{error}");
            }
            let other = 2 - world.rank();
            assert_eq!(world.send_recv(other, &[world.rank()], other, TAG)?, [other]);
            // Returning would fail, since not all ranks can leave.
            std::process::exit(0)
        });
        checked.unwrap_or_else(|error: Error| panic!("{error}"))
    });
}
