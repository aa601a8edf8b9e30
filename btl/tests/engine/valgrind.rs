//! Bytes that a peer wrote do not show as uninitialised under valgrind.

use std::process::Command;
use std::ptr::slice_from_raw_parts_mut;
use std::time::Duration;
use std::{env, thread};

use bytelane::raw::Posted;
use bytelane::transport::{Key, Operation, Remote};
use bytelane::{Address, Job, Peer, Tag};
use bytelane_tests::{MEMCHECK, find_or_skip};
use zerocopy::{FromBytes, IntoBytes};

use crate::node::Node;
use crate::process::{spawn_with, two_sides};

/// Long enough for both ends to share a copy.
const LEN: usize = 1 << 20;

fn perform(node: &mut Node, peer: Peer, operation: Operation) {
    // SAFETY: callers' memory outlasts this call, which waits.
    if unsafe { node.device.post(peer, operation, 0) }.unwrap() == Posted::Pending {
        node.completion().result.unwrap();
    }
}

fn tell(node: &mut Node, peer: Peer, place: Remote) {
    node.send(peer, [place.key.to_bits(), place.address].as_bytes());
}

fn hear(node: &mut Node) -> (Peer, Remote) {
    let (peer, bytes) = node.receive();
    let [key, address] = <[u64; 2]>::read_from_bytes(&bytes).unwrap();
    (peer, Remote { key: Key::from_bits(key), address })
}

/// The safe API has memory and system calls of its own.
fn pass_a_long_message_in_a_job() {
    let job = &Job::builder().in_process(1).unwrap()[0];
    let mut device = job.device(0).unwrap();
    device.send(0, Tag::new(0), &vec![1; LEN]).unwrap();
    assert!(device.recv().unwrap().bytes() == vec![1; LEN]);
}

/// The parent puts to one half of the child's fresh memory, and the child gets into the other.
#[test]
fn bytes_that_a_peer_wrote_are_initialised() {
    let parent = || {
        let Some(valgrind) = find_or_skip("valgrind", "valgrind") else { return };
        let (mut node, mut ones) = (Node::start(&[]), vec![1; LEN]);
        let mut command = Command::new(valgrind);
        command.args(MEMCHECK).arg(env::current_exe().unwrap());
        let mut child = spawn_with(command, &node);
        // SAFETY: the memory is dropped later.
        let region = unsafe { node.engine.register(&mut ones[..]) }.unwrap();
        // Valgrind can take longer to start than one step may.
        while node.engine.report().is_empty() {
            assert!(child.0.try_wait().unwrap().is_none(), "the child has ended");
            thread::sleep(Duration::from_millis(10));
        }
        let (peer, window) = hear(&mut node);
        perform(&mut node, peer, Operation::put(&ones[..], window));
        tell(&mut node, peer, region.start());
        // Polling is what makes this end help.
        node.receive();
        assert!(child.wait().success());
    };
    two_sides(parent, |parent: Address| {
        pass_a_long_message_in_a_job();
        let (mut node, mut fresh) = (Node::start(&[]), Box::<[u8]>::new_uninit_slice(2 * LEN));
        let start = fresh.as_mut_ptr().cast::<u8>();
        let half = |index| slice_from_raw_parts_mut(start.wrapping_add(index * LEN), LEN);
        // SAFETY: the memory is dropped later.
        let window = unsafe { node.engine.register(half(0)) }.unwrap();
        let peer = node.connect(&parent);
        tell(&mut node, peer, window.start());
        let (_, ones) = hear(&mut node);
        perform(&mut node, peer, Operation::get(ones, half(1)));
        node.send(peer, b"done");
        drop(window);
        // SAFETY: the put and the get have filled it.
        assert!(*unsafe { fresh.assume_init() } == *vec![1; 2 * LEN]);
    });
}
