//! A peer that has the cookie sends malformed frames and handshakes, over loopback.

use std::sync::Arc;

use bytelane_fabric::platform::Demands;
use bytelane_modex::{Cookie, Record};
use zerocopy::{FromZeros, IntoBytes};

use super::link::LinkId;
use super::wire::{
    Control, Handshake, HandshakeHead, Header, KeyRequest, NicPair, RecordHead, RemoteKey,
};
use super::{Fabric, MAX_MESSAGE, Network};
use crate::raw::Event;
use crate::sys::Doorbell;
use crate::transport::{Key, Label, Transport, VERSION};
use crate::victim::{NETWORK, Victim, new_name, settings, wait_for};
use crate::{Address, DeviceName, Peer};

const PLAIN: Label = Label { channel: 0, tag: 0 };

/// The transport with no engine over it. While its link is open, the victim waits for it to leave.
struct Impostor {
    fabric: Fabric,
    _network: Network,
    link: LinkId,
}

impl Impostor {
    fn of(victim: &Address) -> Self {
        let record = Record::new(new_name(), "here".into(), 1, Cookie::random().unwrap());
        let values = settings(NETWORK).values;
        let wishes = (&values, Demands::default());
        let doorbell = Arc::new(Doorbell::new().unwrap());
        let network =
            Network::start(&record, wishes, 1, Arc::default(), doorbell, Arc::default()).unwrap();
        let mut fabric = network.attach(0).unwrap();
        fabric.connect(Peer::FIRST, victim).unwrap();
        let link = fabric.use_link(Peer::FIRST).unwrap();
        let mut port = fabric.port.lock();
        port.connect(link);
        let answer = wait_for(|| {
            port.progress();
            network.take_handshakes().pop()
        });
        port.accept(link, &answer);
        // Answers to what it never really asked would end the link here.
        port.links[link].secret ^= 1;
        drop(port);
        Self { fabric, _network: network, link }
    }

    /// The header of the link's next frame.
    fn header(&self) -> Header {
        let link = &mut self.fabric.port.lock().links[self.link];
        let to = link.far.filter(|_| link.is_open()).expect("the link is open");
        link.next_out += 1;
        Header {
            to,
            sequence: (link.next_out - 1).into(),
            released: 0.into(),
            acknowledged: 0.into(),
        }
    }

    fn send_bytes(&self, bytes: Vec<u8>) {
        let mut port = self.fabric.port.lock();
        port.links.schedule(self.link).handshakes.push_back(bytes);
        wait_for(|| {
            port.progress();
            (!port.is_stalled() && port.links[self.link].frames == 0).then_some(())
        });
    }

    /// It hears nothing, so it does not wait for the answer to its disconnect.
    fn leave(self) {
        let mut port = self.fabric.port.lock();
        wait_for(|| {
            port.disconnect_all();
            let link = &port.links[self.link];
            (link.has_disconnected && link.frames == 0).then_some(())
        });
    }

    fn send(&self, header: Header, records: &[u8]) {
        self.send_bytes([header.as_bytes(), records].concat());
    }
}

fn record(label: Label, bytes: &[u8]) -> Vec<u8> {
    [RecordHead::new(label, bytes.len()).as_bytes(), bytes].concat()
}

#[test]
fn a_malformed_frame_is_a_fault_and_ends_its_link() {
    let mut victim = Victim::start(NETWORK);
    let control =
        |tag, len| record(Label { channel: Label::TRANSPORT_CHANNEL, tag }, &vec![0; len]);
    let (key, remote_key) = (Key(1), RemoteKey { len: 8, ..RemoteKey::default() });
    let region_key = |remote_key| Control::RegionKey { key, remote_key }.encode(record);
    for (released, records) in [
        (0, vec![0; 7]),
        (0, record(PLAIN, b"four")[..11].to_vec()),
        (0, RecordHead::new(PLAIN, u32::MAX as usize).as_bytes().to_vec()),
        (0, control(9, 0)),
        (0, control(2, 31)),
        (0, Control::KeyReply { transfer: 0, remote_key: RemoteKey::default() }.encode(record)),
        (0, Control::NoSuchRegion { transfer: 0 }.encode(record)),
        (0, region_key(RemoteKey::default())),
        (0, region_key(RemoteKey { start: u64::MAX, ..remote_key })),
        (0, region_key(remote_key).repeat(2)),
        (0, Control::RangeKey { offer: 1, key, remote_key }.encode(record)),
        // Credit for messages that were never sent.
        (1, vec![]),
        (u32::MAX, vec![]),
    ] {
        let impostor = Impostor::of(&victim.address());
        impostor.send(Header { released: released.into(), ..impostor.header() }, &records);
        victim.expect_fault("frame from");
    }
    victim.assert_unharmed();
}

