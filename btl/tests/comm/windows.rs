//! Typed windows and their atomics.

use std::mem::forget;

use bytelane::comm::Sum;

use crate::support::*;
use crate::{assert_says, by_each_route, numbers, world};

#[test]
fn elements_are_put_and_got_by_index() {
    by_each_route(3, |world| {
        let (rank, (left, right)) = (world.rank(), world.ring_neighbours());
        let window = world.window::<u64>(LONG + rank as usize + 1)?;
        assert_eq!(window.len_of(right)?, LONG + right as usize + 1);
        window.put(right, 1, &numbers(rank, LONG))?;
        world.barrier()?;
        assert!(
            window.to_vec()? == [vec![0], numbers(left, LONG), vec![0; rank as usize]].concat()
        );
        let mut found = [0; 2];
        window.get(right, 6, &mut found)?;
        assert_eq!(found, numbers(rank, 7)[5..]);
        Ok(())
    });
}

#[test]
fn each_ticket_is_drawn_once() {
    by_each_route(3, |world| {
        let counter = world.window::<u32>(if world.rank() == 2 { 2 } else { 0 })?;
        let own = (0..100).map(|_| counter.fetch_add(2, 1, 1)).collect::<Result<Vec<_>, _>>()?;
        let mut all = world.all_gather(&own)?;
        all.sort();
        assert!(all.into_iter().eq(0..300));
        Ok(())
    });
}

#[test]
fn atomics_keep_their_sign_and_their_neighbours() {
    by_each_route(2, |world| {
        let (window, other) = (world.window::<i32>(3)?, 1 - world.rank());
        let before = [
            window.fetch_add(other, 1, -2)?,
            window.fetch_and(other, 1, -4)?,
            window.fetch_or(other, 1, 1)?,
            window.fetch_xor(other, 1, -1)?,
            window.compare_swap(other, 1, 3, -7)?,
            window.swap(other, 1, -8)?,
            window.compare_swap(other, 1, -8, -9)?,
        ];
        world.barrier()?;
        assert_eq!((before, window.to_vec()?), ([0, -2, -4, -3, 2, 2, -8], vec![0, -9, 0]));
        Ok(())
    });
}

#[test]
fn an_access_beyond_a_window_is_refused() {
    world(2, |world| {
        let window = world.window::<u64>(4)?;
        assert_says(window.put(1, 3, &[1, 2]), &["2 elements from index 3", "the 4 that rank 1"]);
        assert_says(window.fetch_add(0, usize::MAX, 1), &["beyond"]);
        assert_says(window.get(2, 0, &mut []), &["rank 2"]);
        assert_eq!(window.to_vec()?, [0; 4]);
        Ok(())
    });
}

#[test]
fn one_ranks_lack_of_memory_fails_the_window_for_all() {
    world(2, |world| {
        assert!(world.window::<u64>(if world.rank() == 0 { usize::MAX } else { 1 }).is_err());
        assert_eq!(world.all_reduce(1, Sum)?, 2);
        Ok(())
    });
}

#[test]
fn a_dropped_window_serves_the_ranks_that_still_have_theirs() {
    by_each_route(2, |world| {
        let window = world.window::<u64>(1)?;
        let kept = (world.rank() == 0).then_some(window);
        world.barrier()?;
        if let Some(window) = kept {
            assert_eq!([window.fetch_add(1, 0, 5)?, window.fetch_add(1, 0, 0)?], [0, 5]);
        }
        Ok(())
    });
}

#[test]
fn a_window_that_one_rank_leaks_does_not_keep_the_job_from_ending() {
    by_each_route(3, |world| {
        let window = world.window::<u64>(1)?;
        if world.rank() == 0 {
            forget(window)
        } else {
            drop(window)
        }
        Ok(())
    });
}

#[test]
fn a_programs_bytes_never_pass_for_a_window() {
    world(2, |world| {
        let failed = match world.rank() {
            0 => world.window::<[u8; 28]>(1).is_err(),
            _ => world.duplicate().and_then(|_| world.all_gather(&[[1u8; 28]])).is_err(),
        };
        assert!(failed);
        Ok(())
    });
}
