//! Requests under an executor that knows nothing of bytelane.

use std::mem::forget;
use std::pin::pin;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use bytelane::comm::Sum;
use bytelane::{Error, Tag};
use bytelane_tests::{MEMCHECK, find_or_skip, run_with_time_limit};

use crate::support::*;
use crate::{by_each_route, numbers, try_world, world};

struct Signal(Thread, AtomicBool);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.1.store(true, Ordering::SeqCst);
        self.0.unpark();
    }
}

/// Also gives the number of polls. It polls only when woken, so a lost wake-up hangs.
fn block_on<T>(future: impl Future<Output = T>) -> (T, usize) {
    let (mut future, signal) = (pin!(future), Arc::new(Signal(thread::current(), false.into())));
    let waker = Waker::from(signal.clone());
    for polls in 1.. {
        if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return (value, polls);
        }
        while !signal.1.swap(false, Ordering::SeqCst) {
            thread::park();
        }
    }
    unreachable!()
}

#[test]
fn sends_receives_and_collectives_can_be_awaited() {
    by_each_route(3, |world| {
        let (left, right) = world.ring_neighbours();
        let program = async {
            for (round, len) in (0..40).zip([1, 3000, LONG / 8].into_iter().cycle()) {
                let send = world.start_send(right, TAG, numbers(round, len));
                assert!(world.recv_async::<u64>(left, TAG).await?.0 == send.await?);
                assert!(
                    world.start_all_reduce(vec![round; len], Sum).await? == vec![3 * round; len]
                );
            }
            Ok(())
        };
        block_on(program).0
    });
}

#[test]
fn a_future_that_waits_is_not_polled_meanwhile() {
    by_each_route(2, |world| {
        // Past the call at which a communicator gets its slots.
        (0..40).try_for_each(|_| world.barrier())?;
        if world.rank() == 0 {
            thread::sleep(30 * BRIEF);
            world.send(1, TAG, &[1u8])?;
            thread::sleep(30 * BRIEF);
            world.barrier()?;
            thread::sleep(30 * BRIEF);
            return world.recv::<u8>(1, TAG).map(drop);
        }
        let (received, for_receive) = block_on(world.recv_async::<u8>(0, TAG));
        let (passed, for_barrier) = block_on(world.start_barrier());
        let (sent, for_send) = block_on(world.start_send(0, TAG, vec![0u8; 70_000]));
        let polls = [for_receive, for_barrier, for_send];
        assert!(polls.iter().all(|&count| count < 50), "{polls:?}");
        received.and(passed).and(sent).map(drop)
    });
}

#[test]
fn a_future_is_woken_when_another_call_has_ended_it() {
    world(1, |world| {
        let signal = Arc::new(Signal(thread::current(), false.into()));
        let waker = Waker::from(signal.clone());
        let mut receive = pin!(world.recv_async::<u8>(0, TAG));
        assert!(receive.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        world.send(0, TAG, &[5u8])?;
        world.try_probe(0, Tag::new(0))?;
        assert!(signal.1.load(Ordering::SeqCst));
        assert_eq!(block_on(receive).0?.0, [5]);
        Ok(())
    });
}

#[test]
fn a_dropped_or_forgotten_future_loses_no_message() {
    by_each_route(2, |world| {
        for (polls, len) in [0, 1, 2, 5].into_iter().flat_map(|it| [(it, 1), (it, LONG / 8)]) {
            for forgets in [false, true] {
                if world.rank() == 0 {
                    (0..2).try_for_each(|id| world.send(1, TAG, &numbers(id, len)))?;
                    continue;
                }
                let mut future = Box::pin(world.recv_async::<u64>(0, TAG));
                let early = (0..polls).find_map(|_| {
                    match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                        Poll::Ready(received) => Some(received),
                        Poll::Pending => world.probe(0, TAG).err().map(Err),
                    }
                });
                if forgets {
                    forget(future)
                } else {
                    drop(future)
                }
                assert!(early.unwrap_or_else(|| world.recv(0, TAG))?.0 == numbers(0, len));
                assert!(block_on(world.recv_async::<u64>(0, TAG)).0?.0 == numbers(1, len));
            }
        }
        Ok(())
    });
}

#[test]
fn a_future_fails_when_another_rank_has() {
    let ran = try_world(2, &[], |world| {
        if world.rank() == 0 {
            thread::sleep(5 * BRIEF);
            return Err(Error::Cancelled);
        }
        assert!(block_on(world.recv_async::<u8>(0, TAG)).0.is_err());
        Ok(())
    });
    assert_matches!(ran, Err(Error::Cancelled));
}

fn assert_clean_under_valgrind(filters: &[&str], tests: usize) {
    let Some(valgrind) = find_or_skip("valgrind", "valgrind") else { return };
    let mut command = Command::new(valgrind);
    command.args(MEMCHECK).arg(std::env::current_exe().unwrap()).args(filters);
    let outcome = run_with_time_limit(command, Duration::from_secs(300));
    assert!(outcome.assert_success().stdout.contains(&format!(" {tests} passed")), "{outcome}");
}

#[test]
fn futures_that_are_left_behind_run_clean_under_valgrind() {
    assert_clean_under_valgrind(&["futures::a_dropped"], 1);
}

#[test]
fn all_else_that_is_left_behind_runs_clean_under_valgrind() {
    assert_clean_under_valgrind(&["dropped", "forgotten", "--skip=futures::"], 7);
}
