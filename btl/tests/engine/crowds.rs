//! Many peers on one node.

use std::fs;
use std::time::{Duration, Instant};

use bytelane::raw::Event;
use bytelane::{Address, Error, Peer};
use bytelane_tests::{Child, limited};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::node::{Node, numbered, wait_for};
use crate::process::{go_quiet, spawn, two_sides};

/// A child that has two devices, and says where the unopened one is.
fn introduce_and_go_quiet(parent: Address) {
    let mut node = Node::first_of(2, &[]);
    let peer = node.connect(&parent);
    node.send(peer, &Address::new(node.engine.record(), 1).unwrap().to_token());
    go_quiet();
}

fn children(parent: &mut Node, count: usize) -> Vec<(Child, Peer, Address)> {
    let child = |_| {
        let child = spawn(parent);
        let (peer, token) = parent.receive();
        (child, peer, Address::from_token(&token).unwrap())
    };
    (0..count).map(child).collect()
}

#[test]
fn a_death_is_noticed_in_two_seconds_though_all_others_are_stopped() {
    let parent = || {
        let mut node = Node::start(&[]);
        let mut children = children(&mut node, 40);
        children.iter().for_each(|(child, ..)| child.stop());
        for _ in 0..2 {
            let (child, peer, _) = children.swap_remove(17);
            drop(child);
            let start = Instant::now();
            let event = node.event();
            assert!(matches!(event, Event::PeerGone(gone, Error::PeerLost { .. }) if gone == peer));
            assert!(start.elapsed() < Duration::from_secs(2), "{:?}", start.elapsed());
        }
    };
    two_sides(parent, introduce_and_go_quiet);
}

#[test]
fn calls_to_stopped_peers_hold_up_no_other_and_are_answered_later() {
    let parent = || {
        let mut node = Node::start(&[]);
        let children = children(&mut node, 7);
        let peers = Vec::from_iter(children.iter().map(|child| node.connect(&child.2)));
        for ((child, ..), &peer) in children.iter().zip(&peers).skip(1) {
            child.stop();
            assert!(!node.try_send(peer, b"early"));
        }
        node.send(peers[0], b"past them");
        for ((child, ..), &peer) in children.iter().zip(&peers).skip(1) {
            child.resume();
            node.send(peer, b"late");
        }
        assert!(node.device.poll().is_none());
    };
    two_sides(parent, introduce_and_go_quiet);
}

#[test]
fn a_device_takes_two_descriptors_whatever_its_peers() {
    let parent = || {
        let mut parent = Node::start(&[]);
        let _child = spawn(&parent);
        let counts = parent.receive().1;
        assert_eq!(usize::from(counts[1] - counts[0]), 2 * 15);
    };
    two_sides(parent, |parent| {
        let count = || fs::read_dir("/proc/self/fd").unwrap().count() as u8;
        let first = Node::first_of(16, &[]);
        let (engine, before) = (first.engine.clone(), count());
        let node = |index| Node { engine: engine.clone(), device: engine.device(index).unwrap() };
        let mut nodes = Vec::from_iter([first].into_iter().chain((1..16).map(node)));
        for (from, to) in (0..16).flat_map(|from| (0..16).map(move |to| (from, to))) {
            let address = nodes[to].address();
            let peer = nodes[from].connect(&address);
            nodes[from].send(peer, b"hello");
            assert_eq!(nodes[to].receive().1, b"hello");
        }
        let peer = nodes[0].connect(&parent);
        nodes[0].send(peer, &[before, count()]);
        go_quiet();
    });
}

fn has_private_ring(writer: &Node) -> bool {
    let mut routes = writer.engine.report().into_iter();
    routes.any(|it| it.device == writer.device.name() && it.details.contains("private ring"))
}

/// Two rings go round five writers, none of which polls.
#[test]
fn idle_rings_go_to_busy_writers_and_messages_keep_their_order() {
    limited(|| {
        let mut reader = Node::start(&[("private_rings", "2")]);
        let mut writers = Node::with_devices(5, &[]);
        let mut sent = [0; 5];
        for index in (0..5).cycle().take(60) {
            let peer = writers[index].connect(&reader.address());
            wait_for("a ring", || {
                writers[index].send(peer, &numbered(sent[index]));
                reader.expect_numbered(sent[index]..sent[index] + 1);
                sent[index] += 1;
                has_private_ring(&writers[index]).then_some(())
            });
            let holders = || writers.iter().filter(|writer| has_private_ring(writer)).count();
            wait_for("the recall", || (holders() <= 2).then_some(()));
        }
    });
}

