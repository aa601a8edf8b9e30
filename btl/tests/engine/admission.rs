//! Only those who know a process's cookie get in.

use bytelane::modex::Cookie;
use bytelane::raw::{Event, Posted};
use bytelane::{Address, Error};
use bytelane_tests::limited;

use crate::node::Node;

#[test]
fn a_caller_with_the_wrong_cookie_is_refused_and_told_why() {
    limited(|| {
        let (mut host, mut stranger) = (Node::start(&[]), Node::start(&[]));
        let mut record = host.engine.record().clone();
        let mut cookie = *record.cookie.as_bytes();
        cookie[15] ^= 1;
        record.cookie = Cookie::from_bytes(cookie);
        let peer = stranger.connect(&Address::new(&record, 0).unwrap());

        // SAFETY: the bytes are static.
        let posted = unsafe { stranger.device.post_send(peer, 0, &[], b"stranger", 0) };
        assert_eq!(posted.unwrap(), Posted::Pending);
        let Event::PeerGone(_, why) = stranger.event() else { panic!("it was let in") };
        assert!(why.to_string().contains("cookie"), "{why}");
        assert!(matches!(stranger.completion().result, Err(Error::PeerLost { .. })));
        assert!(host.device.poll().is_none() && host.engine.report().is_empty());

        let mut member = Node::start(&[]);
        let peer = member.connect(&host.address());
        member.send(peer, b"member");
        assert_eq!(host.receive().1, b"member");
    });
}
