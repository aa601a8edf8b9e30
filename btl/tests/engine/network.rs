//! What the fabric promises beyond the conformance suite.

use std::process::Command;
use std::ptr::slice_from_raw_parts_mut;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use bytelane::modex::Cookie;
use bytelane::raw::{Event, Posted, describe_network};
use bytelane::transport::{Atomic, AtomicOp, Operation, Width};
use bytelane::{Address, Error, Peer, Result};
use bytelane_tests::limited;

use crate::node::{Changes, NETWORK, Node, RXM, numbered, wait_for};
use crate::process::{go_quiet, spawn, two_sides};

const IMPATIENT: Changes = &[NETWORK[0], NETWORK[1], ("peer_timeout", "1s")];

const ADD_ONE: Atomic = Atomic { op: AtomicOp::Add(1), width: Width::U64 };

fn bytes_of(word: &AtomicU64) -> *mut [u8] {
    slice_from_raw_parts_mut(word.as_ptr().cast(), size_of::<u64>())
}

/// Two nodes that have heard from each other, and the second as the first knows it.
fn linked(changes: Changes) -> (Node, Node, Peer) {
    let (mut near, mut far) = (Node::start(changes), Node::start(changes));
    let peer = near.connect(&far.address());
    near.send(peer, b"hello");
    assert_eq!(far.receive().1, b"hello");
    (near, far, peer)
}

fn perform(node: &mut Node, peer: Peer, operation: Operation) -> Result<u64> {
    // SAFETY: callers' memory outlasts this call, which waits.
    match unsafe { node.device.post(peer, operation, 0) }? {
        Posted::Done(value) => Ok(value),
        Posted::Pending => node.completion().result,
    }
}

fn details(node: &Node) -> Vec<String> {
    node.engine.report().into_iter().map(|peer| peer.details).collect()
}

fn greet_and_go_quiet(changes: Changes) -> impl FnOnce(Address) {
    move |parent| {
        let mut node = Node::start(changes);
        let peer = node.connect(&parent);
        node.send(peer, b"ready");
        go_quiet();
    }
}

#[test]
fn a_device_that_is_opened_later_has_its_messages() {
    limited(|| {
        let (mut caller, mut late) = (Node::start(NETWORK), Node::first_of(3, NETWORK));
        let peer = caller.connect(&Address::new(late.engine.record(), 2).unwrap());
        caller.send(peer, b"early");
        late.device = late.engine.device(2).unwrap();
        let (back, bytes) = late.receive();
        assert_eq!(bytes, b"early");
        late.send(back, b"answer");
        assert_eq!(caller.receive(), (peer, b"answer".to_vec()));
    });
}

#[test]
fn devices_share_endpoints_when_the_nic_has_too_few() {
    const SCARCE: Changes = &[NETWORK[0], NETWORK[1], ("nic_contexts", "2")];
    limited(|| {
        let (near, far) = (Node::with_devices(4, SCARCE), Node::with_devices(4, SCARCE));
        let engine = near[0].engine.clone();
        thread::scope(|threads| {
            for (mut near, mut far) in near.into_iter().zip(far) {
                let peer = near.connect(&far.address());
                threads.spawn(move || {
                    (0..2000).for_each(|number| near.send(peer, &numbered(number)));
                    assert_eq!(near.receive().1, b"all there");
                });
                threads.spawn(move || {
                    let (back, _) = far.receive();
                    far.expect_numbered(1..2000);
                    far.send(back, b"all there");
                });
            }
        });
        let report = engine.report();
        assert_eq!(report.len(), 4);
        assert!(report.iter().all(|peer| peer.details.ends_with("endpoint shared by 2 devices")));
    });
}

