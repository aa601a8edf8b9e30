//! Checks frames, puts them in order, and hands out their records.

use zerocopy::FromBytes;

use super::event_queue::Report;
use super::link::{LinkId, Phase};
use super::port::Port;
use super::wire::{Control, Handle, Handshake, Header, KEEPALIVE, next_record};
use crate::Error;
use crate::transport::Label;

/// No sender can have this many frames in flight.
const MOST_EARLY: u32 = 1 << 16;

impl Port {
    pub(super) fn take_frame(&mut self, frame: &[u8]) {
        if let Some(handshake) = Handshake::read(frame) {
            return self.hear_greeting(handshake);
        }
        if let Some(id) = Handle::read_from_bytes(frame).ok().and_then(|to| self.link_of(to)) {
            return self.hear_rejection(id);
        }
        let header = Header::read_from_prefix(frame).ok().map(|(header, _)| header);
        let known = header.and_then(|it| Some((self.link_of(it.to)?, it.sequence.get())));
        let Some((id, sequence)) = known else {
            if frame != KEEPALIVE {
                tracing::info!("dropped a frame that belongs to no link");
            }
            return;
        };
        let link = &mut self.links[id];
        match link.phase {
            Phase::Open if sequence == link.next_in => {
                self.unpack(id, frame);
                self.take_early_frames(id);
            }
            // Frames can overtake each other, and the answer to a call.
            Phase::Open | Phase::Connecting if sequence.wrapping_sub(link.next_in) < MOST_EARLY => {
                link.early.insert(sequence, frame.to_vec());
            }
            _ => link.fence.iter_mut().for_each(|fence| fence.owes_rejection = true),
        }
    }

    fn link_of(&self, handle: Handle) -> Option<LinkId> {
        let id = handle.link.get() as LinkId;
        (self.links.get(id)?.secret == handle.secret.get()).then_some(id)
    }

    pub(super) fn take_early_frames(&mut self, id: LinkId) {
        while let link = &mut self.links[id]
            && !link.early.is_empty()
            && link.is_open()
            && let Some(frame) = link.early.remove(&link.next_in)
        {
            self.unpack(id, &frame);
        }
    }

    fn unpack(&mut self, id: LinkId, frame: &[u8]) {
        if self.take_contents(id, frame).is_none() {
            let error = Error::Malformed(format!("frame from {}", self.links[id].name));
            self.fail(id, &error);
            self.mailbox_of(id).report(Report::Fault(error));
        }
    }

    fn take_contents(&mut self, id: LinkId, frame: &[u8]) -> Option<()> {
        let (header, mut records) = Header::read_from_prefix(frame).ok()?;
        let link = &mut self.links[id];
        link.next_in = link.next_in.wrapping_add(1);
        link.paths[0].liveness.has_moved = true;
        if link.credit.repay(header.released.get())? {
            self.mailbox_of(id).wake();
        }
        while !records.is_empty() && self.links[id].is_open() {
            let (label, bytes) = next_record(&mut records)?;
            self.take_record(id, label, bytes)?;
        }
        Some(())
    }

    fn take_record(&mut self, id: LinkId, label: Label, bytes: &[u8]) -> Option<()> {
        if label.channel == Label::TRANSPORT_CHANNEL {
            return self.take_note(id, Control::decode(label.tag, bytes)?);
        }
        let link = &mut self.links[id];
        link.credit.receive(bytes.len()).then_some(())?;
        let peer = link.peer;
        self.mailbox_of(id).deliver((id, peer), label, bytes);
        Some(())
    }

    fn take_note(&mut self, link: LinkId, control: Control) -> Option<()> {
        let requests = &mut self.links[link].requests;
        *requests = requests.saturating_sub(control.is_reply().into());
        match control {
            Control::Ping => self.owe_frame(link),
            Control::Disconnect => self.hear_goodbye(link),
            Control::KeyRequest { transfer, start, len } => self.lend(link, transfer, start, len),
            Control::KeyReply { transfer, remote_key } => {
                self.take_lease(link, transfer, remote_key)?
            }
            Control::NoSuchRegion { transfer } => self.take_denial(link, transfer)?,
            Control::CannotRegister { transfer } => {
                self.take_refusal_to_register(link, transfer)?
            }
            Control::ReleaseKey { transfer } => self.exports.end_single(link, transfer),
            Control::Recall { key } => self.take_recall(link, key),
            Control::RecallAck { key } => self.take_back(link, key),
            Control::Flush { frames } => self.tell(link, Control::FlushAck { frames }),
            Control::FlushAck { frames } => self.take_confirmation(link, frames)?,
        }
        Some(())
    }

    pub(super) fn owe_frame(&mut self, link: LinkId) {
        self.links[link].owes_frame = true;
        self.list(link);
    }

    /// Takes back the slot of a message that was delivered to `device`.
    pub(super) fn release(&mut self, device: u16, slot: u64) {
        let (link, len) = self.queue(device).discard(slot);
        if self.links[link].credit.release(len) {
            self.owe_frame(link);
            self.progress_links();
        }
    }
}
