//! Forks in a process that has verbs endpoints open.

use std::fs::File;
use std::hint::black_box;
use std::io::{Read, Write, pipe};
use std::time::Duration;
use std::{ptr, thread};

use bytelane::transport::{Key, Operation};

use crate::forks::*;
use crate::node::{Node, VERBS};
use crate::ranks::processes;
use crate::{MIB, pattern};

const LEN: usize = MIB / 8;

/// The registered range lies in the middle of a block, and that between two others.
fn fork_around_a_registration(origin: &mut Node, target: &Node) {
    let [before, mut block, after] = [(); 3].map(|()| counters());
    let window = ptr::slice_from_raw_parts_mut(block[1000..].as_mut_ptr().cast::<u8>(), LEN);
    // SAFETY: the block outlives its registration.
    let region = unsafe { target.engine.register(window) }.unwrap();
    let (peer, local_key) = (origin.connect(&target.address()), Key::ADDRESS_SPACE);
    // SAFETY: the NIC uses the window only within `complete`.
    let mut check_that_nic_and_parent_agree = |seed| unsafe {
        let (mut got, bytes) = (vec![0; LEN], pattern(seed, LEN));
        (*window).fill(seed as u8);
        let get = Operation::Get { from: region.start(), to: &mut got[..], local_key };
        complete(origin, peer, get);
        assert!(got == vec![seed as u8; LEN]);
        complete(origin, peer, Operation::Put { from: &bytes[..], local_key, to: region.start() });
        assert!(*window == *bytes);
    };
    check_that_nic_and_parent_agree(1);

    let (mut written, mut tell) = pipe().unwrap();
    // SAFETY: nothing else uses the child's window.
    let child =
        |(): &mut ()| written.read(&mut [0]).is_ok() && unsafe { &*window } == pattern(1, LEN);
    fork((), child, |()| {
        check_that_nic_and_parent_agree(2);
        tell.write_all(&[0]).unwrap();
    });
    [&before, &block, &after].iter().for_each(|words| assert_children_see_one_instant(words));

    // The file's pages under private blocks are freed now, and the window's must not be.
    thread::sleep(Duration::from_millis(1100));
    black_box(Vec::<u8>::with_capacity(MIB));
    check_that_nic_and_parent_agree(3);

    drop(region);
    assert_children_see_one_instant(&block[1000..1000 + LEN / 8]);
}

#[test]
#[ignore = "needs the guest of scripts/with-soft-roce"]
fn on_verbs() {
    processes(1, &[], &[], |_job| {
        let (mut origin, target) = (Node::start(VERBS), Node::start(VERBS));
        fork_around_a_registration(&mut origin, &target);
        (0..2).for_each(|seed| put_and_get_during_forks(&mut origin, &target, LEN, seed));
        assert_pinned_pages_stay_the_parents(|| File::open("/dev/infiniband/rdma_cm"));
        assert_pinned_pages_stay_the_parents(|| File::open("/dev/infiniband/uverbs0"));
    });
}
