//! Peers on the network that stop, die or leave at a bad moment.

use std::ptr::slice_from_raw_parts_mut;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use bytelane::raw::Event;
use bytelane::transport::{Atomic, AtomicOp, Key, Operation, Remote, Width};
use bytelane::{Address, Error, Peer};
use bytelane_tests::{Child, limited};
use zerocopy::{FromBytes, IntoBytes};

use crate::node::{Changes, NETWORK, Node, wait_for};
use crate::outage::{Outage, ip, ran_on_own_network};
use crate::process::{go_quiet, spawn, two_sides};

pub const TWO_LINKS: Changes = &[NETWORK[0], ("interfaces", "eth1,eth2")];

pub const LONG: usize = 32 << 20;

/// Long enough for a resumed peer to write what it will.
const A_WHILE: Duration = Duration::from_secs(1);

on_each_provider!(
    transfers_fail_at_the_deadline,
    puts_to_stopped_peers_hold_up_no_other,
    a_released_region_is_not_written_by_a_lost_peer,
    a_leaver_waits_for_a_stopped_receiver,
    both_ends_leave_amid_transfers
);
on_each_provider!(verbs too: a_leaver_does_not_wait_for_a_peer_that_dies, a_lost_peers_keys_are_void);

pub fn impatient(network: Changes) -> Node {
    Node::start(&[network, &[("peer_timeout", "1s")]].concat())
}

pub fn leak(byte: u8, len: usize) -> *mut [u8] {
    vec![byte; len].leak()
}

pub fn read(memory: *mut [u8]) -> Vec<u8> {
    // SAFETY: it is leaked, and no peer should be writing it.
    unsafe { (*memory).to_vec() }
}

impl Node {
    pub fn start_transfer(&mut self, peer: Peer, operation: Operation) {
        // SAFETY: all memory here is leaked.
        unsafe { self.device.post(peer, operation, 0) }.unwrap();
    }

    fn send_place(&mut self, peer: Peer, at: Remote) {
        self.send(peer, [at.key.to_bits(), at.address].as_bytes());
    }

    pub fn receive_place(&mut self) -> (Peer, Remote) {
        let (peer, bytes) = self.receive();
        let [key, address] = <[u64; 2]>::read_from_bytes(&bytes).unwrap();
        (peer, Remote { key: Key::from_bits(key), address })
    }

    /// A child that has lent a region to this node, and has been stopped.
    pub fn stopped_lender(&mut self) -> (Child, Peer, Remote) {
        let child = spawn(self);
        let (peer, at) = self.receive_place();
        self.start_transfer(peer, Operation::put(b"lease", at));
        self.completion().result.unwrap();
        child.stop();
        (child, peer, at)
    }
}

pub fn call(network: Changes, parent: &Address) -> (Node, Peer) {
    let mut node = Node::start(network);
    let peer = node.connect(parent);
    node.send(peer, b"ready");
    (node, peer)
}

pub fn lend_a_region(network: Changes) -> impl FnOnce(Address) {
    move |parent| {
        let mut node = Node::start(network);
        // SAFETY: the memory is leaked.
        let region = unsafe { node.engine.register(leak(0, LONG)) }.unwrap();
        let peer = node.connect(&parent);
        node.send_place(peer, region.start());
        go_quiet();
    }
}

fn transfers_fail_at_the_deadline(network: Changes) {
    if ran_on_own_network(network) {
        return;
    }
    let parent = move || {
        let mut node = impatient(network);
        let (_child, peer, at) = node.stopped_lender();
        let _outage = Outage::begin(network);
        let atomic = Atomic { op: AtomicOp::Add(1), width: Width::U64 };
        node.start_transfer(peer, Operation::Atomic { atomic, at });
        node.start_transfer(peer, Operation::get(at, leak(0, 1 << 20)));
        node.start_transfer(peer, Operation::put(leak(1, LONG), at));
        assert!(matches!(node.event(), Event::PeerGone(gone, _) if gone == peer));
        for _ in 0..3 {
            assert!(matches!(node.completion().result, Err(Error::PeerLost { .. })));
        }
    };
    two_sides(parent, lend_a_region(network));
}

