//! Silence is not death, and death does not pass for silence.

use std::io::{ErrorKind, Read};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use bytelane::raw::Event;
use bytelane::transport::Operation;
use bytelane::{Address, Error, Peer};
use bytelane_tests::limited;

use crate::lost_peers::{LONG, TWO_LINKS, call, impatient, leak, lend_a_region, read};
use crate::node::{Changes, NETWORK, Node, PATIENCE};
use crate::outage::{Outage, ip, ran_on_own_network};
use crate::process::{go_quiet, spawn, two_sides};

/// Well over an impatient node's deadline.
const ABSENCE: Duration = Duration::from_secs(3);

on_each_provider!(
    a_call_outlasts_a_short_outage,
    a_sender_that_lacks_credit_does_not_wait_for_a_host_that_has_gone,
    a_call_to_a_dead_peer_fails,
    a_child_process_does_not_hide_a_death,
    a_probe_does_not_outlast_the_engine_that_it_has_reached
);
on_each_provider!(verbs too:
    a_stopped_peer_is_waited_for,
    a_killed_peer_is_noticed_on_an_idle_link,
    a_killed_peer_is_noticed_while_it_holds_up_a_sender,
    an_idle_link_outlasts_an_outage
);

#[test]
fn a_killed_peer_is_noticed_on_sockets() {
    const SOCKETS: Changes = &[NETWORK[0], NETWORK[1], ("providers", "sockets")];
    a_killed_peer_is_noticed_on_an_idle_link(SOCKETS);
}

/// With the default `peer_timeout`, which is longer than a test waits for an event.
#[track_caller]
fn expect_death(node: &mut Node, peer: Peer) {
    match node.event() {
        Event::PeerGone(gone, Error::PeerLost { .. }) if gone == peer => {}
        event => panic!("{event:?}"),
    }
    assert!(matches!(node.device.send(peer, 0, &[], b"late"), Err(Error::PeerLost { .. })));
}

fn call_and_go_quiet(network: Changes) -> impl FnOnce(Address) {
    move |parent| {
        let _linked = call(network, &parent);
        go_quiet();
    }
}

fn a_stopped_peer_is_waited_for(network: Changes) {
    let parent = move || {
        let mut node = impatient(network);
        let ((child, peer, at), found) = (node.stopped_lender(), leak(0, 5));
        node.start_transfer(peer, Operation::get(at, found));
        node.start_transfer(peer, Operation::put(leak(1, LONG / 2), at.offset(8)));
        node.fill(peer);
        sleep(ABSENCE);
        child.resume();
        (0..2).for_each(|_| _ = node.completion().result.unwrap());
        assert_eq!(read(found), b"lease");
    };
    two_sides(parent, lend_a_region(network));
}

/// The first dies before any heartbeat has seen its connection.
fn a_killed_peer_is_noticed_on_an_idle_link(network: Changes) {
    let parent = move || {
        let mut node = Node::start(network);
        for life in [Duration::ZERO, ABSENCE + ABSENCE / 2] {
            let child = spawn(&node);
            let (peer, _) = node.receive();
            sleep(life);
            drop(child);
            expect_death(&mut node, peer);
        }
    };
    two_sides(parent, call_and_go_quiet(network));
}

fn a_killed_peer_is_noticed_while_it_holds_up_a_sender(network: Changes) {
    let parent = move || {
        let mut node = Node::start(network);
        let child = spawn(&node);
        let (peer, _) = node.receive();
        child.stop();
        while node.try_send(peer, b"short") {}
        sleep(ABSENCE);
        assert!(node.device.poll().is_none());
        drop(child);
        expect_death(&mut node, peer);
    };
    two_sides(parent, call_and_go_quiet(network));
}

fn a_child_process_does_not_hide_a_death(network: Changes) {
    let parent = move || {
        let mut node = Node::start(network);
        let mut child = spawn(&node);
        let (peer, _) = node.receive();
        assert_eq!(node.receive().1, b"forked");
        child.0.kill().unwrap();
        expect_death(&mut node, peer);
    };
    two_sides(parent, |parent| {
        let (mut node, peer) = call(network, &parent);
        // SAFETY: the child only waits for the test's pipe to close.
        unsafe {
            if libc::fork() == 0 {
                libc::read(libc::STDIN_FILENO, [0_u8].as_mut_ptr().cast(), 1);
                libc::_exit(0);
            }
        }
        // This runs no handlers.
        let mut spawned = Command::new("cat").spawn().unwrap();
        node.send(peer, b"forked");
        spawned.wait().unwrap();
    });
}

