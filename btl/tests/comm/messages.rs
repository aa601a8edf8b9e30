//! Blocking sends and receives.

use std::collections::VecDeque;

use bytelane::comm::{ANY_SOURCE, ANY_TAG};
use bytelane::{Error, Tag};
use bytelane_tests::for_each_seed;
use fastrand::Rng;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::support::*;
use crate::{assert_says, by_each_route, numbers, try_world, world};

const OTHER: Tag = Tag::new(u16::MAX);

#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Particle {
    position: [f32; 3],
    id: u32,
}

#[test]
fn every_length_arrives_in_a_vector_and_in_a_slice() {
    by_each_route(2, |world| {
        for len in lengths_around_thresholds() {
            if world.rank() == 0 {
                (0..2).try_for_each(|seed| world.send(1, TAG, payload(seed, len)))?;
                continue;
            }
            let (mut bytes, status) = world.recv::<u8>(0, TAG)?;
            assert_eq!((status.source, status.tag, status.bytes), (0, TAG, len));
            assert_same(&bytes, payload(0, len));
            assert_eq!(world.recv_into(0, TAG, &mut bytes)?, status);
            assert_same(&bytes, payload(1, len));
        }
        Ok(())
    });
}

#[test]
fn a_ring_swaps_long_messages_even_if_it_has_one_rank() {
    for size in [1, 2, 3] {
        by_each_route(size, |world| {
            let (left, right) = world.ring_neighbours();
            let halo = world.send_recv(right, &numbers(world.rank(), LONG), left, TAG)?;
            assert!(halo == numbers(left, LONG));
            Ok(())
        });
    }
}

#[test]
fn a_receive_passes_over_other_tags_and_sources() {
    world(3, |world| {
        if world.rank() > 0 {
            world.send(0, TAG, &[world.rank()])?;
            return world.send(0, OTHER, &[10 * world.rank()]);
        }
        assert_eq!(world.recv::<u32>(2, OTHER)?.0, [20]);
        assert_eq!(world.recv::<u32>(ANY_SOURCE, OTHER)?.0, [10]);
        assert_eq!(world.recv::<u32>(1, ANY_TAG)?.0, [1]);
        let (last, status) = world.recv::<u32>(ANY_SOURCE, ANY_TAG)?;
        assert_eq!((last, status.source, status.tag), (vec![2], 2, TAG));
        assert_eq!(world.try_probe(ANY_SOURCE, ANY_TAG)?, None);
        Ok(())
    });
}

#[test]
fn a_probe_leaves_its_message() {
    by_each_route(2, |world| {
        if world.rank() == 0 {
            return world.send(1, TAG, &numbers(0, LONG));
        }
        let status = world.probe(ANY_SOURCE, ANY_TAG)?;
        assert_eq!((status.source, status.tag, status.bytes), (0, TAG, 8 * LONG));
        assert_eq!((world.try_probe(0, TAG)?, world.try_probe(0, OTHER)?), (Some(status), None));
        assert!(world.recv(0, TAG)? == (numbers(0, LONG), status));
        Ok(())
    });
}

#[test]
fn a_receive_of_the_wrong_type_or_length_names_both_and_loses_nothing() {
    by_each_route(2, |world| {
        for len in [1, LONG] {
            let particles = vec![Particle { position: [1.0, 2.0, 3.0], id: 4 }; len];
            if world.rank() == 0 {
                world.send(1, TAG, &particles)?;
                world.send(1, TAG, &vec![1.5f64; len])?;
                continue;
            }
            assert_says(world.recv::<[u32; 4]>(0, TAG), &["messages::Particle`", "`[u32; 4]`"]);
            assert_says(world.start_recv::<u8>(0, TAG).wait(), &["Particle`", "`u8`"]);
            assert!(world.recv(0, TAG)?.0 as Vec<Particle> == particles);

            let (mut integers, mut floats) = (vec![7u64; len], vec![7.0f64; len + 1]);
            assert_says(world.recv_into(0, TAG, &mut integers), &["`f64`", "`u64`"]);
            let counts = [format!("sent {len} of `f64`"), format!("is for {};", len + 1)];
            assert_says(world.recv_into(0, TAG, &mut floats), &[&counts[0], &counts[1]]);
            assert_matches!(world.recv_into(0, TAG, &mut floats[2..]), Err(Error::Mismatch(_)));
            assert!(integers == vec![7; len] && floats == vec![7.0; len + 1]);
            world.recv_into(0, TAG, &mut floats[1..])?;
            assert!(floats[1..] == vec![1.5; len]);
        }
        Ok(())
    });
}

