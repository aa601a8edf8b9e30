//! A device refuses work beyond its limits, and takes it again once there is room.

use bytelane::raw::Posted;
use bytelane::{Error, Peer, Result};
use bytelane_tests::limited;

use crate::node::{Node, numbered, wait_for};

const LIMIT: usize = 5;

fn post(sender: &mut Node, peer: Peer, number: usize) -> Result<Posted> {
    // SAFETY: the bytes are never freed.
    unsafe { sender.device.post_send(peer, 0, &[], numbered(number).leak(), number as u64) }
}

/// Fills a new receiver's inbox and then the sender's backlog. Returns the number that was refused.
fn post_to_the_limit(sender: &mut Node) -> (Node, Peer, usize) {
    let receiver = Node::start(&[]);
    let peer = sender.connect(&receiver.address());
    let sent = sender.fill(peer);
    for number in sent..sent + LIMIT {
        assert_eq!(post(sender, peer, number).unwrap(), Posted::Pending);
    }
    assert!(matches!(post(sender, peer, sent + LIMIT), Err(Error::Full)));
    (receiver, peer, sent + LIMIT)
}

/// Lets every operation end without polling its completion, and fills the queue again. Returns the
/// number that was refused.
fn drain_and_refill(sender: &mut Node, receiver: &mut Node, peer: Peer, sent: usize) -> usize {
    receiver.expect_numbered(0..sent);
    wait_for("a flush", || sender.device.flush(None).then_some(()));
    sender.fill(peer)
}

#[test]
fn descriptors_run_out_and_return_as_operations_end() {
    limited(|| {
        let mut sender = Node::start(&[("descriptors", &LIMIT.to_string())]);
        let (mut receiver, peer, sent) = post_to_the_limit(&mut sender);
        let next = drain_and_refill(&mut sender, &mut receiver, peer, sent);
        assert_eq!(post(&mut sender, peer, next).unwrap(), Posted::Pending);
        receiver.expect_numbered(0..next + 1);
    });
}

#[test]
fn the_completion_queue_fills_and_empties_only_by_polling() {
    limited(|| {
        let mut sender = Node::start(&[("completion_queue", &LIMIT.to_string())]);
        let (mut receiver, peer, sent) = post_to_the_limit(&mut sender);
        let next = drain_and_refill(&mut sender, &mut receiver, peer, sent);
        assert!(matches!(post(&mut sender, peer, next), Err(Error::Full)));
        for number in sent - LIMIT..sent {
            let completion = sender.completion();
            assert_eq!((completion.context, completion.result.unwrap()), (number as u64, 0));
        }
        assert_eq!(post(&mut sender, peer, next).unwrap(), Posted::Pending);
        receiver.expect_numbered(0..next + 1);
    });
}

#[test]
fn a_caller_that_takes_over_the_limit_is_not_refused() {
    limited(|| {
        let limit = LIMIT.to_string();
        let mut sender = Node::start(&[("descriptors", &limit), ("completion_queue", &limit)]);
        let (mut receiver, peer, next) = post_to_the_limit(&mut sender);
        assert_eq!(sender.device.take_over_limit(), LIMIT);
        assert_eq!(post(&mut sender, peer, next).unwrap(), Posted::Pending);
        receiver.expect_numbered(0..next + 1);
    });
}
