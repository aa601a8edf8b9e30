//! An owner that arms its device and sleeps on the file descriptor is always woken.

use std::thread;
use std::time::{Duration, Instant};

use bytelane::raw::Event;
use bytelane::{Error, Peer};
use rustix::event::{PollFd, PollFlags, poll};

use crate::node::{Changes, NETWORK, Node, PATIENCE, RXM, numbered};
use crate::process::{go_quiet, spawn, two_sides};

/// Sleeps between attempts, with no timer to cover for a lost wake-up. Counts the sleeps.
struct Sleeper {
    node: Node,
    sleeps: usize,
}

impl Sleeper {
    fn start(changes: Changes) -> Self {
        Self { node: Node::start(changes), sleeps: 0 }
    }

    fn until<T>(&mut self, mut attempt: impl FnMut(&mut Node) -> Option<T>) -> T {
        loop {
            if let Some(value) = attempt(&mut self.node) {
                return value;
            }
            if self.node.device.arm() {
                let mut fds = [PollFd::new(&self.node.device, PollFlags::IN)];
                let ready = poll(&mut fds, Some(&PATIENCE.try_into().unwrap()));
                assert_ne!(ready, Ok(0), "a wake-up was lost");
                self.sleeps += 1;
            }
        }
    }

    fn send(&mut self, peer: Peer, bytes: &[u8]) {
        self.until(|node| node.try_send(peer, bytes).then_some(()));
    }

    fn receive(&mut self) -> (Peer, Vec<u8>) {
        match self.until(|node| node.device.poll()) {
            Event::Message(message) => self.node.open(message),
            event => panic!("expected a message, not {event:?}"),
        }
    }
}

/// Sweeps the moment of a send across the other end's falling asleep.
fn dawdle(round: usize) {
    let start = Instant::now();
    while start.elapsed() < Duration::from_nanos(round as u64 * 37 % 20_000) {}
}

#[test]
fn a_message_wakes_its_receiver() {
    wake_with_messages(&[]);
}

#[test]
fn a_message_from_the_network_wakes_its_receiver() {
    wake_with_messages(NETWORK);
}

#[test]
fn a_message_through_rxm_wakes_its_receiver() {
    wake_with_messages(RXM);
}

fn wake_with_messages(changes: Changes) {
    const ROUNDS: usize = 5000;
    let parent = move || {
        let mut sleeper = Sleeper::start(changes);
        let _echo = spawn(&sleeper.node);
        let (peer, _) = sleeper.receive();
        for round in 0..ROUNDS {
            dawdle(round);
            sleeper.send(peer, &round.to_le_bytes());
            assert_eq!(sleeper.receive().1, round.to_le_bytes());
        }
        assert!(sleeper.sleeps > 0, "the device never let its owner sleep");
    };
    two_sides(parent, |parent| {
        let mut echo = Sleeper::start(changes);
        let peer = echo.node.connect(&parent);
        echo.send(peer, b"ready");
        for round in 0.. {
            let (_, bytes) = echo.receive();
            dawdle(round * 3);
            echo.send(peer, &bytes);
        }
    });
}

#[test]
fn room_wakes_a_refused_sender() {
    wake_with_room(&[]);
}

#[test]
fn room_on_the_network_wakes_a_refused_sender() {
    wake_with_room(NETWORK);
}

fn wake_with_room(changes: Changes) {
    const COUNT: usize = 10_000;
    let parent = move || {
        let mut sender = Sleeper::start(changes);
        let _receiver = spawn(&sender.node);
        let (peer, _) = sender.receive();
        sender.sleeps = 0;
        (0..COUNT).for_each(|number| sender.send(peer, &numbered(number)));
        assert!(sender.sleeps > 0, "the device never let its owner sleep");
        assert_eq!(sender.receive().1, b"all there");
    };
    two_sides(parent, |parent| {
        let mut receiver = Node::start(changes);
        let peer = receiver.connect(&parent);
        receiver.send(peer, b"ready");
        for first in (0..COUNT).step_by(100) {
            thread::sleep(Duration::from_millis(1));
            receiver.expect_numbered(first..first + 100);
        }
        receiver.send(peer, b"all there");
        go_quiet();
    });
}

#[test]
fn a_peers_death_wakes_a_sleeper() {
    let parent = || {
        let mut sleeper = Sleeper::start(&[]);
        let child = spawn(&sleeper.node);
        sleeper.receive();
        let killer = thread::spawn(|| {
            thread::sleep(Duration::from_millis(50));
            drop(child);
        });
        let event = sleeper.until(|node| node.device.poll());
        assert!(matches!(event, Event::PeerGone(_, Error::PeerLost { .. })), "{event:?}");
        killer.join().unwrap();
    };
    two_sides(parent, |parent| {
        let mut node = Node::start(&[]);
        let peer = node.connect(&parent);
        node.send(peer, b"ready");
        go_quiet();
    });
}
