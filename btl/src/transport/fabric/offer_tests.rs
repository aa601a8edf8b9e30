//! Keys that travel with a request to send, between two transports with no engines, over loopback.

use std::collections::VecDeque;
use std::ptr::slice_from_raw_parts_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytelane_fabric::platform::Demands;
use bytelane_modex::{Cookie, Record};

use super::link::Link;
use super::rails::REGISTER_FROM;
use super::{Fabric, MAX_MESSAGE, Network};
use crate::memory::regions::{Exporter, Regions};
use crate::sys::Doorbell;
use crate::transport::{
    Directory, Host, Key, Label, Notice, Operation, OperationId, Outgoing, Remote, Route, Started,
    Transport, TransportId,
};
use crate::victim::{NETWORK, new_name, settings, wait_for};
use crate::{Address, DeviceName, Peer};

const PEER: Peer = Peer::FIRST;
const LEN: usize = 2 * REGISTER_FROM;
const REGION: Key = Key(Key::HOST_MARK);

struct OnePeer;

impl Directory for OnePeer {
    fn admit(&mut self, _: DeviceName, _: &Route) -> Peer {
        PEER
    }

    fn locate(&mut self, _: Peer, _: String) {}
}

struct End {
    fabric: Fabric,
    network: Network,
    notices: VecDeque<Notice>,
    messages: usize,
}

impl End {
    fn start(regions: Arc<Regions>, pins: bool) -> Self {
        let record = Record::new(new_name(), "here".into(), 1, Cookie::random().unwrap());
        let (values, doorbell) = (settings(NETWORK).values, Arc::new(Doorbell::new().unwrap()));
        let network = Network::start(
            &record,
            (&values, Demands::default()),
            1,
            regions,
            doorbell,
            Arc::default(),
        );
        let network = network.unwrap();
        let fabric = network.attach(0).unwrap();
        // TCP can register each range as a NIC must, and drops the connection at a stale key too.
        fabric.port.lock().rails.pins_nothing = !pins;
        Self { fabric, network, notices: VecDeque::new(), messages: 0 }
    }

    fn progress(&mut self) {
        let route = &Route::new(TransportId::Fabric, super::NAME, &self.fabric);
        let mut host = Host { route, peers: &mut OnePeer, notices: &mut self.notices };
        self.network.take_handshakes().into_iter().for_each(|it| self.fabric.accept(it, &mut host));
        self.fabric.progress(&mut host);
        while let Some(arrival) = self.fabric.receive(&mut host) {
            self.fabric.release(arrival.slot);
            self.messages += 1;
        }
    }

    fn link<T>(&self, look: impl FnOnce(&mut Link) -> T) -> T {
        look(self.fabric.port.lock().links.schedule(0))
    }

    fn frames_sent(&self) -> u32 {
        self.link(|link| link.next_out)
    }

    /// Returns once `to` has it.
    fn send(&mut self, to: &mut Self, bytes: &[u8]) {
        let (message, before) = (Outgoing::new(Label::from_bits(0), bytes, &[]), to.messages);
        let mut is_sent = false;
        wait_for(|| {
            is_sent = is_sent || self.fabric.send(PEER, &message);
            self.progress();
            to.progress();
            (to.messages > before).then_some(())
        });
    }
}

struct Pair {
    sender: End,
    receiver: End,
    memory: Vec<u8>,
}

/// A get that is under way.
struct Get {
    offset: usize,
    bytes: Vec<u8>,
    has_asked: bool,
}

impl Pair {
    /// The link has yet to be opened.
    fn start(pins: bool) -> Self {
        let memory = Vec::from_iter((0..251).map(|byte| byte as u8)).repeat(3 * LEN / 251 + 1);
        let (regions, start) = (Arc::<Regions>::default(), memory.as_ptr() as u64);
        regions.insert(Key::ADDRESS_SPACE, 0..u64::MAX, None);
        regions.insert(REGION, start..start + 2 * LEN as u64, None);
        let (mut sender, receiver) = (End::start(regions, pins), End::start(Arc::default(), pins));
        sender.fabric.connect(PEER, &Address::new(&receiver.network.record, 0).unwrap()).unwrap();
        let pair = Self { sender, receiver, memory };
        pair.set_budget(2 * LEN);
        pair
    }

    fn set_budget(&self, bytes: usize) {
        self.sender.fabric.port.lock().process.budget.0.store(bytes as u64, Ordering::Relaxed);
    }

    fn budget(&self) -> usize {
        self.sender.fabric.port.lock().process.budget.0.load(Ordering::Relaxed) as usize
    }