/// Five writers, of which the first and the last will share an inbox. The first `met` have each had a
/// message received.
fn five_writers(reader: &mut Node, met: usize) -> (Vec<Node>, Vec<Peer>) {
    let mut writers = Node::with_devices(5, &[]);
    let peers = Vec::from_iter(writers.iter_mut().map(|it| it.connect(&reader.address())));
    for (writer, &peer) in writers.iter_mut().zip(&peers).take(met) {
        writer.send(peer, b"");
        reader.receive();
    }
    (writers, peers)
}

#[test]
fn what_is_left_in_a_recalled_ring_comes_before_later_messages() {
    limited(|| {
        let mut reader = Node::start(&[("private_rings", "1")]);
        // The reader is then busy with the inbox that these two share.
        let (mut writers, peers) = five_writers(&mut reader, 5);
        let ([idle, .., busy], &[from_idle, .., from_busy]) = (&mut writers[..], &peers[..]) else {
            unreachable!()
        };
        for _ in 0..20 {
            idle.send(from_idle, b"");
            reader.receive();
        }
        // The recall is made as its 128th is read.
        (1..128).for_each(|_| busy.send(from_busy, b""));
        (1..127).for_each(|_| drop(reader.receive()));
        (0..3).for_each(|number| idle.send(from_idle, &numbered(number)));
        assert_eq!(reader.receive().1, b"");
        wait_for("the recall", || (!has_private_ring(idle)).then_some(()));
        (3..6).for_each(|number| idle.send(from_idle, &numbered(number)));
        reader.expect_numbered(0..6);
    });
}

#[test]
fn room_in_an_inbox_wakes_a_writer_that_the_reader_has_not_met() {
    limited(|| {
        let mut reader = Node::start(&[("private_rings", "0")]);
        let (mut writers, peers) = five_writers(&mut reader, 4);
        while writers[0].try_send(peers[0], b"") {}
        let held = Vec::from_iter(std::iter::from_fn(|| reader.device.poll()));
        let late = &mut writers[4];
        wait_for("sleep", || (!late.try_send(peers[4], b"") && late.device.arm()).then_some(()));
        for event in held {
            let Event::Message(message) = event else { panic!("unexpected {event:?}") };
            reader.open(message);
        }
        let mut waited = [PollFd::new(&late.device, PollFlags::IN)];
        assert_eq!(poll(&mut waited, Some(&Timespec::default())), Ok(1));
    });
}

/// The reader has no descriptor left to open the writer's files with.
#[test]
fn a_writer_is_told_if_the_reader_cannot_connect_in_return() {
    let parent = || {
        let mut writer = Node::start(&[]);
        let mut first = Node::start(&[]);
        let mut child = spawn(&first);
        let peer = writer.connect(&Address::from_token(&first.receive().1).unwrap());
        let error = wait_for("the refusal", || {
            writer.device.poll();
            writer.device.send(peer, 0, &[], b"").err().filter(|it| !matches!(it, Error::Full))
        });
        assert!(error.to_string().contains("could not connect in return"), "{error}");
        drop(writer);
        assert!(child.wait().success());
    };
    two_sides(parent, |parent| {
        let mut reader = Node::start(&[]);
        let peer = reader.connect(&parent);
        setrlimit(Resource::Nofile, Rlimit { current: Some(3), maximum: Some(3) }).unwrap();
        reader.send(peer, &reader.address().to_token());
        let why = wait_for("the failure", || match reader.device.poll()? {
            Event::Message(message) => Some(reader.open(message)).and(None),
            Event::PeerGone(_, why) => Some(why),
            event => panic!("unexpected {event:?}"),
        });
        assert!(why.to_string().contains("`ulimit -n`"), "{why}");
        // Nothing more of the writer's is delivered, and nothing of it keeps the reader awake.
        let start = Instant::now();
        while start.elapsed() < Duration::from_millis(500) {
            assert!(reader.device.poll().is_none());
        }
        wait_for("sleep", || (reader.device.poll().is_none() && reader.device.arm()).then_some(()));
    });
}
