//! Setting up, running ahead, and what ends a collective early.

use std::cell::Cell;
use std::sync::Arc;
use std::task::{Context, Waker};

use super::oracle::{Case, KINDS, Kind, check};
use super::simulation::{Rank, World, run};
use crate::collective::{Collective, Scheduler};

fn barrier(ranks: &mut [Rank<'_>]) {
    check(ranks, &[Case::plain(Kind::Barrier, 0)], 0);
}

fn have_slots(ranks: &[Rank<'_>]) -> Vec<bool> {
    ranks.iter().map(|rank| rank.scheduler.has_slots()).collect()
}

#[test]
fn a_host_has_slots_only_if_all_its_ranks_can() {
    let world = World { unable: vec![4], ..World::on_hosts(&[2, 3, 1]) };
    let mut ranks = world.ranks(0);
    barrier(&mut ranks);
    assert_eq!(have_slots(&ranks), [true, true, false, false, false, false]);
}

#[test]
fn slots_come_with_use_up_to_a_quota_and_later_if_there_is_room_then() {
    let (world, commons) = (World::on_hosts(&[2]), [Arc::default(), Arc::default()]);
    let used = |ranks: &mut [Rank<'_>], calls| {
        (0..calls).for_each(|_| barrier(ranks));
        have_slots(ranks) == [true; 2]
    };
    let group = || {
        let mut ranks = world.ranks(0);
        (0..2).for_each(|it| {
            ranks[it].scheduler = Scheduler::new(it as u32, 2, Arc::clone(&commons[it]))
        });
        ranks
    };
    let mut groups = Vec::from_iter((0..65).map(|_| group()));
    assert!(groups.iter_mut().all(|ranks| !used(ranks, 31)));
    assert_eq!(groups.iter_mut().filter_map(|ranks| used(ranks, 1).then_some(())).count(), 64);
    groups.swap_remove(0);
    assert!(used(&mut groups[0], 256));
}

#[test]
fn a_short_rooted_call_does_not_wait_for_its_receivers() {
    let world = World { is_eager: true, ..World::on_hosts(&[3]) };
    for is_set_up in [false, true] {
        let mut ranks = world.ranks(0);
        is_set_up.then(|| barrier(&mut ranks));
        let cases =
            [Case::plain(Kind::Broadcast, 500), Case { root: 1, ..Case::plain(Kind::Reduce, 500) }];
        for case in cases.iter().cycle().take(60) {
            let arguments = case.arguments(3);
            let call = std::pin::pin!(case.call(&mut ranks[0], &arguments[0]));
            assert!(call.poll(&mut Context::from_waker(Waker::noop())).is_ready());
        }
        world.network.take();
    }
}

#[test]
fn no_rank_leaves_a_barrier_before_all_have_entered() {
    for hosts in [&[5][..], &[20], &[3, 1, 10]] {
        let (world, entered) = (World::on_hosts(hosts), Cell::new(0));
        run(&mut world.ranks(0), 0, async |rank| {
            for barriers in 1..=200 {
                entered.set(entered.get() + 1);
                rank.run(Collective::Barrier).await.unwrap();
                assert!(entered.get() >= barriers * world.size());
            }
        });
    }
}

#[test]
fn a_dead_rank_fails_every_other_and_is_named() {
    for (hosts, dead) in [(&[4][..], 2), (&[12], 11), (&[3, 2, 2], 0), (&[3, 2, 2], 4)] {
        for (kind, elements) in KINDS.into_iter().flat_map(|kind| [(kind, 1), (kind, 9000)]) {
            let (world, case) = (World::on_hosts(hosts), Case::plain(kind, elements));
            let (mut ranks, arguments) = (world.ranks(0), case.arguments(world.sites.len()));
            barrier(&mut ranks);
            world.network.borrow_mut().dead = Some(ranks.remove(dead).index());
            run(&mut ranks, 0, async |rank| {
                // A rank that needs nothing of the dead one's finds out in its next call.
                _ = case.call(rank, &arguments[rank.index() as usize]).await;
                let error = rank.run(Collective::Barrier).await.unwrap_err();
                assert_eq!(error.to_string(), format!("{dead} is dead"));
            });
        }
    }
}

#[test]
fn calls_that_do_not_agree_are_errors_that_say_how() {
    let mistakes = [
        (Case::plain(Kind::AllGather, 1), "called all-"),
        (Case::plain(Kind::AllReduce, 2), "called all-reduce with another root, type or length"),
    ];
    for world in [World::on_hosts(&[2]), World::on_hosts(&[2]).without_slots()] {
        for (mistake, expected) in &mistakes {
            let (mut ranks, cases) = (world.ranks(0), [&Case::plain(Kind::AllReduce, 1), mistake]);
            barrier(&mut ranks);
            run(&mut ranks, 0, async |rank| {
                let (own, case) = (rank.index() as usize, cases[rank.index() as usize]);
                let error = case.call(rank, &case.arguments(2)[own]).await.unwrap_err();
                assert!(error.to_string().contains(expected), "{error}");
            });
            world.network.take();
        }
    }
}

#[test]
fn a_short_broadcast_has_the_roots_length() {
    for world in [World::on_hosts(&[3]), World::on_hosts(&[1, 1, 1])] {
        let mut ranks = world.ranks(0);
        barrier(&mut ranks);
        let results = run(&mut ranks, 0, async |rank| {
            let mut bytes = vec![rank.index() as u8; [3, 5, 2][rank.index() as usize]];
            let len = rank.run(Collective::Broadcast { buffer: &raw mut bytes[..], root: 0 }).await;
            (len.unwrap(), bytes)
        });
        assert_eq!(results, [(3, vec![0; 3]), (3, vec![0, 0, 0, 1, 1]), (3, vec![0; 2])]);
        barrier(&mut ranks);
    }
}

#[test]
fn arguments_that_do_not_suit_each_other_are_refused() {
    let world = World::on_hosts(&[2]);
    let call = Collective::Broadcast { buffer: std::ptr::from_mut::<[u8]>(&mut []), root: 2 };
    for result in run(&mut world.ranks(0), 0, async |rank| rank.run(call).await) {
        assert!(result.unwrap_err().to_string().contains("the ranks are 0 to 1"));
    }
}