fn puts_to_stopped_peers_hold_up_no_other(network: Changes) {
    let parent = move || {
        let (mut node, mut other) = (Node::start(network), Node::start(network));
        let lenders: Vec<_> = (0..5).map(|_| node.stopped_lender()).collect();
        for (_, peer, at) in &lenders {
            (0..32).for_each(|_| node.start_transfer(*peer, Operation::put(b"word", *at)));
        }
        let healthy = node.connect(&other.address());
        node.send(healthy, b"after");
        assert_eq!(other.receive().1, b"after");
        drop(lenders);
    };
    two_sides(parent, lend_a_region(network));
}

fn a_released_region_is_not_written_by_a_lost_peer(network: Changes) {
    if ran_on_own_network(network) {
        return;
    }
    let parent = move || {
        let (mut node, memory) = (impatient(network), leak(0, LONG));
        // SAFETY: the memory is leaked.
        let region = unsafe { node.engine.register(memory) }.unwrap();
        let child = spawn(&node);
        let (peer, _) = node.receive();
        node.send_place(peer, region.start());
        // SAFETY: as above.
        let has_begun = || unsafe { memory.cast::<u8>().add(3 << 20).read_volatile() } != 0;
        wait_for("a put", || node.device.poll().map(drop).or(has_begun().then_some(())));
        child.stop();
        let outage = Outage::begin(network);
        drop(region);
        drop(outage);
        // SAFETY: no peer may use it any more.
        unsafe { (*memory).fill(0) };
        child.resume();
        sleep(A_WHILE);
        assert!(read(memory) == vec![0; LONG], "bytes were written after the release");
    };
    two_sides(parent, |parent| {
        let (mut node, peer) = call(network, &parent);
        let (at, bytes) = (node.receive_place().1, leak(7, LONG));
        (0..100).for_each(|_| node.start_transfer(peer, Operation::put(bytes, at)));
        go_quiet();
    });
}

/// A NIC has one key for all peers, so another peer shows that the region stays in use.
fn a_lost_peers_keys_are_void(network: Changes) {
    if ran_on_own_network(network) {
        return;
    }
    let parent = move || {
        let (mut node, memory) = (impatient(network), leak(0, 4));
        // SAFETY: the peers are told only of leaked memory.
        let region = unsafe {
            node.engine.expose_address_space();
            node.engine.register(memory).unwrap()
        };
        for key in [Key::ADDRESS_SPACE, region.start().key] {
            let (mut child, at) = (spawn(&node), Remote { key, ..region.start() });
            let (peer, _) = node.receive();
            node.send_place(peer, at);
            child.wait_until_stopped();
            let outage = Outage::begin(network);
            node.start_transfer(peer, Operation::put(b"any", region.start()));
            assert!(matches!(node.event(), Event::PeerGone(..)));
            node.completion().result.unwrap_err();
            drop(outage);
            child.resume();
            assert_eq!(child.wait().code(), Some(0), "it was not told");
            assert_eq!(read(memory), b"soon", "{key:?}");

            let mut other = Node::start(network);
            let peer = other.connect(&node.address());
            other.start_transfer(peer, Operation::put(b"next", at));
            other.completion().result.unwrap();
            assert_eq!(read(memory), b"next");
            drop(other);
            assert!(matches!(node.event(), Event::PeerGone(_, Error::PeerLeft { .. })));
        }
    };
    two_sides(parent, |parent| {
        let (mut node, peer) = call(network, &parent);
        let (_, at) = node.receive_place();
        node.start_transfer(peer, Operation::put(b"soon", at));
        node.completion().result.unwrap();
        // SAFETY: the signal has no handler.
        unsafe { libc::raise(libc::SIGSTOP) };
        // SAFETY: the bytes are static.
        if unsafe { node.device.post(peer, Operation::put(b"late", at), 0) }.is_ok() {
            while !matches!(node.event(), Event::PeerGone(..)) {}
        }
        std::process::exit(0);
    });
}

fn a_leaver_waits_for_a_stopped_receiver(network: Changes) {
    let parent = move || {
        let mut node = Node::start(network);
        let mut child = spawn(&node);
        let (peer, _) = node.receive();
        child.stop();
        let count = node.fill(peer);
        thread::scope(|scope| {
            scope.spawn(|| (sleep(Duration::from_secs(4)), child.resume()));
            drop(node);
        });
        assert_eq!(child.wait().code(), Some(count as i32 % 200 + 2));
    };
    two_sides(parent, |parent| {
        let (mut node, _) = call(network, &parent);
        let mut count = 0;
        while let Event::Message(message) = node.event() {
            node.open(message);
            count += 1;
        }
        std::process::exit(count % 200 + 2);
    });
}

