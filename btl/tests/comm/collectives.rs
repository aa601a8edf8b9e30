//! Each collective against its definition. The engine's own tests vary the hosts and the algorithms.

use bytelane::comm::{And, Max, Min, Or, Parts, Product, Request, Sum, Xor};
use bytelane::{Comm, Result};
use bytelane_tests::for_each_seed;
use fastrand::Rng;

use crate::support::*;
use crate::{assert_says, numbers, try_world, world};

/// Every rank draws the same.
fn for_each_shape(program: fn(&Comm, &mut Rng) -> Result<()>) {
    for_each_seed(10, |rng| {
        let (size, seed) = (rng.u32(1..=6), rng.u64(..));
        let ran = try_world(size, COPY_MODES[rng.usize(..3)], move |world| {
            let mut rng = Rng::with_seed(seed);
            (0..4).try_for_each(|_| program(world, &mut rng))
        });
        ran.unwrap();
    });
}

fn length(rng: &mut Rng) -> usize {
    [0, 1, 7, 300, 9000][rng.usize(..5)]
}

fn apart(parts: Parts<u64>) -> Vec<Vec<u64>> {
    parts.parts().map(Vec::from).collect()
}

#[test]
fn lengths_are_inferred() {
    for_each_shape(|world, rng| {
        let (rank, size, root) = (world.rank(), world.size(), rng.u32(..world.size()));
        let mut row =
            |from| Vec::from_iter((0..size).map(|to| numbers(from * 9 + to, length(rng))));
        let table = Vec::from_iter((0..size).map(&mut row));
        let column = |to: u32| Vec::from_iter(table.iter().map(|row| row[to as usize].clone()));
        let (own, from_root) = (&table[rank as usize], &table[root as usize]);

        assert!(world.broadcast(root, own[0].clone())? == from_root[0]);
        assert!(world.gather(root, &own[0])?.map(apart) == (rank == root).then(|| column(0)));
        assert!(world.scatter(root, own)? == from_root[rank as usize]);
        assert!(apart(world.all_gather(&own[0])?) == column(0));
        assert!(*world.all_to_all(own)? == column(rank).concat());

        // They are waited for in the opposite order.
        let broadcast = world.start_broadcast(root, own[0].clone());
        let gather = world.start_gather(root, own[0].clone());
        let scatter = world.start_scatter(root, own.clone());
        let all_gather = world.start_all_gather(own[0].clone());
        let all_to_all = world.start_all_to_all(own.clone());
        world.start_barrier().wait()?;
        assert!(apart(all_to_all.wait()?) == column(rank));
        assert!(apart(all_gather.wait()?) == column(0));
        assert!(scatter.wait()? == from_root[rank as usize]);
        assert!(gather.wait()?.map(apart) == (rank == root).then(|| column(0)));
        assert!(broadcast.wait()? == from_root[0]);
        Ok(())
    });
}

#[test]
fn equal_parts_are_written_in_place() {
    for_each_shape(|world, rng| {
        let (rank, size, root, len) =
            (world.rank(), world.size(), rng.u32(..world.size()), length(rng));
        let joined = |seed: &dyn Fn(u32) -> u32| {
            Vec::from_iter((0..size).flat_map(|other| numbers(seed(other), len)))
        };
        let (own, blank) = (numbers(rank, len), vec![u64::MAX; len * size as usize]);

        let mut part = own.clone();
        world.broadcast_into(root, &mut part)?;
        assert!(part == numbers(root, len));
        world.scatter_into(root, &joined(&|to| rank * 9 + to), &mut part)?;
        assert!(part == numbers(root * 9 + rank, len));

        let mut all = blank.clone();
        world.gather_into(root, &own, &mut all)?;
        assert!(all == if rank == root { joined(&|from| from) } else { blank });
        world.all_to_all_into(&joined(&|to| rank * 9 + to), &mut all)?;
        assert!(all == joined(&|from| from * 9 + rank));
        world.all_gather_into(&own, &mut all)?;
        assert!(all == joined(&|from| from));
        Ok(())
    });
}

/// Composes two maps `x -> a x + b`, which is associative and not commutative.
fn compose([a, b]: [u32; 2], [c, d]: [u32; 2]) -> [u32; 2] {
    [a.wrapping_mul(c), b.wrapping_mul(c).wrapping_add(d)]
}

