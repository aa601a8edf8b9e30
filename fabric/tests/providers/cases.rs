//! What every provider must do.

use std::os::fd::AsRawFd;
use std::ptr::NonNull;

use bytelane_fabric::{
    AtomicOp, Buffer, Code, Domain, Endpoint, Error, Offer, Posted, Waiting, Width,
};

use crate::rig::{Memory, Pair, Side, context};

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|i| (i % 251) as u8 + 1).collect()
}

pub fn offers_describe_loopback(offer: &Offer) {
    let limits = offer.limits();
    assert_eq!(offer.domain(), "lo");
    assert_eq!(offer.address().len(), size_of::<libc::sockaddr_in>());
    assert!(limits.max_inject >= 8 && limits.max_transfer >= 1 << 20, "{limits:?}");
    assert!(limits.transmit_depth >= 64 && limits.receive_depth >= 64, "{limits:?}");
    assert!(!limits.needs_local_registration);
}

pub fn messages_arrive_in_order(offer: &Offer) {
    const ROOM: usize = 1 << 20;
    let lengths = [1, ROOM, 0, 20_000, 300];
    let mut pair = Pair::open(offer, Waiting::Poll);
    let (peer, source) = (pair.peer, pair.origin.memory(&pattern(ROOM), 1));
    let inboxes = lengths.map(|len| pair.target.memory(&vec![0; ROOM], len as u64));
    let receives = inboxes.each_ref().map(|inbox| pair.target.post_receive(inbox.whole()));
    for len in lengths {
        let (from, context) = (source.region.buffer(0..len).unwrap(), context());
        // SAFETY: the memory and context are leaked, and the region outlasts the sends.
        pair.post(|endpoint| unsafe { endpoint.send(peer, from, context) });
    }
    for ((len, inbox), receive) in lengths.into_iter().zip(&inboxes).zip(receives) {
        assert_eq!(pair.received(receive), len);
        assert!(inbox.contents()[..len] == pattern(len));
    }
    pair.until(|pair| pair.origin.completed.len() == lengths.len());
    assert!(pair.origin.completed.iter().all(|send| send.received().is_none()));
}

pub fn injects_are_copied_and_bounded(offer: &Offer) {
    let limit = offer.limits().max_inject;
    let mut pair = Pair::open(offer, Waiting::Poll);
    let inbox = vec![0_u8; limit].leak() as *mut [u8];
    let receive = pair.target.post_receive(Buffer::unregistered(inbox));
    let mut message = pattern(limit);
    pair.inject(&message);
    message.fill(0);
    assert_eq!(pair.received(receive), limit);
    // SAFETY: the receive has ended.
    assert_eq!(unsafe { &*inbox }, pattern(limit));
    assert!(pair.origin.completed.is_empty());

    // SAFETY: the peer is from the origin's address vector.
    let refused = unsafe { pair.origin.endpoint.inject(pair.peer, &pattern(limit + 1)) };
    assert_eq!(refused, Err(Error::TooLong { len: limit + 1, limit }));
}

pub fn a_long_message_is_a_truncation_failure(offer: &Offer) {
    let mut pair = Pair::open(offer, Waiting::Poll);
    let inbox = pair.target.memory(&[0; 32], 1);
    let receive = pair.target.post_receive(inbox.region.buffer(0..8).unwrap());
    pair.inject(&pattern(32));
    pair.until(|pair| !pair.target.failed.is_empty());
    let failure = pair.target.failed[0];
    assert_eq!(failure.code, Code::TRUNCATED);
    assert!(failure.code.to_string().contains("Truncation"), "{}", failure.code);
    assert_eq!(failure.context, Some(NonNull::from(&*receive)));
    assert_eq!(inbox.contents()[8..], [0; 24]);
}

