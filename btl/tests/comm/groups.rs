//! Communicators for some of the ranks, and for threads.

use bytelane::comm::{ANY_SOURCE, ANY_TAG, Sum};

use crate::support::*;
use crate::{assert_says, by_each_route, numbers, world};

#[test]
fn a_split_orders_by_key_and_then_by_rank() {
    by_each_route(5, |world| {
        let rank = world.rank();
        let half = world.split(u64::MAX - u64::from(rank % 2), -i64::from(rank / 3))?;
        let expected: &[u32] = if rank % 2 == 0 { &[4, 0, 2] } else { &[3, 1] };
        assert_eq!((&*half.all_gather(&[rank])?, expected[half.rank() as usize]), (expected, rank));
        let (left, right) = half.ring_neighbours();
        half.send(right, TAG, &[rank])?;
        let (found, status) = half.recv::<u32>(ANY_SOURCE, TAG)?;
        assert_eq!((found[0], status.source), (expected[left as usize], left));
        // The halves have now made different numbers of communicators.
        let _some = (rank % 2 == 0).then(|| half.duplicate()).transpose()?;
        assert_eq!(world.duplicate()?.all_reduce(1, Sum)?, 5);
        Ok(())
    });
}

#[test]
fn a_duplicates_messages_and_collectives_meet_no_others() {
    world(2, |world| {
        let (copy, other) = (world.duplicate()?, 1 - world.rank());
        copy.send(other, TAG, &[1u8])?;
        world.send(other, TAG, &[2u8])?;
        assert_eq!(world.recv::<u8>(ANY_SOURCE, ANY_TAG)?.0, [2]);
        assert_eq!(copy.recv::<u8>(ANY_SOURCE, ANY_TAG)?.0, [1]);
        let [first, second] = if other == 0 { [world, &copy] } else { [&copy, world] };
        let started = first.start_all_reduce(vec![1], Sum);
        assert_eq!((second.all_reduce(10, Sum)?, started.wait()?), (11, vec![11]));
        Ok(())
    });
}

#[test]
fn a_dropped_communicators_messages_reach_no_later_one() {
    world(2, |world| {
        for round in 0..300u32 {
            let (copy, other) = (world.duplicate()?, 1 - world.rank());
            copy.send(other, TAG, &[round])?;
            copy.send(other, TAG, &[u32::MAX])?;
            assert_eq!(copy.recv::<u32>(other, TAG)?.0, [round]);
        }
        Ok(())
    });
}

#[test]
fn ranks_of_one_host_are_one_node() {
    world(3, |world| {
        let node = world.split_by_node()?;
        assert_eq!((node.rank(), node.size()), (world.rank(), 3));
        Ok(())
    });
}

#[test]
fn each_thread_talks_to_its_like_on_the_other_ranks() {
    by_each_route(2, |world| {
        for _ in 0..2 {
            let sums = world.threads(3, |index, comm| {
                let (other, seed) = (1 - comm.rank(), 10 * u32::from(index));
                let theirs =
                    comm.send_recv(other, &numbers(seed + comm.rank(), LONG), other, TAG)?;
                assert!(theirs == numbers(seed + other, LONG));
                comm.duplicate()?.all_reduce(index, Sum)
            });
            assert_eq!(sums?, [0, 2, 4]);
        }
        Ok(())
    });
}

#[test]
fn a_count_of_threads_that_cannot_work_is_refused_on_every_rank() {
    world(2, |world| {
        let idle = |_, _: &_| Ok(());
        assert_says(world.threads(1 + world.rank() as u16, idle), &["for 1 and for 2"]);
        assert_says(world.threads(0, idle), &["1 to 3"]);
        assert_says(world.threads(4, idle), &["1 to 3", "JobBuilder::devices"]);
        Ok(())
    });
}
