//! A peer that has the cookie writes malformed records.

use std::sync::Arc;

use bytelane_modex::Cookie;
use zerocopy::{FromBytes, IntoBytes};

use super::outbound::Outbound;
use super::ring::Header;
use super::segment::{SHARED_COPIES, inbox_of};
use super::{CONTROL, INVITATION, Node, SWITCH, Shm};
use crate::sys::Doorbell;
use crate::transport::{Label, Outgoing, Remote, Transport};
use crate::victim::{REGION_LEN, SHARED_MEMORY, Victim, new_name, settings, wait_for};
use crate::{DeviceName, Peer};

const PLAIN: Label = Label { channel: 0, tag: 0 };

/// A victim stops reading the inbox of a peer that has moved to a private ring.
const INBOXES_ONLY: &[(&str, &str)] = &[("private_rings", "0")];

/// The transport with no engine over it.
struct Impostor(Shm);

impl Impostor {
    fn of(victim: &mut Victim) -> Self {
        let name = DeviceName { process: new_name(), index: 0 };
        let (doorbell, values) = (Arc::new(Doorbell::new().unwrap()), settings(&[]).values);
        let node = Arc::new(Node::new(Cookie::random().unwrap(), None, true, doorbell).unwrap());
        let socket = Arc::new(node.wake_socket(0).unwrap());
        let mut impostor = Self(Shm::new(name, node, socket, Arc::default(), &values).unwrap());
        impostor.0.connect(Peer::FIRST, &victim.address()).unwrap();
        impostor.synchronise(victim);
        impostor
    }

    fn send(&mut self, label: Label, bytes: &[u8]) {
        wait_for(|| self.0.send(Peer::FIRST, &Outgoing::new(label, bytes, &[])).then_some(()));
    }

    /// Returns once the victim has read all that was sent.
    fn synchronise(&mut self, victim: &mut Victim) {
        self.send(PLAIN, b"next");
        wait_for(|| victim.poll()?.ok().filter(|bytes| bytes == b"next"));
    }

    fn outbound(&mut self) -> &mut Outbound {
        self.0.links.outbound(Peer::FIRST).unwrap()
    }

    /// Writes a header, with no bytes to go with it, to its inbox. See [`INBOXES_ONLY`].
    fn forge(&mut self, header: Header) {
        let inbox = &self.outbound().segment.inboxes[inbox_of(0)];
        let mut writer = inbox.take_turn(0).unwrap();
        assert!(writer.write(inbox, header, |_| {}));
        inbox.end_turn(&writer);
    }

    /// Opens a copy of all of `bytes` that only the victim will work on.
    fn invitation(&self, bytes: &[u8], to: Remote, slot: usize) -> Vec<u8> {
        let generation = self.0.inbound.segment.copies[0].begin(2);
        let from = bytes.as_ptr() as u64;
        let words = [generation, 0, from, to.key.0, to.address, bytes.len() as u64];
        [words.map(u64::to_le).as_bytes(), &[slot as u8, 0]].concat()
    }
}

#[test]
fn a_malformed_record_is_a_fault() {
    let mut victim = Victim::start(INBOXES_ONLY);
    let mut impostor = Impostor::of(&mut victim);
    impostor.forge(Header { label: 0, source: 1, len: u16::MAX });
    victim.expect_fault("sender number");
    let bytes = vec![0; REGION_LEN];
    for (label, bytes) in [
        (SWITCH, vec![]),
        (Label { channel: CONTROL, tag: 2 }, vec![]),
        (INVITATION, vec![0; 49]),
        (INVITATION, impostor.invitation(&bytes, victim.region(), SHARED_COPIES)),
        (INVITATION, impostor.invitation(&[], victim.region(), 0)),
    ] {
        impostor.send(label, &bytes);
        victim.expect_fault("control message");
    }
    victim.assert_unharmed();
}

#[test]
fn a_helper_copies_nothing_beside_its_region() {
    let mut victim = Victim::start(SHARED_MEMORY);
    let (mut impostor, bytes) = (Impostor::of(&mut victim), vec![1; REGION_LEN]);
    let region = victim.region();
    for address in [region.address - 8, region.address + 8] {
        let invitation = impostor.invitation(&bytes, Remote { address, ..region }, 0);
        impostor.send(INVITATION, &invitation);
        impostor.synchronise(&mut victim);
    }
    victim.assert_unharmed();
}

#[test]
fn fuzzed_invitations_touch_nothing_beside_the_region() {
    let mut victim = Victim::start(SHARED_MEMORY);
    let (mut impostor, bytes) = (Impostor::of(&mut victim), vec![1; REGION_LEN]);
    let sample = impostor.invitation(&bytes, victim.region(), 0);
    bytelane_tests::fuzz(3000, &[sample], |invitation| {
        let mut invitation = invitation.to_vec();
        // The victim shares this process, so it must be asked only to read, and only now.
        if let [head @ .., _, helper_writes] = &mut invitation[..]
            && let Some(generation) = head.first_chunk_mut()
        {
            *generation = impostor.0.inbound.segment.copies[0].begin(2).to_le_bytes();
            *helper_writes = 0;
        }
        impostor.send(INVITATION, &invitation);
        impostor.synchronise(&mut victim);
    });
    victim.assert_unharmed();
}

#[test]
fn fuzzed_headers_lend_only_bytes_of_the_ring() {
    let mut victim = Victim::start(INBOXES_ONLY);
    let mut impostor = Impostor::of(&mut victim);
    bytelane_tests::fuzz(3000, &[[56, 0, 0, 0, 0, 0, 0, 0], [0xff; 8]], |bytes| {
        let Ok(([len, source, tag, channel], _)) = <[u16; 4]>::read_from_prefix(bytes) else {
            return;
        };
        impostor.forge(Header {
            label: Label { channel: channel as u8, tag }.to_bits(),
            source,
            len,
        });
        // Copying a message reads every byte of it. The engine takes its own in silence.
        let message = victim.poll().and_then(Result::ok);
        assert!(message.is_none_or(|message| message.len() == usize::from(len)));
        impostor.synchronise(&mut victim);
    });
    victim.assert_unharmed();
}
