//! Checks the frames that arrive on a port, and hands each record to the part that it is for.

use bytelane_modex::Cookie;
use zerocopy::FromBytes;

use super::event_queue::Report;
use super::handshake;
use super::link::{LinkId, Phase};
use super::port::Port;
use super::unacknowledged::Unacknowledged;
use super::wire::{Challenge, Control, Handle, Handshake, Header, KEEPALIVE, next_record};
use crate::Error;
use crate::transport::Label;

impl Port {
    pub(super) fn on_frame(&mut self, rail: usize, frame: &[u8]) {
        if let Some(challenge) = Challenge::read(frame) {
            return self.on_challenge(rail, challenge);
        }
        if let Some(handshake) = Handshake::read(frame) {
            return self.on_handshake(handshake);
        }
        if let Some(id) = Handle::read_from_bytes(frame).ok().and_then(|to| self.links.find(to)) {
            return self.links.schedule(id).on_rejection();
        }
        let header = Header::read_from_prefix(frame).ok().map(|(header, _)| header);
        let Some((id, header)) = header.and_then(|it| Some((self.links.find(it.to)?, it))) else {
            if frame != KEEPALIVE {
                tracing::info!("dropped a frame that belongs to no link");
            }
            return;
        };
        let (link, sequence) = (&mut self.links[id], header.sequence.get());
        self.rails[rail].carries_frames = true;
        let acknowledge =
            |frames: &mut Unacknowledged| frames.acknowledge(header.acknowledged.get());
        let has_news = link.unacknowledged.as_mut().is_some_and(acknowledge);
        if link.is_open() && link.reorder.admit(sequence) {
            // The peer's frames may take another path than this end's.
            let main = &mut link.paths[link.main];
            main.liveness.has_moved |=
                has_news || main.rail == rail || link.unacknowledged.is_none();
            self.unpack(id, frame);
            self.unpack_early_frames(id);
        } else if let Phase::Open | Phase::Connecting = link.phase {
            // Frames can overtake each other, and the reply to a handshake.
            link.reorder.hold(sequence, frame);
        } else {
            link.owe_rejection(true);
        }
    }

    fn on_challenge(&mut self, rail: usize, (challenge, endpoint): (Challenge, &[u8])) {
        let id = challenge.link.get() as LinkId;
        if !endpoint.is_empty() {
            self.answers.add((&mut self.rails, rail), (challenge, endpoint), self.process.cookie);
        } else if id < self.links.len() {
            self.links.schedule(id).on_answer(&challenge);
        }
    }

    /// Passes it to the service thread, which can open the device that it is for.
    fn on_handshake(&mut self, handshake: Handshake) {
        if Cookie::from_bytes(handshake.head.receivers_cookie) == self.process.cookie {
            self.process.announce(handshake);
        } else {
            tracing::info!("refused a greeting that lacked this process's cookie");
            handshake::reject(&mut self.rails, &handshake);
        }
    }

    /// Takes a handshake back from the service thread.
    pub(super) fn accept(&mut self, id: LinkId, handshake: &Handshake) {
        let link = self.links.schedule(id);
        link.accept(&self.process, &mut self.rails, handshake);
        if link.is_open() {
            self.process.findings.lock().end_race(link.stack);
            self.queues.of(link.device).wake();
            self.unpack_early_frames(id);
        }
        self.progress_links();
    }

    fn unpack_early_frames(&mut self, id: LinkId) {
        while self.links[id].is_open()
            && let Some(frame) = self.links[id].reorder.pop()
        {
            self.unpack(id, &frame);
        }
    }

    fn unpack(&mut self, id: LinkId, frame: &[u8]) {
        if self.dispatch_records(id, frame).is_none() {
            let link = self.links.schedule(id);
            let error = Error::Malformed(format!("frame from {}", link.name));
            link.fail(&error);
            self.queues.of(link.device).report(Report::Fault(error));
        }
    }

    /// None if the frame is malformed.
    fn dispatch_records(&mut self, id: LinkId, frame: &[u8]) -> Option<()> {
        let (header, mut records) = Header::read_from_prefix(frame).ok()?;
        let link = &mut self.links[id];
        link.owes_ack |= !records.is_empty() && link.unacknowledged.is_some();
        if link.credit.repay(header.released.get())? {
            self.queues.of(link.device).wake();
        }
        while let link = &mut self.links[id]
            && link.is_open()
            && !records.is_empty()
        {
            let (label, bytes) = next_record(&mut records)?;
            if label.channel == Label::TRANSPORT_CHANNEL {
                self.dispatch_control(id, Control::decode(label.tag, bytes)?)?;
            } else {
                link.credit.receive(bytes.len()).then_some(())?;
                self.queues.of(link.device).deliver((id, link.peer), label, bytes);
            }
        }
        Some(())
    }

    fn dispatch_control(&mut self, id: LinkId, control: Control) -> Option<()> {
        let Self { links, rails, exports, transfers, queues, .. } = self;
        let link = links.schedule(id);
        link.requests = link.requests.saturating_sub(control.is_reply().into());
        match control {
            Control::Ping => link.owes_frame = true,
            Control::PathDown => _ = link.rescue(0),
            Control::Disconnect => link.on_disconnect(),
            Control::Flush { frames } => link.send_control(Control::FlushAck { frames }),
            Control::FlushAck { frames } => link.on_flush_ack(frames)?,
            Control::KeyRequest(request) => exports.on_request(link, rails, request),
            Control::KeyReply { transfer, remote_key } => {
                transfers.on_key(link, transfer, remote_key)?;
            }
            Control::NoSuchRegion { transfer } => {
                transfers.on_no_key(link, queues, transfer, false)?
            }
            Control::CannotRegister { transfer } => {
                transfers.on_no_key(link, queues, transfer, true)?
            }
            Control::ReleaseKey { transfer } => exports.on_release(id, transfer),
            Control::RegionKey { key, remote_key } => {
                (!rails.registers_per_transfer(key)).then_some(())?;
                link.keys.on_region_key(key, remote_key)?;
            }
            Control::RangeKey { offer, key, remote_key } => {
                rails.registers_per_transfer(key).then_some(())?;
                link.keys.on_range_key(offer, key, remote_key)?;
            }
            Control::Withdraw { offer } => link.keys.on_withdraw(offer),
            Control::Recall { key } => {
                link.keys.on_recall(key);
                transfers.acknowledge_recalls(link);
            }
            Control::RecallAck { key } => exports.on_recall_ack(link, rails, key),
        }
        Some(())
    }

    /// Takes back the slot of a message that was delivered to `device`.
    pub(super) fn release(&mut self, device: u16, slot: u64) {
        let (link, len) = self.queues.of(device).discard(slot);
        if self.links[link].credit.release(len) {
            self.links.schedule(link).owes_frame = true;
            self.progress_links();
        }
    }
}