pub fn a_canceled_receive_ends_as_a_failure(offer: &Offer) {
    let mut pair = Pair::open(offer, Waiting::Poll);
    let inbox = pair.target.memory(&[0; 8], 1);
    let receive = pair.target.post_receive(inbox.whole());
    // SAFETY: nothing was sent, so the receive has not ended.
    unsafe { pair.target.endpoint.cancel(receive) }.unwrap();
    pair.until(|pair| !pair.target.failed.is_empty());
    assert_eq!(pair.target.failed[0].code, Code::CANCELED);
    assert_eq!(pair.target.failed[0].context, Some(NonNull::from(&*receive)));
}

pub fn a_completed_write_is_visible(offer: &Offer) {
    let mut pair = Pair::open(offer, Waiting::Poll);
    for len in [8, 1 << 20] {
        let source = pair.origin.memory(&pattern(len), 1);
        let window = pair.target.memory(&vec![0; len + 32], 2);
        let (to, context) = (window.at(pair.peer, 16), context());
        // SAFETY: the memory and context are leaked, and the regions outlast the write.
        pair.post(|endpoint| unsafe { endpoint.write(to, source.whole(), context) });
        for _ in 0..100 {
            pair.origin.progress();
        }
        assert!(pair.origin.completion(context).is_none(), "completed before the target ran");
        pair.until(|pair| pair.origin.completion(context).is_some());
        assert!(window.contents() == [vec![0; 16], pattern(len), vec![0; 16]].concat());
    }
}

pub fn a_read_fetches(offer: &Offer) {
    let mut pair = Pair::open(offer, Waiting::Poll);
    for len in [8, 1 << 20] {
        let copy = pair.origin.memory(&vec![0; len], 1);
        let window = pair.target.memory(&pattern(len + 5), 2);
        let from = window.at(pair.peer, 5);
        // SAFETY: the memory and context are leaked, and the regions outlast the read.
        pair.perform(|endpoint, context| unsafe { endpoint.read(from, copy.whole(), context) });
        assert!(copy.contents() == pattern(len + 5)[5..]);
    }
}

pub fn atomics_work_where_the_probe_says(offer: &Offer) {
    const OLD: u32 = 0b1100;
    const OPERAND: u32 = 0b1010;
    let mut pair = Pair::open(offer, Waiting::Poll);
    assert_eq!(offer.limits().claims_atomics, offer.provider() != "tcp");
    for width in [Width::U32, Width::U64] {
        let word = |value: u32| match width {
            Width::U32 => value.to_ne_bytes().to_vec(),
            _ => u64::from(value).to_ne_bytes().to_vec(),
        };
        for (op, expected, new) in [
            (AtomicOp::Add, 0, OLD + OPERAND),
            (AtomicOp::And, 0, OLD & OPERAND),
            (AtomicOp::Or, 0, OLD | OPERAND),
            (AtomicOp::Xor, 0, OLD ^ OPERAND),
            (AtomicOp::Swap, 0, OPERAND),
            (AtomicOp::CompareSwap, OLD, OPERAND),
            (AtomicOp::CompareSwap, OLD + 1, OLD),
        ] {
            let supported = pair.origin.endpoint.supports(op, width);
            assert_eq!(supported, offer.limits().has_cpu_atomics, "{op:?} {width:?}");
            if !supported {
                continue;
            }
            let words = pair.origin.memory(&[OPERAND, expected, 0].map(word).concat(), 1);
            let window = pair.target.memory(&[7, OLD, 7].map(word).concat(), 2);
            let target = window.at(pair.peer, word(0).len() as u64);
            // SAFETY: the memory is leaked and aligned, and the regions outlast the atomic.
            pair.perform(|endpoint, context| unsafe {
                endpoint.atomic(target, op, width, words.whole(), context)
            });
            assert_eq!(words.contents(), [OPERAND, expected, OLD].map(word).concat(), "{op:?}");
            assert_eq!(window.contents(), [7, new, 7].map(word).concat(), "{op:?}");
        }
    }
}

