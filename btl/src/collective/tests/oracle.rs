//! Compares each collective with what one rank would work out from all the inputs.

use std::collections::BTreeSet;
use std::ops::Range;
use std::slice;

use bytelane_hwloc::{IndexSet, Topology};
use bytelane_tests::for_each_seed;
use fastrand::Rng;

use super::simulation::{Rank, World, run};
use crate::collective::exchange::PIECE;
use crate::collective::{Blocks, Collective, Operator, Site};

/// Functions on words that are exact, so that only a wrong order or operand changes a result.
#[derive(Clone, Copy, Debug)]
pub(super) enum Op {
    Sum,
    /// Composes the maps `a x + b`, which does not commute. An element has so many of them.
    Compose(usize),
    /// It rounds, and so shows the order of the operands.
    FloatSum,
}

impl Op {
    fn apply(self, left: &[u8], right: &[u8]) -> Vec<u8> {
        let mut result = Vec::with_capacity(left.len());
        for (left, right) in left.as_chunks().0.iter().zip(right.as_chunks().0) {
            let (left, right) = (u64::from_ne_bytes(*left), u64::from_ne_bytes(*right));
            result.extend_from_slice(&u64::to_ne_bytes(match self {
                Self::Sum => left.wrapping_add(right),
                Self::FloatSum => (f64::from_bits(left) + f64::from_bits(right)).to_bits(),
                Self::Compose(_) => {
                    let [a, b, c, d] =
                        [left | 1, left >> 32, right | 1, right >> 32].map(|it| it as u32);
                    u64::from(a.wrapping_mul(c))
                        | u64::from(b.wrapping_mul(c).wrapping_add(d)) << 32
                }
            }));
        }
        result
    }

    /// The results for the first 1, 2 and more inputs.
    fn prefixes<'a>(self, inputs: impl Iterator<Item = &'a [u8]>) -> Vec<Vec<u8>> {
        let mut results = Vec::<Vec<u8>>::new();
        for input in inputs {
            results.push(results.last().map_or(input.into(), |last| self.apply(last, input)));
        }
        results
    }
}

impl Operator for Op {
    fn element_len(&self) -> usize {
        if let Self::Compose(maps) = self { 8 * maps } else { 8 }
    }

    fn is_commutative(&self) -> bool {
        !matches!(self, Self::Compose(_))
    }