    fn at(&self, key: Key, offset: usize) -> Remote {
        Remote { key, address: self.memory[offset..].as_ptr() as u64 }
    }

    fn request_to_send(&mut self, start: Remote, len: usize) {
        self.sender.fabric.share_key(PEER, start, len);
        self.sender.send(&mut self.receiver, b"request to send");
    }

    fn finish(&mut self, start: Remote, len: usize) {
        self.receiver.send(&mut self.sender, b"finish");
        self.sender.fabric.withdraw_key(PEER, start, len);
    }

    fn try_get(&mut self, from: Remote, len: usize, is_rendezvous: bool) -> Option<Get> {
        let mut bytes = vec![0; len];
        let get = Operation::get(from, slice_from_raw_parts_mut(bytes.as_mut_ptr(), len));
        // SAFETY: the bytes are kept until `end_get` has seen the get finish.
        let started = unsafe {
            self.receiver.fabric.start(PEER, &get, OperationId { request: 0, is_rendezvous })
        };
        assert!(matches!(started, Started::Pending | Started::Unsupported), "{started:?}");
        let offset = (from.address - self.memory.as_ptr() as u64) as usize;
        let has_asked = self.receiver.link(|link| link.requests > 0);
        matches!(started, Started::Pending).then_some(Get { offset, bytes, has_asked })
    }

    /// Whether it had to ask for its key.
    fn end_get(&mut self, get: Get) -> bool {
        let notice = wait_for(|| {
            self.sender.progress();
            self.receiver.progress();
            self.receiver.notices.pop_front()
        });
        assert!(matches!(notice, Notice::Finished(_, Ok(_))));
        assert!(get.bytes == self.memory[get.offset..][..get.bytes.len()]);
        get.has_asked
    }

    fn get_asks(&mut self, from: Remote, len: usize) -> bool {
        let get = self.try_get(from, len, true).unwrap();
        self.end_get(get)
    }

    fn registered_ranges(&self) -> usize {
        self.sender.fabric.port.lock().exports.ranges.len()
    }
}

#[test]
fn a_long_message_takes_one_frame_each_way() {
    for pins in [false, true] {
        for key in [Key::ADDRESS_SPACE, REGION] {
            let mut pair = Pair::start(pins);
            for round in 1..=3 {
                let start = pair.at(key, round);
                pair.request_to_send(start, LEN);
                assert!(!pair.get_asks(start, LEN));
                pair.finish(start, LEN);
                let frames = [&pair.sender, &pair.receiver].map(End::frames_sent);
                assert_eq!(frames, [round as u32; 2], "{key:?}, pinning: {pins}");
                assert_eq!((pair.budget(), pair.registered_ranges()), (2 * LEN, 0));
            }
        }
    }
}

#[test]
fn a_key_waits_for_a_message_and_goes_only_if_it_is_needed() {
    let mut pair = Pair::start(true);
    let (region, plain) = (pair.at(REGION, 0), pair.at(Key::ADDRESS_SPACE, 0));
    pair.request_to_send(region, LEN);
    let queued = |pair: &mut Pair, start, len| {
        pair.sender.fabric.share_key(PEER, start, len);
        pair.sender.progress();
        let queued = pair.sender.link(|link| link.controls.len());
        pair.sender.fabric.withdraw_key(PEER, start, len);
        queued
    };
    pair.set_budget(LEN);
    assert_eq!(queued(&mut pair, region.offset(8), LEN), 0, "the peer holds it");
    assert_eq!(queued(&mut pair, plain, REGISTER_FROM - 1), 0, "it goes by messages");
    assert_eq!(queued(&mut pair, Remote { key: Key(5), ..region }, LEN), 0, "no such region");
    assert_eq!(queued(&mut pair, plain, LEN), 1);
    assert_eq!((pair.sender.link(|link| link.controls.len()), pair.sender.frames_sent()), (0, 1));
}

#[test]
fn a_key_goes_ahead_of_a_message_that_fills_its_frame() {
    let mut pair = Pair::start(true);
    let start = pair.at(Key::ADDRESS_SPACE, 0);
    pair.sender.fabric.share_key(PEER, start, LEN);
    pair.sender.send(&mut pair.receiver, &vec![0; MAX_MESSAGE]);
    assert!(!pair.get_asks(start, LEN));
}

#[test]
fn a_truncated_get_uses_the_key_or_goes_by_messages() {
    let mut pair = Pair::start(true);
    let start = pair.at(Key::ADDRESS_SPACE, 0);
    pair.request_to_send(start, LEN);
    assert!(!pair.get_asks(start, REGISTER_FROM));
    pair.finish(start, LEN);
    pair.request_to_send(start, LEN);
    assert!(pair.try_get(start, 100, true).is_none());
    pair.finish(start, LEN);
    assert_eq!((pair.budget(), pair.registered_ranges()), (2 * LEN, 0));
    assert!(pair.get_asks(start, LEN), "no use is left, even before the withdrawal comes");
}

