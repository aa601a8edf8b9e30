//! Shared memory stays bounded as a job grows.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{fs, thread};

use bytelane::Address;
use bytelane_tests::Child;
use rustix::param::page_size;
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::node::{Node, numbered};
use crate::process::{go_quiet, spawn, two_sides};

/// The memory behind the shared files that a process holds open, which are those that it made.
fn shared_bytes(process: &Child) -> u64 {
    let files = fs::read_dir(format!("/proc/{}/fd", process.id())).unwrap();
    let by_inode: HashMap<_, _> = files
        .map(|file| file.unwrap().path())
        .filter(|path| fs::read_link(path).is_ok_and(|to| to.to_string_lossy().contains("memfd:")))
        .map(|path| fs::metadata(path).unwrap())
        .map(|file| (file.ino(), file.blocks() * 512))
        .collect();
    by_inode.values().sum()
}

fn address_space() -> u64 {
    let pages = fs::read_to_string("/proc/self/statm").unwrap();
    pages.split(' ').next().unwrap().parse::<u64>().unwrap() * page_size() as u64
}

/// Open MPI's own transport takes 4 MiB for each local rank.
#[test]
fn under_a_limit_on_addresses_an_engine_and_a_peer_take_under_8_mib() {
    let parent = || {
        let mut node = Node::start(&[]);
        let _child = spawn(&node);
        let taken = u64::from_ne_bytes(node.receive().1.try_into().unwrap());
        assert!(taken < 8 << 20, "{taken} bytes");
    };
    two_sides(parent, |parent| {
        setrlimit(Resource::As, Rlimit { current: Some(1 << 30), maximum: None }).unwrap();
        // The harness's threads may still be reserving theirs.
        thread::sleep(Duration::from_millis(100));
        let before = address_space();
        let mut node = Node::start(&[]);
        let peer = node.connect(&parent);
        // Likewise the service thread.
        thread::sleep(Duration::from_millis(100));
        node.send(peer, &(address_space() - before).to_ne_bytes());
        go_quiet();
    });
}

#[test]
fn a_device_with_forty_busy_peers_shares_at_most_8_mib() {
    let parent = || {
        let mut peers = Node::with_devices(40, &[]);
        let hub = spawn(&peers[0]);
        let address = Address::from_token(&peers[0].receive().1).unwrap();
        let at_first = shared_bytes(&hub);
        for node in &mut peers {
            let peer = node.connect(&address);
            // Enough to earn a private ring and go all the way round it.
            for number in 0..64 {
                node.send(peer, &numbered(number));
                node.expect_numbered(number..number + 1);
            }
        }
        let at_last = shared_bytes(&hub);
        assert!(0 < at_first && at_first < at_last, "{at_first} bytes, then {at_last}");
        assert!(at_last <= 8 << 20, "{at_last} bytes");
    };
    two_sides(parent, |parent| {
        let mut hub = Node::start(&[]);
        let peer = hub.connect(&parent);
        hub.send(peer, &hub.address().to_token());
        loop {
            let (peer, bytes) = hub.receive();
            hub.send(peer, &bytes);
        }
    });
}
