//! A peer that runs another version, which is a copy of this program with its number changed.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use bytelane::Address;
use bytelane::raw::Event;
use bytelane_tests::test_name;

use crate::node::{Changes, NETWORK, Node, wait_for};
use crate::process::{spawn_with, two_sides};

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn other_version() -> String {
    VERSION.replace(|digit: char| digit.is_ascii_digit(), "9")
}

fn copy_as_other_version(copy: &Path) {
    let mut bytes = fs::read(env::current_exe().unwrap()).unwrap();
    let mut from = 0;
    while let Some(found) = memchr::memmem::find(&bytes[from..], VERSION.as_bytes()) {
        from += found + VERSION.len();
        bytes[from - VERSION.len()..from].copy_from_slice(other_version().as_bytes());
    }
    // By another process, since a child that a test forks could keep the file open for writing.
    let data = copy.with_extension("data");
    fs::write(&data, bytes).unwrap();
    assert!(Command::new("cp").args([&data, copy]).status().unwrap().success());
    fs::set_permissions(copy, fs::Permissions::from_mode(0o755)).unwrap();
    fs::remove_file(data).unwrap();
}

fn is_refused(changes: Changes) {
    let parent = move || {
        let (mut node, mut friend) = (Node::start(changes), Node::start(changes));
        let copy = Path::new(env!("CARGO_TARGET_TMPDIR")).join(test_name().replace("::", "-"));
        copy_as_other_version(&copy);
        let mut child = spawn_with(Command::new(&copy), &node);
        assert!(child.wait().success());
        fs::remove_file(copy).unwrap();

        let peer = friend.connect(&node.address());
        friend.send(peer, b"still in business");
        let message = wait_for("a message", || match node.device.poll()? {
            Event::Message(message) => Some(message),
            _ => None,
        });
        assert_eq!(node.open(message).1, b"still in business");
    };
    two_sides(parent, |parent: Address| {
        let mut node = Node::start(changes);
        let peer = node.connect(&parent);
        let error = wait_for("the refusal", || {
            node.device.poll();
            let refusal = node.device.send(peer, 0, &[], b"hello").unwrap_err();
            Some(refusal.to_string()).filter(|text| !text.contains("queue is full"))
        });
        // Here the numbers have changed, so the parent's is the one that is not this copy's.
        let versions =
            Vec::from_iter(error.split("bytelane ").skip(1).map(|rest| &rest[..VERSION.len()]));
        assert!(
            versions.len() == 2 && versions[0] != versions[1] && versions.contains(&VERSION),
            "{error}"
        );
    });
}

#[test]
fn on_this_node() {
    is_refused(&[]);
}

#[test]
fn on_the_network() {
    is_refused(NETWORK);
}
