//! Forks beside the Open MPI component, which registers memory through its own copy of the crate.

use std::time::Duration;
use std::{env, mem};

use bytelane_tests::{Btl, Job, this_test_again};
use mpi::ffi;
use mpi::traits::*;

use crate::forks::{assert_children_see_one_instant, counters};

const IS_RANK: &str = "ALLOCATOR_TEST_RANK";

/// Enough to go by RDMA.
const LEN: usize = 128 << 10;

/// Each rank writes its window after the forks, and the other must then get those bytes.
fn fork_beside_a_window() {
    let universe = mpi::initialize().unwrap();
    let (world, byte) = (universe.world(), u8::equivalent_datatype().as_raw());
    let (mut block, mut got, beside) = (vec![0u8; LEN], vec![0u8; LEN], counters());
    let (start, other, len) = (block.as_mut_ptr(), 1 - world.rank(), LEN as i32);
    // SAFETY: the block outlives the window, and is written only between its epochs.
    unsafe {
        let (mut window, no_info) = (mem::zeroed(), ffi::RSMPI_INFO_NULL);
        ffi::MPI_Win_create(start.cast(), LEN as _, 1, no_info, world.as_raw(), &mut window);
        for round in 1..=2 {
            start.write_bytes(round, LEN);
            ffi::MPI_Win_fence(0, window);
            ffi::MPI_Get(got.as_mut_ptr().cast(), len, byte, other, 0, len, byte, window);
            ffi::MPI_Win_fence(0, window);
            assert!(got == [round; LEN]);
            assert_children_see_one_instant(&beside);
        }
        ffi::MPI_Win_free(&mut window);
    }
}

#[test]
#[ignore = "boots a guest"]
fn a_fork_spares_only_the_window_on_soft_roce() {
    if env::var_os(IS_RANK).is_some() {
        return fork_beside_a_window();
    }
    let again = this_test_again();
    let job = Job::on(Btl::Bytelane, again.get_program())
        .args(again.get_args())
        .mca("osc", "rdma")
        .env(IS_RANK, "1")
        .env("BYTELANE_SHARED_MEMORY", "off")
        .env("BYTELANE_PROVIDERS", "verbs;ofi_rxm");
    job.in_soft_roce_guest().time_limit(Duration::from_secs(300)).assert_passes();
}