#[test]
fn a_rank_that_is_not_there_is_named() {
    world(2, |world| {
        assert_says(world.send(2, TAG, &[0u8]), &["rank 2", "0 to 1"]);
        assert_says(world.recv::<u8>(2, TAG), &["rank 2", "0 to 1"]);
        assert_says(world.recv_into(2, TAG, &mut [0u8]), &["rank 2", "0 to 1"]);
        assert_says(world.start_recv::<u8>(9, TAG).wait(), &["rank 9"]);
        Ok(())
    });
}

#[test]
fn a_scope_fills_its_slices_in_the_order_of_its_receives() {
    by_each_route(2, |world| {
        let (other, own) = (1 - world.rank(), numbers(world.rank(), 2 * LONG));
        let mut theirs = vec![0; 2 * LONG];
        world.scope(|scope| {
            for (from, to) in own.chunks(LONG / 2).zip(theirs.chunks_mut(LONG / 2)) {
                scope.recv_into(other, TAG, to)?;
                scope.send(other, TAG, from)?;
            }
            world.barrier()
        })?;
        assert!(theirs == numbers(other, 2 * LONG));
        Ok(())
    });
}

#[test]
fn a_scope_that_fails_calls_off_what_has_not_met_its_peer() {
    by_each_route(2, |world| {
        let (other, mut room, long) = (1 - world.rank(), [7u64], numbers(0, LONG));
        let failed = world.scope(|scope| {
            scope.recv_into(other, TAG, &mut room)?;
            scope.send(other, OTHER, &long)?;
            scope.send(9, TAG, &long)
        });
        assert_says(failed, &["rank 9"]);
        world.barrier()?;
        assert_eq!((world.send_recv(other, &[1u64], other, TAG)?, room), (vec![1], [7]));
        Ok(())
    });
}

/// A tag and a length for each of a rank's messages.
fn plan(seed: u64, rank: u32) -> VecDeque<(Tag, usize)> {
    let mut rng = Rng::with_seed(seed ^ u64::from(rank));
    (0..40).map(|_| (Tag::new(rng.u16(..3)), [1, 9, 700, 20_000][rng.usize(..4)])).collect()
}

#[test]
fn each_receive_gets_its_senders_oldest_message_with_that_tag() {
    for_each_seed(12, |rng| {
        let seed = rng.u64(..);
        let ran = try_world(3, COPY_MODES[rng.usize(..3)], move |world| {
            let planned = |rank| VecDeque::from_iter((0..).zip(plan(seed, rank)));
            let start = |(id, (tag, len))| world.start_send(0, tag, numbers(id, len));
            let sends = Vec::from_iter(planned(world.rank()).into_iter().map(start));
            let (mut left, mut rng) = ([0, 1, 2].map(planned), Rng::with_seed(seed));
            while world.rank() == 0
                && let Some(source) =
                    (0..3).cycle().skip(rng.usize(..3)).take(3).find(|&it| !left[it].is_empty())
            {
                let tag = left[source][rng.usize(..left[source].len())].1.0;
                let (from, tag) = (rng.bool().then_some(source as u32), rng.bool().then_some(tag));
                let (found, status) = match rng.u8(..3) {
                    0 => world.recv::<u64>(from, tag)?,
                    1 => world.start_recv(from, tag).wait()?,
                    _ => {
                        world.start_recv::<u64>(from, tag).is_ready();
                        let status = world.probe(from, tag)?;
                        let mut room = vec![0; status.bytes / 8];
                        world.recv_into(status.source, tag, &mut room).map(|it| (room, it))?
                    }
                };
                let queue = &mut left[status.source as usize];
                let oldest =
                    queue.iter().position(|(_, (sent, _))| tag.is_none_or(|it| it == *sent));
                let (id, (tag, len)) = queue.remove(oldest.unwrap()).unwrap();
                assert!(found == numbers(id, len) && status.tag == tag, "{id} was due");
            }
            sends.into_iter().try_for_each(|send| send.wait().map(drop))
        });
        ran.unwrap();
    });
}