#[test]
fn a_caller_with_the_wrong_cookie_is_never_heard() {
    limited(|| {
        let (mut host, mut stranger) = (Node::start(NETWORK), Node::start(NETWORK));
        let mut record = host.engine.record().clone();
        record.cookie = Cookie::random().unwrap();
        let peer = stranger.connect(&Address::new(&record, 0).unwrap());
        // SAFETY: the bytes are static.
        let posted = unsafe { stranger.device.post_send(peer, 0, &[], b"stranger", 0) };
        assert_eq!(posted.unwrap(), Posted::Pending);
        let Event::PeerGone(_, why) = stranger.event() else { panic!("it was let in") };
        assert!(why.to_string().contains("refused"), "{why}");
        assert!(host.device.poll().is_none() && host.engine.report().is_empty());

        let mut member = Node::start(NETWORK);
        let peer = member.connect(&host.address());
        member.send(peer, b"member");
        assert_eq!(host.receive().1, b"member");
    });
}

#[test]
fn a_strangers_write_with_completion_data_is_ignored() {
    limited(|| {
        let program = concat!(env!("CARGO_TARGET_TMPDIR"), "/stranger");
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/engine/stranger.c");
        let mut compiler = Command::new("cc");
        compiler.args(["-Wall", "-Werror", source, "-o", program, "-lfabric"]);
        assert!(compiler.status().unwrap().success());
        let (mut node, mut other, peer) = linked(NETWORK);
        let card = &other.engine.record().addresses.last().unwrap().bytes;
        let door = card.windows(6).find(|door| door[2..] == [127, 0, 0, 1]).unwrap();
        let port = u16::from_be_bytes([door[0], door[1]]).to_string();
        let route = describe_network(other.engine.settings()).unwrap();
        let provider = route.split(' ').next().unwrap();
        assert!(Command::new(program).args([provider, &port]).status().unwrap().success());
        node.send(peer, b"still there");
        assert_eq!(other.receive().1, b"still there");
    });
}

#[test]
fn ranks_that_chose_different_providers_are_told_both() {
    limited(|| {
        let mut near = Node::start(RXM);
        let far = Node::start(&[NETWORK[0], NETWORK[1], ("providers", "sockets")]);
        let why = near.device.connect(&far.address()).unwrap_err().to_string();
        assert!(why.contains("tcp;ofi_rxm") && why.contains("sockets"), "{why}");
    });
}

#[test]
fn a_released_region_is_out_of_reach_and_the_link_lives_on() {
    limited(|| {
        let (mut near, mut far, peer) = linked(NETWORK);
        let mut memory = vec![0u8; 4096];
        // SAFETY: the memory outlasts the registration.
        let region = unsafe { far.engine.register(&raw mut memory[..]) }.unwrap();
        let start = region.start();
        perform(&mut near, peer, Operation::put(b"first", start)).unwrap();
        let beyond = perform(&mut near, peer, Operation::put(b"beyond", start.offset(4091)));
        assert!(matches!(beyond, Err(Error::NoSuchRegion { .. })), "{beyond:?}");
        assert!(details(&near)[0].contains("native RMA"));

        drop(region);
        let stale = perform(&mut near, peer, Operation::put(b"stale", start));
        assert!(matches!(stale, Err(Error::NoSuchRegion { .. })), "{stale:?}");
        assert_eq!((&memory[..5], &memory[4091..]), (&b"first"[..], &[0; 5][..]));
        near.send(peer, b"still here");
        assert_eq!(far.receive().1, b"still here");
    });
}

#[test]
fn memory_that_is_mapped_anew_at_the_same_address_gets_the_bytes() {
    use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
    const LEN: usize = 1 << 20;
    limited(|| {
        let (mut near, far, peer) = linked(NETWORK);
        let (mut address, mut flags) = (std::ptr::null_mut(), MapFlags::PRIVATE);
        // SAFETY: each round replaces only this test's own mapping, which no transfer is using.
        unsafe {
            far.engine.expose_address_space();
            for round in 1..=3 {
                let access = ProtFlags::READ | ProtFlags::WRITE;
                address = mmap_anonymous(address, LEN, access, flags).unwrap();
                flags |= MapFlags::FIXED;
                let key = bytelane::transport::Key::ADDRESS_SPACE;
                let to = bytelane::transport::Remote { key, address: address as u64 };
                let bytes = vec![round; LEN];
                perform(&mut near, peer, Operation::put(&bytes[..], to)).unwrap();
                assert!(*slice_from_raw_parts_mut(address.cast::<u8>(), LEN) == bytes[..]);
            }
            libc::munmap(address, LEN);
        }
    });
}