#[test]
fn closures_combine_in_the_order_of_the_ranks() {
    for_each_shape(|world, rng| {
        let (rank, size, root, len) =
            (world.rank(), world.size(), rng.u32(..world.size()), length(rng));
        let one = |rank: u32, index: usize| [2 * rank + 3, index as u32 + rank];
        let up_to = |end: u32, index| (0..end).map(|rank| one(rank, index)).reduce(compose);
        let own = || Vec::from_iter((0..len).map(|index| one(rank, index)));
        let all_up_to =
            |end| (0..len).map(|it| up_to(end, it)).collect::<Option<_>>().unwrap_or(own());
        let at_root = if rank == root { all_up_to(size) } else { own() };
        let expected = [all_up_to(size), at_root, all_up_to(rank + 1), all_up_to(rank)];

        let value = one(rank, 0);
        assert_eq!(Some(world.all_reduce(value, compose)?), up_to(size, 0));
        assert_eq!(world.reduce(root, value, compose)?, up_to(size, 0).filter(|_| rank == root));
        assert_eq!(Some(world.scan(value, compose)?), up_to(rank + 1, 0));
        assert_eq!(world.exclusive_scan(value, compose)?, up_to(rank, 0));

        let mut found = [own(), own(), own(), own()];
        world.all_reduce_in_place(&mut found[0], compose)?;
        world.reduce_in_place(root, &mut found[1], compose)?;
        world.scan_in_place(&mut found[2], compose)?;
        world.exclusive_scan_in_place(&mut found[3], compose)?;
        assert!(found == expected);

        let started = [
            world.start_all_reduce(own(), compose),
            world.start_reduce(root, own(), compose),
            world.start_scan(own(), compose),
            world.start_exclusive_scan(own(), compose),
        ];
        let parts = Vec::from_iter((0..size as usize).map(|to| own()[len.min(to)..].to_vec()));
        let scattered = &expected[0][len.min(rank as usize)..];
        assert!(world.reduce_scatter(&parts, compose)? == scattered);
        assert!(world.start_reduce_scatter(parts, compose).wait()? == scattered);
        assert!(Request::wait_all(started)? == expected);
        Ok(())
    });
}

#[test]
fn the_built_in_operations_are_rusts() {
    world(3, |world| {
        let own = [6i64, -3, 10][world.rank() as usize];
        let sums = [world.all_reduce(own, Sum)?, world.all_reduce(own, Product)?];
        let extremes = [world.all_reduce(own, Min)?, world.all_reduce(own, Max)?];
        let bits =
            [world.all_reduce(own, And)?, world.all_reduce(own, Or)?, world.all_reduce(own, Xor)?];
        assert_eq!((sums, extremes, bits), ([13, -180], [-3, 10], [0, -1, 6 ^ -3 ^ 10]));
        for rank in 0..3 {
            let own = if world.rank() == rank { f64::NAN } else { 1.0 };
            assert!(world.all_reduce(own, Min)?.is_nan() && world.all_reduce(own, Max)?.is_nan());
        }
        Ok(())
    });
}

#[test]
fn calls_that_differ_are_an_error_and_never_a_wrong_result() {
    let cases: [fn(&Comm, bool) -> Result<()>; 7] = [
        |world, odd| match odd {
            true => world.all_reduce(1u64, Sum).map(drop),
            false => world.all_reduce(1f64, Sum).map(drop),
        },
        |world, odd| world.all_reduce_in_place(&mut vec![0u8; if odd { 8 } else { 16 }], Sum),
        |world, odd| world.all_reduce_in_place(&mut vec![0u8; if odd { 8 } else { LONG }], Sum),
        |world, odd| world.broadcast_into(0, &mut vec![0u8; if odd { LONG } else { 8 }]),
        |world, odd| if odd { world.barrier() } else { world.all_reduce(0u8, Sum).map(drop) },
        |world, odd| match odd {
            true => world.all_gather(&[1u32]).map(drop),
            false => world.all_gather(&[1i32]).map(drop),
        },
        |world, odd| world.all_to_all(&vec![[0u8]; if odd { 2 } else { 3 }]).map(drop),
    ];
    for (index, case) in cases.into_iter().enumerate() {
        for changes in [&[], NETWORK] {
            let failed = try_world(3, changes, move |world| {
                Ok(case(world, world.rank() == 1).and_then(|()| world.barrier()).is_err())
            });
            assert_eq!(failed.unwrap(), [true; 3], "case {index} with {changes:?}");
        }
    }
}

#[test]
fn bad_arguments_name_their_cause() {
    world(2, |world| {
        assert_says(world.duplicate()?.broadcast(2, vec![0u8]), &["rank 2", "0 to 1"]);
        assert_says(
            world.duplicate()?.all_gather_into(&[0u8], &mut [0; 3]),
            &["3 bytes for parts of 1"],
        );
        assert_says(world.duplicate()?.all_to_all(&[[0u8]; 3]), &["3 parts", "each of 2 ranks"]);
        assert_says(
            world.duplicate()?.all_to_all_into(&[0u8; 3], &mut [0; 3]),
            &["3 bytes for parts of 1"],
        );
        assert_says(
            world.duplicate()?.reduce_scatter(&[[0u8]], Sum),
            &["reduce-scatter has 1 parts"],
        );
        Ok(())
    });
}
