//! Programs that use `bytelane::Allocator`. Each test has processes of its own, since they share
//! one heap otherwise.

#[cfg(feature = "mpi")]
mod component;
mod forks;
#[allow(dead_code)]
#[path = "../engine/node.rs"]
mod node;
#[path = "../common/ranks.rs"]
mod ranks;
mod verbs;

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::{fs, thread};

use bytelane::{Device, Job, Tag};
use bytelane_tests::limited;
use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng, TestRunner};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::ranks::{Changes, processes};

#[global_allocator]
static ALLOCATOR: bytelane::Allocator = bytelane::Allocator;

const MIB: usize = 1 << 20;
const TAG: Tag = Tag::new(0);

/// What cannot be mapped is then a fallback, and counted.
const NO_KERNEL: Changes<'_> = &[("single_copy", "off")];

fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = Vec::from_iter((0..251).map(|at| (at + seed) as u8)).repeat(len / 251 + 1);
    bytes.truncate(len);
    bytes
}

fn fallbacks(device: &mut Device) -> u64 {
    device.counters().traffic.iter().map(|(_, traffic)| traffic.fallbacks).sum()
}

/// The counts in `status` lag by some dozens of pages, which may be large.
fn shared_mib() -> usize {
    let sums = fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let line = sums.lines().find_map(|line| line.strip_prefix("Pss_Shmem:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() >> 10
}

fn swap(device: &mut Device, job: &Job, len: usize) {
    let (own, other) = (job.rank(), 1 - job.rank());
    let (outgoing, mut incoming) = (pattern(own as usize, len), vec![0; len]);
    let swapped = device.scope(|scope| {
        scope.send(other, TAG, &outgoing)?;
        scope.recv_into(&mut incoming)
    });
    assert_eq!(swapped.unwrap().len, len);
    assert!(incoming == pattern(other as usize, len), "{len} bytes arrived changed");
}

#[test]
fn a_vec_moves_without_the_kernel_as_the_heap_grows() {
    processes(2, &[], NO_KERNEL, |job| {
        let mut device = job.device(0).unwrap();
        for len in [(32 << 10) + 1, 300_000, MIB, 40 * MIB + 3, MIB + 1] {
            swap(&mut device, &job, len);
        }
        assert_eq!(fallbacks(&mut device), 0);
        // A rank that is still swapping would count the next message already.
        device.barrier().unwrap();

        static ELSEWHERE: [u8; MIB] = [7; MIB];
        device.send(1 - job.rank(), TAG, &ELSEWHERE).unwrap();
        assert!(device.recv().unwrap().bytes() == ELSEWHERE);
        assert_eq!(fallbacks(&mut device), 1);
        device.barrier().unwrap();
    });
}

#[test]
fn freed_memory_goes_back_to_the_system() {
    processes(1, &[], &[], |_job| {
        let before = shared_mib();
        let untouched = black_box(vec![0u8; 1024 * MIB]);
        let blocks = black_box([1, 2, 100, 30, 30, 30, 30].map(|len| vec![1u8; len * MIB]));
        assert!((222..230).contains(&(shared_mib() - before)), "{before}, then {}", shared_mib());
        drop((blocks, untouched));
        assert!(shared_mib() - before <= 64);
    });
}

#[test]
fn a_file_size_limit_leaves_large_blocks_to_the_system() {
    processes(1, &[], &[], |_job| {
        let limit = Some(32 * MIB as u64);
        setrlimit(Resource::Fsize, Rlimit { current: limit, maximum: limit }).unwrap();
        let mut block = black_box(pattern(3, 100 * MIB));
        assert!(shared_mib() < 32);
        block.truncate(MIB);
        block.shrink_to_fit();
        assert!(block == pattern(3, MIB));
    });
}

#[test]
fn more_than_the_machine_has_is_granted_only_if_the_system_would() {
    const LAYOUT: Layout = Layout::new::<[u8; 900 << 30]>();
    fn grants(allocator: impl GlobalAlloc) -> bool {
        // SAFETY: the layout is not empty, and the block goes back where it came from.
        unsafe {
            let block = black_box(allocator.alloc(LAYOUT));
            (!block.is_null()).then(|| allocator.dealloc(block, LAYOUT)).is_some()
        }
    }
    assert_eq!(grants(ALLOCATOR), grants(System));
}

#[test]
fn blocks_keep_their_bytes_and_new_ones_are_zeros() {
    let churn = |seed: u8| {
        let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
        let len = prop_oneof![0..70_000usize, 0..3 * MIB];
        let steps = prop::collection::vec((0..8usize, len, any::<bool>()), 40);
        let result =
            TestRunner::new_with_rng(ProptestConfig::with_cases(4), rng).run(&steps, |steps| {
                let mut blocks = [const { Vec::new() }; 8];
                for (index, len, anew) in steps {
                    let (block, mark) = (&mut blocks[index], seed + index as u8);
                    prop_assert!(*block == [mark].repeat(block.len()));
                    if anew {
                        *block = black_box(vec![0; len]);
                        prop_assert!(*block == [0].repeat(len));
                        block.clear();
                    }
                    block.truncate(len);
                    block.extend_from_slice(&[mark].repeat(len - block.len()));
                    block.shrink_to_fit();
                }
                Ok(())
            });
        result.unwrap();
    };
    limited(move || {
        thread::scope(|threads| [10, 20, 30].map(|seed| _ = threads.spawn(move || churn(seed))));
    });
}
