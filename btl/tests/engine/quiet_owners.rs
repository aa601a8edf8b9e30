//! Traffic moves while a device's owner is busy with something else.

use bytelane::raw::Posted;
use bytelane::transport::{Key, Operation, Remote};
use bytelane::{Address, Peer};
use rustix::process::{Signal, getpid, kill_process};

use crate::node::{Node, numbered};
use crate::process::{go_quiet, spawn, two_sides};

#[test]
fn a_backlog_drains_when_its_owner_goes_quiet() {
    // Many times what a ring holds.
    const COUNT: usize = 1000;
    let parent = || {
        let mut receiver = Node::start(&[]);
        let sender = spawn(&receiver);
        sender.wait_until_stopped();
        sender.resume();
        receiver.expect_numbered(0..COUNT);
    };
    two_sides(parent, |parent| {
        let mut sender = Node::start(&[]);
        let peer = sender.connect(&parent);
        let posted = (0..COUNT).map(|number| {
            // SAFETY: the bytes are never freed.
            unsafe { sender.device.post_send(peer, 0, &[], numbered(number).leak(), 0) }.unwrap()
        });
        assert!(posted.filter(|&posted| posted == Posted::Pending).count() > COUNT / 2);
        // Tells the parent that the last call has been made.
        kill_process(getpid(), Signal::STOP).unwrap();
        go_quiet();
    });
}

fn payload() -> Vec<u8> {
    (0..=250).collect::<Vec<u8>>().repeat(20_000)
}

/// The sender's half of a rendezvous, after which it never polls.
fn offer_payload(parent: Address) {
    let mut sender = Node::start(&[]);
    let peer = sender.connect(&parent);
    // SAFETY: the bytes are never freed.
    let registration = unsafe { sender.engine.register(payload().leak()) }.unwrap();
    let Remote { key, address } = registration.start();
    sender.send(peer, &[key.to_bits().to_le_bytes(), address.to_le_bytes()].concat());
    go_quiet();
}

fn receive_offer(receiver: &mut Node) -> (Peer, Remote) {
    let (peer, offer) = receiver.receive();
    let word = |at: usize| u64::from_le_bytes(offer[at..at + 8].try_into().unwrap());
    (peer, Remote { key: Key::from_bits(word(0)), address: word(8) })
}

fn assert_get_completes(receiver: &mut Node, (peer, from): (Peer, Remote)) {
    let expected = payload();
    let buffer = vec![0; expected.len()].leak();
    // SAFETY: the buffer is never freed, and is read only once the get is complete.
    let posted = unsafe { receiver.device.post(peer, Operation::get(from, buffer), 0) };
    if posted.unwrap() == Posted::Pending {
        receiver.completion().result.unwrap();
    }
    assert!(*buffer == *expected, "the get fetched the wrong bytes");
}

#[test]
fn a_get_by_single_copy_needs_no_thread_of_the_sender() {
    let parent = || {
        let mut receiver = Node::start(&[]);
        let sender = spawn(&receiver);
        let offer = receive_offer(&mut receiver);
        // Where the kernel forbids single copy, the service thread has to stay awake.
        if receiver.engine.report()[0].details.contains("single copy") {
            sender.stop();
        }
        assert_get_completes(&mut receiver, offer);
    };
    two_sides(parent, offer_payload);
}

#[test]
fn a_get_by_messages_passes_a_queue_that_the_sender_is_not_reading() {
    let parent = || {
        let mut receiver = Node::start(&[("single_copy", "off")]);
        let _sender = spawn(&receiver);
        let (peer, from) = receive_offer(&mut receiver);
        while receiver.try_send(peer, &[]) {}
        assert_get_completes(&mut receiver, (peer, from));
    };
    two_sides(parent, offer_payload);
}
