//! Packs a link's control messages and the engine's messages into frames, and sends them.

use std::ptr::slice_from_raw_parts;

use zerocopy::IntoBytes;

use super::credit::weight;
use super::link::{Link, Phase};
use super::path::Path;
use super::rail::Work;
use super::rails::Rails;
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

impl Link {
    /// Has the port's next progress send it.
    pub(super) fn send_control(&mut self, control: Control) {
        debug_assert!(self.is_scheduled);
        if self.is_live() {
            self.controls.push_back(control);
            self.requests += usize::from(control.is_request());
            self.owes_frame = true;
        }
    }

    /// Puts it in the next frame, but sends none for its sake.
    pub(super) fn piggyback(&mut self, control: Control) {
        if self.is_live() {
            self.controls.push_back(control);
        }
    }

    /// Sends handshakes, control messages and credit. True if none is left.
    pub(super) fn send_pending(&mut self, rails: &mut Rails) -> bool {
        while let Some(handshake) = self.handshakes.pop_front() {
            let sent = self.begin_frame(rails).is_some_and(|mut frame| {
                frame.append(&handshake);
                self.post_frame(rails, frame, false)
            });
            if !sent && self.is_live() {
                self.handshakes.push_front(handshake);
                return false;
            }
        }
        if !self.send_again(rails) {
            return false;
        }
        while self.owes_frame
            && matches!(self.phase, Phase::Open | Phase::Closing)
            && !self.has_disconnected
        {
            if self.send_frame(rails, std::iter::empty()).is_none() {
                return false;
            }
        }
        true
    }

    /// Sends the frames that a failed path may have lost. True if none is left.
    fn send_again(&mut self, rails: &mut Rails) -> bool {
        while self.unacknowledged.as_mut().is_some_and(|frames| frames.due().is_some()) {
            let Some(mut frame) = self.begin_frame(rails) else { return false };
            self.unacknowledged.iter_mut().flat_map(|it| it.due()).for_each(|it| frame.append(it));
            self.paths[self.main].liveness.expect_ack();
            if !self.post_frame(rails, frame, false) {
                return false;
            }
            self.unacknowledged.iter_mut().for_each(|frames| frames.note_sent());
        }
        true
    }

    /// Sends a keepalive or a rejection. False if the provider has no room, or still holds the last.
    pub(super) fn send_out_of_band(
        &mut self,
        rails: &mut Rails,
        index: usize,
        bytes: &[u8],
    ) -> bool {
        let path = &mut self.paths[index];
        let was_taken = !path.liveness.has_out_of_band
            && rails[path.rail].send_out_of_band(path.address, bytes, Some((self.id, index)));
        path.liveness.has_out_of_band |= was_taken;
        was_taken
    }

    /// Control messages go first, so that no message overtakes news of a key. Returns how many
    /// messages went, or nothing if no frame did.
    pub(super) fn send_frame<'a>(
        &mut self,
        rails: &mut Rails,
        messages: impl Iterator<Item = Outgoing<'a>>,
    ) -> Option<usize> {
        let to = self.far.filter(|_| self.is_live())?;
        self.send_again(rails).then_some(())?;
        let mut frame = self.begin_frame(rails)?;
        let (sequence, released) = (self.next_out.into(), self.credit.released().into());
        let acknowledged = self.reorder.awaited().into();
        frame.append(Header { to, sequence, released, acknowledged }.as_bytes());
        let mut add_control = |control: &&Control| {
            control.encode(|label, bytes| frame.add_record(&Outgoing::new(label, bytes, &[])))
        };
        let controls = self.controls.iter().take_while(&mut add_control).count();
        let (mut sent, mut spent, mut lacks_credit) = (0, 0, false);
        for message in messages.take_while(|_| self.is_open() && controls == self.controls.len()) {
            let total = spent + weight(message.len());
            lacks_credit = total > self.credit.available();
            if lacks_credit || !frame.add_record(&message) {
                break;
            }
            (sent, spent) = (sent + 1, total);
        }
        // What is piggybacked goes alone only to make room for a message.
        if sent == 0 && !self.owes_frame && (controls == 0 || lacks_credit) {
            rails[self.paths[self.main].rail].slots.give_back(frame.slot);
            self.paths[self.main].liveness.is_held_up |= lacks_credit;
            return None;
        }
        // The disconnect's completion shows that all before it has left too.
        let is_last = self.controls.iter().take(controls).any(|&it| it == Control::Disconnect);
        if sent + controls > 0 {
            self.paths[self.main].liveness.expect_ack();
        }
        let bytes = slice_from_raw_parts(frame.start, frame.len);
        self.post_frame(rails, frame, !is_last).then_some(())?;
        // SAFETY: the provider only reads the slot, and nothing else has taken it since.
        self.unacknowledged.iter_mut().for_each(|frames| frames.keep(unsafe { &*bytes }));
        self.owes_ack = false;
        self.controls.drain(..controls);
        self.credit.spend(spent);
        self.next_out = self.next_out.wrapping_add(1);
        self.owes_frame = !self.controls.is_empty();
        self.has_disconnected = is_last;
        Some(sent)
    }

    fn begin_frame(&self, rails: &mut Rails) -> Option<Frame> {
        (self.frames < MOST_FRAMES).then_some(())?;
        let rail = &mut rails[self.paths[self.main].rail];
        let slot = rail.take_slot(self.frames)?;
        Some(Frame { slot, start: rail.slots.frame(slot).cast(), len: 0 })
    }

    /// False if the provider has no room, or the link has failed.
    fn post_frame(&mut self, rails: &mut Rails, frame: Frame, may_inject: bool) -> bool {
        let Path { rail, address, .. } = self.paths[self.main];
        let (rail, Frame { slot, len, .. }) = (&mut rails[rail], frame);
        let posted = if may_inject && len <= rail.endpoint.limits().max_inject {
            // SAFETY: the frame has been written, and the path is this rail's.
            unsafe { rail.inject(slot, len, address) }
        } else {
            let buffer = rail.slots.buffer(slot, len);
            // SAFETY: as above, and the slot is the provider's until its end is read.
            rail.post(slot, Work::Frame(self.id), |endpoint, context| unsafe {
                endpoint.send(address, buffer, context)
            })
            .inspect(|&posted| self.frames += usize::from(posted))
        };
        let was_taken = posted.unwrap_or_else(|error| {
            if !self.rescue(0) {
                self.fail(&error);
            }
            false
        });
        self.paths[self.main].liveness.is_refused = !was_taken;
        was_taken
    }
}