#[test]
fn a_peer_that_overdraws_its_credit_is_a_fault() {
    let mut victim = Victim::start(NETWORK);
    let impostor = Impostor::of(&victim.address());
    let empty_messages = record(PLAIN, &[]).repeat(MAX_MESSAGE / size_of::<RecordHead>() + 1);
    impostor.send(impostor.header(), &empty_messages);
    victim.expect_fault("frame from");
    victim.assert_unharmed();
}

#[test]
fn a_frame_of_no_link_is_dropped() {
    let mut victim = Victim::start(NETWORK);
    let impostor = Impostor::of(&victim.address());
    let header = impostor.header();
    let frame = [header.as_bytes(), &record(PLAIN, b"stray")].concat();
    // The link's number and secret, and the top of the sequence number.
    for at in [0, 3, 4, 11, 15] {
        let mut stray = frame.clone();
        stray[at] ^= 0x80;
        impostor.send_bytes(stray);
    }
    impostor.send_bytes(frame[..size_of::<Header>() - 1].to_vec());
    impostor.send(header, &record(PLAIN, b"true"));
    assert_eq!(wait_for(|| victim.poll()).unwrap(), b"true");
    impostor.leave();
    victim.assert_unharmed();
}

#[test]
fn a_frame_that_never_comes_ends_its_link() {
    let mut victim = Victim::start(&[NETWORK, &[("peer_timeout", "400ms")]].concat());
    let impostor = Impostor::of(&victim.address());
    let _missing = impostor.header();
    let event = wait_for(|| {
        impostor.send(impostor.header(), &[]);
        std::thread::sleep(std::time::Duration::from_millis(10));
        victim.device.poll()
    });
    let Event::PeerGone(_, why) = event else { panic!("{event:?}") };
    assert!(why.to_string().contains("connection broke"), "{why}");
    victim.assert_unharmed();
}

#[test]
fn a_handshake_with_no_way_back_loses_only_its_sender() {
    let mut victim = Victim::start(NETWORK);
    let (address, impostor) = (victim.address(), Impostor::of(&victim.address()));
    let own = impostor.fabric.port.lock().rails[0].name.clone();
    for (receivers_nic, endpoint) in [(200, &own[..]), (0, &own[..1]), (0, &own.repeat(9))] {
        let from = DeviceName { process: new_name(), index: 0 };
        let head = HandshakeHead {
            receivers_cookie: *address.cookie().as_bytes(),
            to: address.device().into(),
            from: from.into(),
            ..HandshakeHead::new_zeroed()
        };
        let pairs =
            vec![NicPair { receivers_nic, endpoint: endpoint.to_vec(), ..NicPair::default() }];
        let handshake = Handshake { head, version: VERSION.into(), host: "here".into(), pairs };
        impostor.send_bytes(handshake.to_bytes());
        let Event::PeerGone(peer, _) = wait_for(|| victim.device.poll()) else {
            panic!("it was let in")
        };
        assert_eq!(victim.device.peer_name(peer), from);
    }
    impostor.leave();
    victim.assert_unharmed();
}

#[test]
fn fuzzed_control_messages_are_taken_or_end_their_link() {
    let mut victim = Victim::start(NETWORK);
    let (start, key) = (victim.region(), victim.region().key);
    let ask = Control::KeyRequest(KeyRequest { transfer: 1, start, len: 8 }).encode(record);
    let samples = [
        Control::ReleaseKey { transfer: 1 },
        Control::Recall { key },
        Control::RecallAck { key },
        Control::RegionKey { key, remote_key: RemoteKey { len: 8, ..RemoteKey::default() } },
        Control::Withdraw { offer: 1 },
    ]
    .map(|control| [&ask[..], &control.encode(record), &record(PLAIN, b"any")].concat());
    let mut impostor = Impostor::of(&victim.address());
    bytelane_tests::fuzz(30, &samples, |records| {
        impostor.send(impostor.header(), records);
        impostor.send(impostor.header(), &record(PLAIN, b"next"));
        while let Ok(bytes) = wait_for(|| victim.poll()) {
            if bytes == b"next" {
                return;
            }
        }
        impostor = Impostor::of(&victim.address());
    });
    impostor.leave();
    victim.assert_unharmed();
}