fn a_call_to_a_dead_peer_fails(network: Changes) {
    limited(move || {
        let (mut node, dead) = (Node::start(network), Node::start(network).address());
        let peer = node.connect(&dead);
        // SAFETY: the bytes are static.
        unsafe { node.device.post_send(peer, 0, &[], b"hello", 0) }.unwrap();
        expect_death(&mut node, peer);
    });
}

fn an_idle_link_outlasts_an_outage(network: Changes) {
    if ran_on_own_network(network) {
        return;
    }
    limited(move || {
        let (mut near, mut far) = (impatient(network), impatient(network));
        let peer = near.connect(&far.address());
        near.send(peer, b"before");
        let (back, _) = far.receive();
        // Time for the acknowledgements.
        sleep(ABSENCE / 3);
        let outage = Outage::begin(network);
        sleep(ABSENCE);
        drop(outage);
        far.send(back, b"after");
        assert_eq!(near.receive().1, b"after");
    });
}

fn a_sender_that_lacks_credit_does_not_wait_for_a_host_that_has_gone(network: Changes) {
    if ran_on_own_network(network) {
        return;
    }
    limited(move || {
        let far = Node::start(&[network, &[("set_aside", "0"), ("peer_timeout", "1s")]].concat());
        let mut near = impatient(network);
        let peer = near.connect(&far.address());
        // Until the host has acknowledged all that the credit allows.
        while near.try_send(peer, &[0; 1000]) || {
            sleep(ABSENCE / 3);
            near.try_send(peer, &[0; 1000])
        } {}
        let _outage = Outage::begin(network);
        // SAFETY: the bytes are static.
        unsafe { near.device.post_send(peer, 0, &[], &[0; 1000], 0) }.unwrap();
        assert!(matches!(near.event(), Event::PeerGone(_, Error::PeerLost { .. })));
    });
}

fn a_call_outlasts_a_short_outage(network: Changes) {
    if ran_on_own_network(network) {
        return;
    }
    limited(move || {
        let (mut near, mut far) = (Node::start(network), Node::start(network));
        let (peer, outage) = (near.connect(&far.address()), Outage::begin(network));
        // SAFETY: the bytes are static.
        unsafe { near.device.post_send(peer, 0, &[], b"hello", 0) }.unwrap();
        sleep(ABSENCE);
        drop(outage);
        assert_eq!(far.receive().1, b"hello");
    });
}

#[test]
fn a_second_link_that_is_down_at_its_first_use_is_retried() {
    if ran_on_own_network(TWO_LINKS) {
        return;
    }
    let parent = || {
        let mut node = Node::start(TWO_LINKS);
        let _child = spawn(&node);
        let (peer, at) = node.receive_place();
        ip("address flush dev eth2");
        node.start_transfer(peer, Operation::put(leak(1, LONG), at));
        sleep(ABSENCE);
        ip("address add 10.2.0.1/24 dev eth2");
        node.completion().result.unwrap();
    };
    two_sides(parent, lend_a_region(TWO_LINKS));
}

/// Its process lives on, so the kernel closes nothing.
fn a_probe_does_not_outlast_the_engine_that_it_has_reached(network: Changes) {
    if ran_on_own_network(network) {
        return;
    }
    limited(move || {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let port = address.port().to_string();
        let mut leaver = Node::start(&[network, &[("ports", &*port)]].concat());
        let mut probe = TcpStream::connect(address).unwrap();
        // Connections are accepted in order.
        let _linked = call(network, &leaver.address());
        leaver.receive();
        drop(leaver);
        probe.set_read_timeout(Some(PATIENCE)).unwrap();
        let end = probe.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(end, Ok(0) | Err(ErrorKind::ConnectionReset)), "{end:?}");
    });
}