#[test]
fn a_key_that_was_never_used_is_withdrawn() {
    let mut pair = Pair::start(true);
    let start = pair.at(Key::ADDRESS_SPACE, 0);
    pair.request_to_send(start, LEN);
    pair.finish(start, LEN);
    assert_eq!((pair.budget(), pair.sender.frames_sent()), (2 * LEN, 1));
    pair.sender.send(&mut pair.receiver, b"later");
    assert!(pair.get_asks(start, LEN));
}

#[test]
fn a_range_that_is_sent_many_times_is_registered_once_until_the_last() {
    const SENDS: usize = 2000;
    let mut pair = Pair::start(true);
    let start = pair.at(Key::ADDRESS_SPACE, 0);
    // Their keys fill several frames.
    (1..SENDS).for_each(|_| pair.sender.fabric.share_key(PEER, start, LEN));
    pair.request_to_send(start, LEN);
    (3..SENDS).for_each(|_| pair.sender.fabric.withdraw_key(PEER, start, LEN));
    for _ in 0..3 {
        assert_eq!(pair.budget(), LEN);
        assert!(!pair.get_asks(start, LEN));
        pair.finish(start, LEN);
    }
    assert_eq!((pair.budget(), pair.registered_ranges()), (2 * LEN, 0));
    pair.sender.send(&mut pair.receiver, b"later");
    assert!(pair.get_asks(start, LEN));
}

#[test]
fn a_get_never_takes_the_key_of_another_send_that_overlaps_its_own() {
    for [first, second] in [[LEN, REGISTER_FROM], [REGISTER_FROM, LEN]] {
        let mut pair = Pair::start(true);
        let start = pair.at(Key::ADDRESS_SPACE, 0);
        pair.request_to_send(start, first);
        pair.request_to_send(start, second);
        pair.finish(start, LEN);
        assert!(pair.get_asks(start, REGISTER_FROM));
    }
}

#[test]
fn a_get_that_is_no_rendezvous_leaves_the_key_alone() {
    let mut pair = Pair::start(true);
    let start = pair.at(Key::ADDRESS_SPACE, 0);
    pair.request_to_send(start, LEN);
    let get = pair.try_get(start, LEN, false).unwrap();
    pair.finish(start, LEN);
    assert!(pair.end_get(get));
}

#[test]
fn past_the_budget_a_get_asks() {
    let mut pair = Pair::start(true);
    let plain = [0, LEN, 2 * LEN].map(|offset| pair.at(Key::ADDRESS_SPACE, offset));
    let starts = [plain[0], plain[1], plain[2], pair.at(REGION, 0)];
    starts.iter().for_each(|&start| pair.request_to_send(start, LEN));
    assert_eq!(pair.budget(), 0);
    assert_eq!(starts.map(|start| pair.get_asks(start, LEN)), [false, false, true, true]);
    starts.iter().for_each(|&start| pair.finish(start, LEN));
    assert_eq!((pair.budget(), pair.registered_ranges()), (2 * LEN, 0));
}

#[test]
fn a_regions_offered_key_is_recalled() {
    let mut pair = Pair::start(true);
    let start = pair.at(REGION, 0);
    pair.request_to_send(start, LEN);
    pair.finish(start, LEN);
    let Pair { sender, receiver, .. } = &mut pair;
    std::thread::scope(|scope| {
        let recall = scope.spawn(|| sender.network.recall(REGION));
        wait_for(|| {
            receiver.progress();
            recall.is_finished().then_some(())
        });
    });
    assert!(pair.receiver.link(|link| link.keys.get(REGION).is_none()));
}

#[test]
fn losing_the_peer_ends_its_offers() {
    let mut pair = Pair::start(true);
    let start = pair.at(Key::ADDRESS_SPACE, 0);
    pair.request_to_send(start, LEN);
    pair.sender.link(|link| link.fail(&"cut off"));
    pair.sender.progress();
    assert!(matches!(pair.sender.notices.pop_front(), Some(Notice::Lost(..))));
    pair.sender.fabric.share_key(PEER, start, LEN);
    assert_eq!(pair.budget(), 2 * LEN);
    pair.sender.fabric.withdraw_key(PEER, start, LEN);
    pair.sender.network.leave();
    pair.sender.fabric.withdraw_key(PEER, start, LEN);
}