    unsafe fn combine(&self, left: *const u8, right: *const u8, result: *mut u8, len: usize) {
        assert!(len > 0 && len.is_multiple_of(self.element_len()));
        assert!([left, right, result].iter().all(|it| it.addr().is_multiple_of(8)));
        assert!(left.addr().abs_diff(result.addr()) >= len);
        assert!(right == result || right.addr().abs_diff(result.addr()) >= len);
        // SAFETY: the caller's promise.
        unsafe {
            let combined =
                self.apply(slice::from_raw_parts(left, len), slice::from_raw_parts(right, len));
            result.copy_from_nonoverlapping(combined.as_ptr(), len);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Broadcast,
    Reduce,
    Gather,
    Scatter,
    Barrier,
    AllReduce,
    ReduceScatter,
    Scan,
    ExclusiveScan,
    AllGather,
    AllToAll,
}

pub(super) const KINDS: [Kind; 11] = {
    use Kind::*;
    [
        Broadcast,
        Reduce,
        Gather,
        Scatter,
        Barrier,
        AllReduce,
        ReduceScatter,
        Scan,
        ExclusiveScan,
        AllGather,
        AllToAll,
    ]
};

const UNTOUCHED: u8 = 0xa5;

/// One call, for all ranks.
#[derive(Debug)]
pub(super) struct Case {
    pub(super) kind: Kind,
    pub(super) root: usize,
    pub(super) op: Op,
    /// Of a block, or of the longest if they are unequal.
    pub(super) elements: usize,
    pub(super) is_unequal: bool,
    pub(super) is_in_place: bool,
    pub(super) seed: u64,
}

/// One rank's arguments, and what its output must hold afterwards.
#[derive(Default)]
pub(super) struct Arguments {
    input: Vec<u8>,
    output: Vec<u8>,
    input_ranges: Vec<Range<usize>>,
    output_ranges: Vec<Range<usize>>,
    expected: Vec<u8>,
}

impl Case {
    pub(super) fn plain(kind: Kind, elements: usize) -> Self {
        Self {
            kind,
            root: 0,
            op: Op::Sum,
            elements,
            is_unequal: false,
            is_in_place: false,
            seed: 0,
        }
    }

    fn random(rng: &mut Rng, kind: Kind, root: usize, len: usize) -> Self {
        let op = [Op::Sum, Op::Sum, Op::Compose(1), Op::Compose(3)][rng.usize(..4)];
        let elements = len.div_ceil(op.element_len());
        Self {
            kind,
            root,
            op,
            elements,
            is_unequal: rng.bool(),
            is_in_place: rng.bool(),
            seed: rng.u64(..),
        }
    }

    /// The length of the block that goes from one rank to another.
    fn block_len(&self, from: usize, to: usize) -> usize {
        let key = match self.kind {
            Kind::Gather | Kind::AllGather => from,
            Kind::Scatter | Kind::ReduceScatter => to,
            _ if self.is_in_place => from * to + from + to,
            _ => from << 8 | to,
        };
        let mut rng = Rng::with_seed(self.seed + key as u64);
        let unequal = [0, rng.usize(..=self.elements), self.elements][rng.usize(..3)];
        (if self.is_unequal { unequal } else { self.elements }) * self.op.element_len()
    }

    /// Unequal blocks may lie in reverse, with gaps.
    fn ranges(&self, lens: impl DoubleEndedIterator<Item = usize>) -> (Vec<Range<usize>>, usize) {
        let (is_scattered, mut end) = (self.is_unequal && self.seed % 2 == 1, 0);
        let place = |len| {
            end += len + if is_scattered { 8 } else { 0 };
            end - len..end
        };
        let mut ranges: Vec<_> =
            if is_scattered { lens.rev().map(place).collect() } else { lens.map(place).collect() };
        is_scattered.then(|| ranges.reverse());
        (ranges, end)
    }

    pub(super) fn arguments(&self, size: usize) -> Vec<Arguments> {
        let (mut rng, whole) = (Rng::with_seed(self.seed), self.elements * self.op.element_len());
        let mut all = Vec::from_iter((0..size).map(|rank| {
            let (input_ranges, input_len) = match self.kind {
                Kind::Scatter | Kind::ReduceScatter | Kind::AllToAll => {
                    self.ranges((0..size).map(|to| self.block_len(rank, to)))
                }
                Kind::Gather | Kind::AllGather => (Vec::new(), self.block_len(rank, 0)),
                _ => (Vec::new(), whole),
            };
            let (output_ranges, output_len) = match self.kind {
                Kind::Gather | Kind::AllGather | Kind::AllToAll => {
                    self.ranges((0..size).map(|from| self.block_len(from, rank)))
                }
                Kind::Scatter | Kind::ReduceScatter => (Vec::new(), self.block_len(0, rank)),
                _ => (Vec::new(), whole),
            };
            let (mut input, output) = (vec![0; input_len], vec![UNTOUCHED; output_len]);
            match self.op {
                Op::FloatSum => {
                    input.as_chunks_mut().0.fill_with(|| rng.f64().powi(9).to_ne_bytes())
                }
                _ => rng.fill(&mut input),
            }
            Arguments { input, expected: output.clone(), output, input_ranges, output_ranges }
        }));
        (0..size).for_each(|rank| all[rank].expected = self.expected(&all, rank));
        all
    }

    fn expected(&self, all: &[Arguments], rank: usize) -> Vec<u8> {
        let block = |from: usize| match all[from].input_ranges.get(rank) {
            Some(range) => &all[from].input[range.clone()],
            None => &all[from].input[..],
        };
        let total = |ranks| self.op.prefixes((0..ranks).map(block)).pop();
        let (mut output, is_root) = (all[rank].output.clone(), rank == self.root);
        let result = match self.kind {
            Kind::Broadcast | Kind::Scatter => Some(block(self.root).into()),
            Kind::AllReduce if rank > 0 => Some(all[0].expected.clone()),
            Kind::AllReduce | Kind::ReduceScatter => total(all.len()),
            Kind::Reduce if is_root => total(all.len()),
            Kind::Scan if rank > 0 => Some(self.op.apply(&all[rank - 1].expected, block(rank))),
            Kind::Scan => total(1),
            Kind::ExclusiveScan if rank > 1 => {
                Some(self.op.apply(&all[rank - 1].expected, block(rank - 1)))
            }
            Kind::ExclusiveScan if rank > 0 || self.is_in_place => Some(block(0).into()),
            Kind::Gather if !is_root => None,
            Kind::Gather | Kind::AllGather | Kind::AllToAll => {
                for (from, range) in all[rank].output_ranges.iter().enumerate() {
                    output[range.clone()].copy_from_slice(block(from));
                }
                None
            }
            Kind::Barrier | Kind::Reduce | Kind::ExclusiveScan => None,
        };
        result.unwrap_or(output)
    }

    /// Returns the output.
    pub(super) async fn call(
        &self,
        rank: &mut Rank<'_>,
        arguments: &Arguments,
    ) -> crate::Result<Vec<u8>> {
        let (own, Arguments { input_ranges, output_ranges, .. }) =
            (rank.index() as usize, arguments);
        let (mut given, mut result) = (arguments.input.clone(), arguments.output.clone());
        let (mut input, mut output) = (&raw const given[..], &raw mut result[..]);
        let has_result = own == self.root || !matches!(self.kind, Kind::Reduce | Kind::Gather);
        let mut result_in_input = None;
        match self.kind {
            Kind::Broadcast if own == self.root => result.copy_from_slice(&given),
            _ if !(self.is_in_place && has_result) => {}
            Kind::Broadcast | Kind::Barrier => {}
            Kind::Scatter if own != self.root => {}
            Kind::Scatter | Kind::ReduceScatter => {
                output = &raw mut given[input_ranges[own].clone()];
                result_in_input = Some(input_ranges[own].clone());
            }
            Kind::Gather | Kind::AllGather => {
                result[output_ranges[own].clone()].copy_from_slice(&given);
                input = &raw const result[output_ranges[own].clone()];
            }
            Kind::AllToAll => {
                input_ranges
                    .iter()
                    .for_each(|it| result[it.clone()].copy_from_slice(&given[it.clone()]));
                input = output;
            }
            _ => {
                result.copy_from_slice(&given);
                input = output;
            }
        }
        let blocks = |bytes, ranges| match self.is_unequal {
            true => Blocks::at(bytes, ranges),
            false => Blocks::equal(bytes, self.elements * self.op.element_len()),
        };
        let (inputs, outputs) = (blocks(input, input_ranges), blocks(output, output_ranges));
        let (root, operator) = (self.root as u32, &self.op);
        rank.run(match self.kind {
            Kind::Barrier => Collective::Barrier,
            Kind::Broadcast => Collective::Broadcast { buffer: output, root },
            Kind::Reduce => Collective::Reduce { input, output, operator, root },
            Kind::AllReduce => Collective::AllReduce { input, output, operator },
            Kind::ReduceScatter => Collective::ReduceScatter { input: inputs, output, operator },
            Kind::Scan | Kind::ExclusiveScan => {
                Collective::Scan { input, output, operator, is_inclusive: self.kind == Kind::Scan }
            }
            Kind::Gather => Collective::Gather { input, output: outputs, root },
            Kind::Scatter => Collective::Scatter { input: inputs, output, root },
            Kind::AllGather => Collective::AllGather { input, output: outputs },
            Kind::AllToAll => Collective::AllToAll { input: inputs, output: outputs },
        })
        .await?;
        if let Some(range) = result_in_input {
            result = given[range.clone()].into();
            given[range.clone()].copy_from_slice(&arguments.input[range]);
        }
        assert!(given == arguments.input, "rank {own}'s input has changed in {self:?}");
        Ok(result)
    }
}

/// No rank waits for the others between the cases.
pub(super) fn check(ranks: &mut [Rank<'_>], cases: &[Case], seed: u64) {
    let size = ranks.len();
    let arguments = Vec::from_iter(cases.iter().map(|case| case.arguments(size)));
    run(ranks, seed, async |rank| {
        let own = rank.index() as usize;
        for (case, all) in cases.iter().zip(&arguments) {
            let output = case.call(rank, &all[own]).await;
            let output =
                output.unwrap_or_else(|error| panic!("{error}, in {case:?} of seed {seed}"));
            assert!(
                output == all[own].expected,
                "rank {own} of {size} is wrong in {case:?} of seed {seed}"
            );
        }
    });
}

/// One host or uneven ones, with ranks dealt out in blocks or at random, and bound or not.
fn random_world(rng: &mut Rng, size: usize) -> World {
    let node = Topology::from_synthetic("package:2 numa:2 l3:2 core:3 pu:1").unwrap();
    let (hosts, is_bound) = ([1, 1, 2, 3, 7, 40][rng.usize(..6)], rng.bool());
    let mut places =
        Vec::from_iter((0..size).map(|_| (rng.u64(..hosts).min(rng.u64(..hosts)), rng.u32(..24))));
    rng.bool().then(|| places.sort_unstable());
    let site = |(host, cpu)| match is_bound {
        true => Site::within(host, &node, &IndexSet::from_iter([cpu])),
        false => Site::on(host),
    };
    let unable = (rng.u8(..4) == 0).then(|| rng.u32(..size as u32)).into_iter().collect();
    World { is_eager: rng.bool(), unable, ..World::new(places.into_iter().map(site).collect()) }
}

fn for_each_size(seeds: u64, check: impl Fn(&mut Rng, usize, u64)) {
    for_each_seed(seeds, |rng| {
        for size in 1..=33 {
            let seed = rng.u64(..);
            check(rng, size, seed);
        }
    });
}

#[test]
fn short_collectives_agree_with_the_oracle_at_every_root() {
    for_each_size(2, |rng, size, seed| {
        let rooted = KINDS[..4].iter().flat_map(|&kind| (0..size).map(move |root| (kind, root)));
        let mut calls =
            Vec::from_iter(rooted.chain(KINDS[4..].repeat(4).into_iter().map(|it| (it, 0))));
        rng.shuffle(&mut calls);
        let cases = Vec::from_iter(calls.into_iter().map(|(kind, root)| {
            let len = [0, 8, 48, 56, 200, 1100][rng.usize(..6)];
            Case::random(rng, kind, root, len)
        }));
        check(&mut random_world(rng, size).ranks(seed), &cases, seed);
    });
}

#[test]
fn long_collectives_agree_with_the_oracle() {
    for_each_size(1, |rng, size, seed| {
        let mut kinds = [&KINDS[..], &[Kind::AllReduce, Kind::Reduce]].concat();
        rng.shuffle(&mut kinds);
        let cases = Vec::from_iter(kinds.into_iter().map(|kind| {
            let len = [9 << 10, PIECE - 8, PIECE, PIECE + 8, 5 * PIECE / 2][rng.usize(..5)];
            let has_blocks = matches!(kind, Kind::AllToAll | Kind::ReduceScatter | Kind::AllGather);
            let root = rng.usize(..size);
            Case::random(rng, kind, root, if has_blocks && size > 4 { 2 * len / size } else { len })
        }));
        check(&mut random_world(rng, size).ranks(seed), &cases, seed);
    });
}

#[test]
fn elements_may_be_longer_than_a_slot_and_broadcasts_than_a_segment() {
    let long = |kind| Case { op: Op::Compose(PIECE / 8 + 1), ..Case::plain(kind, 2) };
    let cases = KINDS.map(long).into_iter().chain([Case::plain(Kind::Broadcast, 5 * PIECE)]);
    let cases = Vec::from_iter(cases.map(|case| Case { root: 1, ..case }));
    for hosts in [&[2][..], &[3], &[1, 2, 1]] {
        check(&mut World::on_hosts(hosts).ranks(0), &cases, 0);
    }
}

#[test]
fn a_floating_point_sum_has_the_same_bits_whatever_the_timing_and_the_slots() {
    for size in [2, 3, 8, 13, 33] {
        let sites = random_world(&mut Rng::with_seed(size as u64), size).sites;
        for kind in [Kind::AllReduce, Kind::Reduce, Kind::ReduceScatter, Kind::Scan] {
            for elements in [5, if kind == Kind::ReduceScatter { 300 } else { 9000 }] {
                let case = |is_in_place| Case {
                    op: Op::FloatSum,
                    is_in_place,
                    ..Case::plain(kind, elements)
                };
                let (arguments, mut results) = (case(false).arguments(size), BTreeSet::new());
                let worlds = [World::new(sites.clone()), World::new(sites.clone()).without_slots()];
                for (seed, world) in (0..).zip(&worlds) {
                    let mut ranks = world.ranks(seed);
                    for case in [case(false), case(true)] {
                        let call = async |it: &mut Rank| {
                            case.call(it, &arguments[it.index() as usize]).await
                        };
                        let outputs = run(&mut ranks, seed, call).into_iter().map(Result::unwrap);
                        results.insert(Vec::from_iter(outputs));
                        check(&mut ranks, &[Case::plain(Kind::Barrier, 0)], seed);
                    }
                }
                assert_eq!(results.len(), 1, "{kind:?} of {elements} among {size}");
                let outputs = results.first().unwrap();
                assert!(kind != Kind::AllReduce || outputs.iter().all(|it| *it == outputs[0]));
            }
        }
    }
}
