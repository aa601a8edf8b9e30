//! Packs notes and messages into frames, and sends them.

use zerocopy::IntoBytes;

use super::credit::weight;
use super::link::{LinkId, Path, Phase};
use super::port::Port;
use super::rail::Work;
use super::slots::SlotIndex;
use super::wire::{Control, Header, MAX_FRAME, RecordHead};
use crate::sys;
use crate::transport::Outgoing;

/// So that a peer which has stopped cannot take all of a rail's slots.
const MOST_FRAMES: usize = 16;

/// A frame that is being written to a slot.
struct Frame {
    slot: SlotIndex,
    start: *mut u8,
    len: usize,
}

impl Frame {
    fn append(&mut self, bytes: &[u8]) {
        assert!(bytes.len() <= MAX_FRAME - self.len);
        // SAFETY: they fit, and the slot is ours.
        unsafe { sys::copy(bytes.as_ptr(), self.start.add(self.len), bytes.len()) };
        self.len += bytes.len();
    }

    /// False if it does not fit.
    fn add_record(&mut self, message: &Outgoing<'_>) -> bool {
        let fits = size_of::<RecordHead>() + message.len() <= MAX_FRAME - self.len;
        if fits {
            self.append(RecordHead::new(message.label(), message.len()).as_bytes());
            // SAFETY: it fits, and the slot is ours.
            unsafe { message.copy_to(self.start.add(self.len)) };
            self.len += message.len();
        }
        fits
    }
}

impl Port {
    /// Sends as many of the first `messages` as one frame can take now, and returns how many.
    pub(super) fn send<'a>(
        &mut self,
        link: LinkId,
        messages: impl Iterator<Item = Outgoing<'a>> + Clone,
    ) -> usize {
        self.open_link(link);
        self.send_frame(link, messages.clone()).filter(|&sent| sent > 0).unwrap_or_else(|| {
            // The room or the peer's answer may be there, unseen, if the owner only sends.
            self.progress();
            self.send_frame(link, messages).unwrap_or(0)
        })
    }

    /// Sends greetings, notes and credit. True if none is left.
    pub(super) fn send_own_frames(&mut self, id: LinkId) -> bool {
        while let Some(handshake) = self.links[id].handshakes.pop_front() {
            let sent = self.begin_frame(id).is_some_and(|mut frame| {
                frame.append(&handshake);
                self.launch(id, frame, false)
            });
            if !sent && self.links[id].is_live() {
                self.links[id].handshakes.push_front(handshake);
                return false;
            }
        }
        loop {
            let link = &self.links[id];
            let can_send = matches!(link.phase, Phase::Open | Phase::Closing);
            if !can_send || link.has_disconnected || (link.controls.is_empty() && !link.owes_frame)
            {
                return true;
            }
            if self.send_frame(id, std::iter::empty()).is_none() {
                return false;
            }
        }
    }

    /// Sends a keepalive or a rejection. False if the provider has no room, or still holds the last.
    pub(super) fn send_out_of_band(&mut self, id: LinkId, index: usize, bytes: &[u8]) -> bool {
        let path = &mut self.links[id].paths[index];
        let was_taken = !path.liveness.has_out_of_band
            && self.rails[path.rail].send_out_of_band(path.address, bytes, Some((id, index)));
        path.liveness.has_out_of_band |= was_taken;
        was_taken
    }

    /// Notes go first, so that no message overtakes the end of a lease. Returns how many messages
    /// went, or nothing if no frame did.
    fn send_frame<'a>(
        &mut self,
        id: LinkId,
        messages: impl Iterator<Item = Outgoing<'a>>,
    ) -> Option<usize> {
        let link = &self.links[id];
        let to = link.far.filter(|_| link.is_live())?;
        let mut frame = self.begin_frame(id)?;
        let link = &self.links[id];
        let (sequence, released) = (link.next_out.into(), link.credit.released().into());
        frame.append(Header { to, sequence, released }.as_bytes());
        let mut add_note = |control: &&Control| {
            control.encode(|label, bytes| frame.add_record(&Outgoing::new(label, bytes, &[])))
        };
        let controls = link.controls.iter().take_while(&mut add_note).count();
        let (mut sent, mut spent, mut lacks_credit) = (0, 0, false);
        for message in messages.take_while(|_| link.is_open() && controls == link.controls.len()) {
            let total = spent + weight(message.len());
            lacks_credit = total > link.credit.available();
            if lacks_credit || !frame.add_record(&message) {
                break;
            }
            (sent, spent) = (sent + 1, total);
        }
        if sent + controls == 0 && !link.owes_frame {
            self.rails[link.paths[0].rail].slots.give_back(frame.slot);
            self.links[id].paths[0].liveness.is_held_up |= lacks_credit;
            return None;
        }
        // The goodbye's completion shows that all before it has left too.
        let is_last =
            link.controls.iter().take(controls).any(|&control| control == Control::Disconnect);
        if sent + controls > 0 {
            self.links[id].paths[0].liveness.expect_ack();
        }
        self.launch(id, frame, !is_last).then_some(())?;
        let link = &mut self.links[id];
        link.controls.drain(..controls);
        link.credit.spend(spent);
        link.next_out = link.next_out.wrapping_add(1);
        (link.owes_frame, link.has_disconnected) = (false, is_last);
        Some(sent)
    }

    fn begin_frame(&mut self, link: LinkId) -> Option<Frame> {
        let held = Some(self.links[link].frames).filter(|&held| held < MOST_FRAMES)?;
        let rail = &mut self.rails[self.links[link].paths[0].rail];
        let slot = rail.take_slot(held)?;
        Some(Frame { slot, start: rail.slots.frame(slot).cast(), len: 0 })
    }

    /// False if the provider has no room, or the link has failed.
    fn launch(&mut self, link: LinkId, frame: Frame, may_inject: bool) -> bool {
        let Path { rail, address, .. } = self.links[link].paths[0];
        let (rail, Frame { slot, len, .. }) = (&mut self.rails[rail], frame);
        let launched = if may_inject && len <= rail.endpoint.limits().max_inject {
            // SAFETY: the frame has been written, and the path is this rail's.
            unsafe { rail.inject(slot, len, address) }
        } else {
            let buffer = rail.slots.buffer(slot, len);
            // SAFETY: as above, and the slot is the provider's until its end is read.
            rail.post(slot, Work::Frame(link), |endpoint, context| unsafe {
                endpoint.send(address, buffer, context)
            })
            .inspect(|&posted| self.links[link].frames += usize::from(posted))
        };
        let was_taken = launched.inspect_err(|error| self.fail(link, error)).unwrap_or(false);
        self.links[link].paths[0].liveness.is_refused = !was_taken;
        was_taken
    }
}