pub fn keys_are_unique(offer: &Offer) {
    let side = Side::open(offer, Waiting::Poll);
    let first = side.memory(&[0; 8], 77);
    assert_eq!((first.region.key(), first.region.base()), (77, 0));
    let clash = Memory::new(&side.endpoint, &[0; 8], 77).err();
    assert_eq!(clash, Some(Error::Call { call: "fi_mr_reg", code: Code::KEY_IN_USE }));
    drop(first);
    assert_eq!(side.memory(&[0; 8], 77).region.key(), 77);
}

pub fn the_descriptor_wakes_a_sleeper(offer: &Offer) {
    assert!(Side::open(offer, Waiting::Poll).queue.wait_fd().is_none());
    let mut pair = Pair::open(offer, Waiting::Sleep);
    if offer.provider() == "sockets" {
        // It has a descriptor only under automatic progress.
        assert!(pair.target.queue.wait_fd().is_none());
        assert_eq!(pair.target.queue.try_wait(), Ok(false));
        return;
    }
    let fd = pair.target.queue.wait_fd().unwrap().as_raw_fd();
    let readable = |milliseconds| {
        let mut entry = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
        // SAFETY: there is one entry.
        unsafe { libc::poll(&mut entry, 1, milliseconds) == 1 }
    };
    let inbox = pair.target.memory(&[0; 8], 1);
    let connecting = pair.target.post_receive(inbox.whole());
    pair.inject(b"connect");
    pair.received(connecting);

    let waking = pair.target.post_receive(inbox.whole());
    while !pair.target.queue.try_wait().unwrap() || readable(20) {
        pair.target.progress();
    }
    // SAFETY: the peer is from the origin's address vector.
    assert_eq!(unsafe { pair.origin.endpoint.inject(pair.peer, b"wake") }, Ok(Posted::Accepted));
    let woken = (0..200).any(|_| {
        pair.origin.progress();
        readable(10)
    });
    assert!(woken);
    assert_eq!(pair.received(waking), 4);

    // A send that has completed, but is still unread, must keep its owner awake.
    let (peer, source) = (pair.peer, pair.origin.memory(b"sent", 1));
    let receive = pair.target.post_receive(inbox.whole());
    // SAFETY: the memory and context are leaked, and the region outlasts the send.
    let posted = unsafe { pair.origin.endpoint.send(peer, source.whole(), context()) };
    assert_eq!(posted, Ok(Posted::Accepted));
    while pair.target.completion(receive).is_none() {
        pair.target.progress();
    }
    assert_eq!(pair.origin.queue.try_wait(), Ok(false));
    pair.until(|pair| !pair.origin.completed.is_empty());
}

pub fn misuse_is_refused(offer: &Offer) {
    let pair = Pair::open(offer, Waiting::Poll);
    let Side { endpoint, peers, queue, .. } = &pair.origin;
    let name = endpoint.name().unwrap();
    for malformed in [&[][..], &name[..7], &name.repeat(20), &[&[0, 0], &name[2..]].concat()] {
        assert!(matches!(peers.insert(malformed), Err(Error::Invalid(_))));
    }
    let stranger = Domain::open(offer).unwrap();
    assert!(matches!(Endpoint::open(&stranger, peers, queue), Err(Error::Invalid(_))));
    assert!(matches!(Memory::new(endpoint, &[0; 8], u64::MAX), Err(Error::Invalid(_))));
    assert!(pair.origin.memory(&[0; 8], 1).region.buffer(1..9).is_none());
}

/// A close out of order is refused by the provider, which fails an assertion in the handle.
pub fn handles_drop_in_any_order(offer: &Offer) {
    let Side { endpoint, peers, queue, .. } = Side::open(offer, Waiting::Sleep);
    let name = endpoint.name().unwrap();
    drop((queue, peers));
    let memory = Memory::new(&endpoint, &[0; 8], 1).unwrap();
    assert_eq!(endpoint.name().unwrap(), name);
    drop(endpoint);
    drop(memory);
}
