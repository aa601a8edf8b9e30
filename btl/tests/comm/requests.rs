//! Operations that own their buffers, and what becomes of those that nobody waits for.

use std::mem::forget;
use std::rc::Rc;

use bytelane::comm::{ANY_SOURCE, ANY_TAG, Request, Sum};
use bytelane::{Error, Tag};

use crate::support::*;
use crate::{by_each_route, numbers, try_world, world};

const GO: Tag = Tag::new(0);

#[test]
fn receives_are_served_in_the_order_in_which_they_began() {
    by_each_route(2, |world| {
        let (other, lens) = (1 - world.rank(), [LONG, 1, 5000, LONG, 0]);
        let receives = lens.map(|_| world.start_recv::<u64>(other, TAG));
        let sends = (0..).zip(lens).map(|(id, len)| world.start_send(other, TAG, numbers(id, len)));
        let sent = Request::wait_all(sends)?;
        for (receive, sent) in receives.into_iter().zip(sent).rev() {
            assert!(receive.wait()?.0 == sent);
        }
        Ok(())
    });
}

#[test]
fn waiting_for_any_gives_the_one_that_has_ended() {
    world(3, |world| {
        if world.rank() > 0 {
            world.recv::<u8>(0, GO)?;
            return world.send(0, TAG, &[world.rank()]);
        }
        let mut receives = vec![world.start_recv::<u32>(1, TAG), world.start_recv(2, TAG)];
        assert!(!receives.iter().any(Request::is_ready));
        for rank in [2, 1] {
            world.send::<u8>(rank, GO, &[])?;
            let (index, received) = Request::wait_any(&mut receives).unwrap();
            assert_eq!((index as u32 + 1, received?.0), (rank, vec![rank]));
        }
        assert!(Request::wait_any(&mut receives).is_none());
        Ok(())
    });
}

#[test]
fn a_started_receive_takes_a_long_message_while_its_thread_waits_for_something_else() {
    by_each_route(2, |world| {
        let receive = world.start_recv::<u64>(1 - world.rank(), TAG);
        world.send(1 - world.rank(), TAG, &numbers(0, LONG))?;
        world.barrier()?;
        assert!(receive.wait()?.0 == numbers(0, LONG));
        Ok(())
    });
}

#[test]
fn dropped_and_forgotten_sends_and_collectives_run_to_their_end() {
    by_each_route(2, |world| {
        if world.rank() == 0 {
            drop(world.start_send(1, TAG, numbers(1, LONG)));
            forget(world.start_send(1, TAG, numbers(2, LONG)));
            drop(world.start_all_reduce(numbers(0, LONG), Sum));
            forget(world.start_broadcast(0, numbers(3, LONG)));
            return Ok(());
        }
        assert!(world.start_all_reduce(vec![0u64; LONG], Sum).wait()? == numbers(0, LONG));
        assert!(world.broadcast(0, Vec::<u64>::new())? == numbers(3, LONG));
        assert!(
            [world.recv::<u64>(0, TAG)?.0, world.recv(0, TAG)?.0]
                == [1, 2].map(|it| numbers(it, LONG))
        );
        Ok(())
    });
}

#[test]
fn a_dropped_receive_leaves_its_message_at_any_stage() {
    by_each_route(2, |world| {
        for (looks, len) in [0, 1, 3, usize::MAX].into_iter().flat_map(|it| [(it, 1), (it, LONG)]) {
            if world.rank() == 0 {
                (0..2).try_for_each(|id| world.send(1, TAG, &numbers(id, len)))?;
                continue;
            }
            world.probe(0, TAG)?;
            let dropped = world.start_recv::<u64>(ANY_SOURCE, TAG);
            _ = (0..looks).any(|_| dropped.is_ready());
            drop(dropped);
            let mut room = vec![0; len];
            world.recv_into(0, TAG, &mut room)?;
            assert!(room == numbers(0, len) && world.recv::<u64>(0, TAG)?.0 == numbers(1, len));
        }
        Ok(())
    });
}

#[test]
fn a_forgotten_receive_keeps_one_message() {
    by_each_route(2, |world| {
        if world.rank() == 0 {
            return (0..2).try_for_each(|id| world.send(1, TAG, &numbers(id, LONG)));
        }
        forget(world.start_recv::<u64>(0, TAG));
        assert!(world.recv::<u64>(0, TAG)?.0 == numbers(1, LONG));
        forget(world.start_recv::<u64>(0, TAG));
        Ok(())
    });
}

#[test]
fn sends_that_nobody_receives_do_not_keep_the_job_from_ending() {
    by_each_route(2, |world| {
        drop(world.start_send(1 - world.rank(), TAG, numbers(0, LONG)));
        drop(world.start_send(world.rank(), TAG, numbers(0, LONG)));
        Ok(())
    });
}

#[test]
fn the_failure_of_a_dropped_request_fails_the_run() {
    let ran = try_world(1, &[], |world| {
        drop(world.start_send(5, TAG, vec![0u8]));
        Ok(())
    });
    assert_matches!(ran, Err(Error::Invalid(message)) if message.contains("rank 5"));
}

#[test]
fn a_message_that_a_dropped_receive_had_matched_overtakes_no_other() {
    world(1, |world| {
        world.send(0, TAG, &[1u8])?;
        world.send(0, GO, &[2u8])?;
        world.send(0, TAG, &[3u8])?;
        assert!(world.start_recv::<u8>(0, GO).is_ready());
        (1..=3).try_for_each(|due| world.recv::<u8>(0, ANY_TAG).map(|it| assert_eq!(it.0, [due])))
    });
}

#[test]
fn twenty_thousand_receives_can_be_under_way() {
    world(2, |world| {
        let other = 1 - world.rank();
        let receives = Vec::from_iter((0..20_000).map(|_| world.start_recv::<u32>(other, TAG)));
        for (number, receive) in (0u32..).zip(receives) {
            world.send(other, TAG, &[number])?;
            assert_eq!(receive.wait()?.0, [number]);
        }
        Ok(())
    });
}

#[test]
fn an_operation_may_start_requests() {
    world(2, |world| {
        let (copy, other) = (Rc::new(world.duplicate()?), 1 - world.rank());
        let (theirs, window) = (copy.clone(), world.window::<u8>(1)?);
        let add = move |a: u8, b: u8| {
            drop((theirs.start_send(other, TAG, numbers(0, LONG)), &window));
            a + b
        };
        assert_eq!(world.start_all_reduce(vec![1], add).wait()?, [2]);
        assert!(copy.recv::<u64>(other, TAG)?.0 == numbers(0, LONG));
        copy.barrier()
    });
}