fn a_leaver_does_not_wait_for_a_peer_that_dies(network: Changes) {
    let parent = move || {
        // Longer than the test may take.
        let mut node = Node::start(&[network, &[("peer_timeout", "300s")]].concat());
        let (child, ..) = node.stopped_lender();
        let killer = thread::spawn(move || (sleep(Duration::from_millis(50)), drop(child)));
        drop(node);
        assert!(killer.is_finished(), "it left while the peer was only stopped");
    };
    two_sides(parent, lend_a_region(network));
}

#[test]
fn a_goodbye_waits_for_the_stripes_before_it() {
    if ran_on_own_network(TWO_LINKS) {
        return;
    }
    let parent = || {
        for _ in 0..5 {
            let (mut node, memory) = (Node::start(TWO_LINKS), leak(0, LONG));
            // SAFETY: the memory is leaked.
            let region = unsafe { node.engine.register(memory) }.unwrap();
            let _child = spawn(&node);
            let (peer, _) = node.receive();
            node.send_place(peer, region.start());
            assert!(matches!(node.event(), Event::PeerGone(_, Error::PeerLeft { .. })));
            drop(region);
            // SAFETY: as above.
            let page = |page: usize| unsafe { memory.cast::<u8>().add(page << 12).read_volatile() };
            let pages = || Vec::from_iter((0..LONG >> 12).map(page));
            let released = pages();
            sleep(A_WHILE / 4);
            assert!(pages() == released, "bytes were written after the release");
        }
    };
    two_sides(parent, |parent| {
        let (mut node, peer) = call(TWO_LINKS, &parent);
        let (at, zeros) = (node.receive_place().1, leak(0, 1 << 20));
        for _ in 0..20 {
            node.start_transfer(peer, Operation::put(zeros, at));
            node.completion().result.unwrap();
        }
        node.start_transfer(peer, Operation::put(leak(7, LONG), at));
    });
}

#[test]
fn puts_move_off_a_link_that_dies_and_fail_with_the_last() {
    if ran_on_own_network(TWO_LINKS) {
        return;
    }
    let parent = || {
        let mut node = impatient(TWO_LINKS);
        let _child = spawn(&node);
        let ((peer, at), copy) = (node.receive_place(), leak(0, LONG));
        for (byte, harm) in [(1, "link show dev eth2"), (2, "address flush dev eth2")] {
            ip(harm);
            for operation in [Operation::put(leak(byte, LONG), at), Operation::get(at, copy)] {
                node.start_transfer(peer, operation);
                node.completion().result.unwrap();
            }
            assert!(read(copy) == vec![byte; LONG]);
        }
        ip("address flush dev eth1");
        node.start_transfer(peer, Operation::put(copy, at));
        let Event::PeerGone(_, why) = node.event() else { panic!("the put ended") };
        assert!(["eth1, ", "eth2, "].iter().all(|it| why.to_string().contains(it)), "{why}");
    };
    two_sides(parent, lend_a_region(TWO_LINKS));
}

fn both_ends_leave_amid_transfers(network: Changes) {
    limited(move || {
        let memory = leak(1, LONG).cast::<u8>();
        let part =
            |index| slice_from_raw_parts_mut(memory.wrapping_add(index * LONG / 4), LONG / 4);
        for regions_go_first in [true, false] {
            let (mut a, mut b) = (Node::start(network), Node::start(network));
            let (to_b, to_a) = (a.connect(&b.address()), b.connect(&a.address()));
            // SAFETY: the memory is leaked.
            let regions = unsafe { [a.engine.register(part(0)), b.engine.register(part(1))] };
            let regions = regions.map(Result::unwrap);
            for _ in 0..2 {
                a.start_transfer(to_b, Operation::put(part(2), regions[1].start()));
                b.start_transfer(to_a, Operation::get(regions[0].start(), part(3)));
            }
            a.completion().result.unwrap();
            let since = Instant::now();
            match regions_go_first {
                true => drop((regions, a, b)),
                false => drop((a, regions, b)),
            }
            assert!(since.elapsed() < Duration::from_secs(30), "they waited for the deadline");
        }
    });
}