#[test]
fn a_counter_is_exact_when_local_and_remote_ranks_mix() {
    const EACH: u64 = 2000;
    for provider in ["auto", "tcp;ofi_rxm"] {
        limited(move || {
            let both = [("fabric", "on"), NETWORK[1], ("providers", provider)];
            let remote = [NETWORK[0], both[1], both[2]];
            let (owner, counter) = (Node::start(&both), AtomicU64::new(0));

            // SAFETY: the counter outlasts the registration.
            let region = unsafe { owner.engine.register(bytes_of(&counter)) }.unwrap();
            let (at, address) = (region.start(), owner.address());
            thread::scope(|threads| {
                for (changes, transport) in [(&both, "shm"), (&remote, "fabric")] {
                    let mut node = Node::start(changes);
                    let peer = node.connect(&address);
                    threads.spawn(move || {
                        for _ in 0..EACH {
                            perform(&mut node, peer, Operation::Atomic { atomic: ADD_ONE, at })
                                .unwrap();
                        }
                        assert_eq!(node.engine.report()[0].transport, transport);
                    });
                }
            });
            assert_eq!(counter.load(Ordering::SeqCst), 2 * EACH);
        });
    }
}

#[test]
fn a_target_that_only_sends_still_serves_atomics() {
    limited(|| {
        let (mut near, mut far, peer) = linked(NETWORK);
        let (back, counter) = (far.connect(&near.address()), AtomicU64::new(0));
        // SAFETY: the counter outlasts the registration.
        let region = unsafe { far.engine.register(bytes_of(&counter)) }.unwrap();
        let add = Operation::Atomic { atomic: ADD_ONE, at: region.start() };
        // SAFETY: an atomic has no local memory.
        unsafe { near.device.post(peer, add, 0) }.unwrap();
        wait_for("the atomic", || {
            far.try_send(back, b"busy");
            (counter.load(Ordering::SeqCst) == 1).then_some(())
        });
    });
}

#[test]
fn a_burst_arrives_in_order_though_its_sender_never_polls() {
    const COUNT: usize = 1000;
    limited(|| {
        let (mut near, mut far, peer) = linked(NETWORK);
        let words: Vec<_> = (0..COUNT).map(usize::to_le_bytes).collect();
        for word in &words {
            // SAFETY: the words outlast their arrival.
            unsafe { near.device.post_send(peer, 0, &[], word, 0) }.unwrap();
        }
        assert!(words.iter().all(|word| far.receive().1 == word));
    });
}

#[test]
fn a_peer_that_computes_for_longer_than_the_deadline_is_not_lost() {
    let parent = || {
        let mut node = Node::start(IMPATIENT);
        let _child = spawn(&node);
        let (peer, _) = node.receive();
        thread::sleep(Duration::from_secs(3));
        assert!(node.device.poll().is_none());
        node.send(peer, b"still there");
    };
    two_sides(parent, greet_and_go_quiet(NETWORK));
}

#[test]
fn a_stopped_peer_holds_up_no_other() {
    let parent = || {
        let mut node = Node::start(NETWORK);
        let child = spawn(&node);
        let (stopped, _) = node.receive();
        child.stop();
        node.fill(stopped);
        let mut other = Node::start(NETWORK);
        let peer = node.connect(&other.address());
        for number in 0..100 {
            node.send(peer, &numbered(number));
            other.expect_numbered(number..number + 1);
        }
        child.resume();
        wait_for("room", || node.try_send(stopped, b"again").then_some(()));
        // The child answers the goodbye.
        drop(node);
    };
    two_sides(parent, greet_and_go_quiet(NETWORK));
}
