//! A peer's end is reported after its last message, and holds nobody else up.

use std::ptr;

use bytelane::raw::{Event, Posted};
use bytelane::{Error, Peer};
use bytelane_tests::limited;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

use crate::node::{Node, numbered};
use crate::process::{go_quiet, spawn, two_sides};

const ONLY_INBOXES: &[(&str, &str)] = &[("private_rings", "0")];

/// Connected senders, enough that each of the receiver's inboxes has one.
fn bystanders(receiver: &mut Node) -> Vec<(Node, Peer)> {
    let introduce = |mut node: Node| {
        let peer = node.connect(&receiver.address());
        node.send(peer, b"hello");
        assert_eq!(receiver.receive().1, b"hello");
        (node, peer)
    };
    Node::with_devices(8, &[]).into_iter().map(introduce).collect()
}

fn assert_all_get_through(receiver: &mut Node, bystanders: &mut [(Node, Peer)]) {
    for (number, (node, peer)) in bystanders.iter_mut().enumerate() {
        node.send(*peer, &numbered(number));
        receiver.expect_numbered(number..number + 1);
    }
}

/// Receives numbered messages from `next` on, until their sender has gone. Returns the number after
/// the last, and why it went.
fn receive_until_gone(receiver: &mut Node, mut next: usize) -> (usize, Error) {
    loop {
        match receiver.event() {
            Event::Message(message) => {
                assert!(receiver.open(message).1 == numbered(next), "message {next} is wrong");
                next += 1;
            }
            Event::PeerGone(_, why) => return (next, why),
            event => panic!("unexpected {event:?}"),
        }
    }
}

fn kill_flooding_senders(changes: &'static [(&str, &str)]) {
    let parent = || {
        let mut receiver = Node::start(changes);
        let mut bystanders = bystanders(&mut receiver);
        // More rounds than there are private rings, so that dead senders' rings are used again.
        for round in 0..30 {
            let sender = spawn(&receiver);
            let before_the_kill = 1 + round * 13;
            receiver.expect_numbered(0..before_the_kill);
            drop(sender);
            let (_, why) = receive_until_gone(&mut receiver, before_the_kill);
            assert!(matches!(why, Error::PeerLost { .. }), "{why}");
            assert_all_get_through(&mut receiver, &mut bystanders);
        }
    };
    two_sides(parent, |parent| {
        let mut sender = Node::start(&[]);
        let peer = sender.connect(&parent);
        for number in 0.. {
            sender.send(peer, &numbered(number));
        }
    });
}

#[test]
fn senders_killed_while_flooding_an_inbox_leave_it_usable() {
    kill_flooding_senders(ONLY_INBOXES);
}

#[test]
fn senders_killed_while_flooding_a_private_ring_leave_it_usable() {
    kill_flooding_senders(&[]);
}

/// Sends a body that cannot be read, and stops the process in the middle of copying it.
fn stop_in_mid_send(sender: &mut Node, peer: Peer) {
    extern "C" fn stop(_: libc::c_int) {
        // SAFETY: `raise` may be called in a signal handler.
        unsafe { libc::raise(libc::SIGSTOP) };
    }
    // SAFETY: the mapping is new. The fault is meant, and the process never resumes from it.
    unsafe {
        let page = mmap_anonymous(ptr::null_mut(), 4096, ProtFlags::empty(), MapFlags::PRIVATE);
        libc::signal(libc::SIGSEGV, stop as extern "C" fn(_) as libc::sighandler_t);
        let body = ptr::slice_from_raw_parts(page.unwrap().cast(), 4096);
        _ = sender.device.post_send(peer, 0, b"half a message", body, 0);
    }
}

#[test]
fn a_sender_killed_during_its_turn_at_the_inbox_loses_the_turn() {
    let parent = || {
        let mut receiver = Node::start(ONLY_INBOXES);
        let mut bystanders = bystanders(&mut receiver);
        let sender = spawn(&receiver);
        sender.wait_until_stopped();
        // One stays unread, and must not be written over by the next holder of the turn.
        receiver.expect_numbered(0..2);

        let is_held_up = |(node, peer): &mut (Node, Peer)| !node.try_send(*peer, b"probe");
        let held_up = bystanders.iter_mut().position(is_held_up).expect("nobody holds a turn");
        drop(sender);
        let (node, peer) = &mut bystanders[held_up];
        node.send(*peer, b"probe");

        let (mut probes, mut last_message, mut lost) = (0, false, false);
        while probes <= held_up || !lost {
            match receiver.event() {
                Event::Message(message) => match receiver.open(message).1 {
                    bytes if bytes == b"probe" => probes += 1,
                    bytes => {
                        assert!(bytes == numbered(2) && !last_message, "a stray message");
                        last_message = true;
                    }
                },
                Event::PeerGone(_, Error::PeerLost { .. }) if last_message => lost = true,
                event => panic!("unexpected {event:?}"),
            }
        }
        assert_all_get_through(&mut receiver, &mut bystanders);
    };
    two_sides(parent, |parent| {
        let mut sender = Node::start(&[]);
        let peer = sender.connect(&parent);
        (0..3).for_each(|number| sender.send(peer, &numbered(number)));
        stop_in_mid_send(&mut sender, peer);
    });
}

#[test]
fn a_receivers_death_fails_waiting_and_later_sends() {
    let parent = || {
        let mut sender = Node::start(&[]);
        let receiver = spawn(&sender);
        let (peer, _) = sender.receive();
        let body = numbered(sender.fill(peer)).leak();
        // SAFETY: the bytes are never freed.
        let posted = unsafe { sender.device.post_send(peer, 0, &[], body, 5) };
        assert_eq!(posted.unwrap(), Posted::Pending);
        drop(receiver);
        let event = sender.event();
        assert!(matches!(event, Event::PeerGone(gone, Error::PeerLost { .. }) if gone == peer));
        let completion = sender.completion();
        assert!(matches!(
            (completion.context, completion.result),
            (5, Err(Error::PeerLost { .. }))
        ));
        assert!(matches!(sender.device.send(peer, 0, &[], &[]), Err(Error::PeerLost { .. })));
    };
    two_sides(parent, |parent| {
        let mut receiver = Node::start(&[]);
        let peer = receiver.connect(&parent);
        receiver.send(peer, b"ready");
        go_quiet();
    });
}

#[test]
fn an_orderly_exit_is_told_from_a_death() {
    limited(|| {
        let (mut sender, mut receiver) = (Node::start(&[]), Node::start(&[]));
        let peer = sender.connect(&receiver.address());
        let sent = sender.fill(peer);
        drop(sender);
        let (received, why) = receive_until_gone(&mut receiver, 0);
        assert_eq!(received, sent);
        assert!(matches!(why, Error::PeerLeft { .. }), "{why}");
    });
}

#[test]
fn a_sender_that_has_left_unnoticed_can_still_be_connected_to_for_its_messages() {
    limited(|| {
        let (mut sender, mut receiver) = (Node::start(&[]), Node::start(&[]));
        let (address, peer) = (sender.address(), sender.connect(&receiver.address()));
        sender.send(peer, &numbered(0));
        drop(sender);
        let peer = receiver.connect(&address);
        assert_eq!(receiver.receive(), (peer, numbered(0)));
        assert!(matches!(receive_until_gone(&mut receiver, 1), (1, Error::PeerLeft { .. })));
    });
}
