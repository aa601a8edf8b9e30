//! Copies of the frames that a link has sent, kept until the peer has them, in case their path fails.
//!
//! Credit bounds them, since a frame that returns credit also acknowledges.

use std::collections::VecDeque;

#[derive(Default)]
pub(super) struct Unacknowledged {
    /// Back to back.
    bytes: VecDeque<u8>,
    lens: VecDeque<usize>,
    /// The sequence number of the oldest.
    first: u32,
    /// How many need not be sent again, and their bytes.
    sent: usize,
    sent_len: usize,
}

impl Unacknowledged {
    /// No frame may be [due](Self::due).
    pub(super) fn keep(&mut self, frame: &[u8]) {
        self.bytes.extend(frame);
        self.lens.push_back(frame.len());
        self.note_sent();
    }

    /// Drops those before `awaited`. True if there were any.
    pub(super) fn acknowledge(&mut self, awaited: u32) -> bool {
        let count = awaited.wrapping_sub(self.first) as usize;
        if count == 0 || count > self.lens.len() {
            return false;
        }
        let len: usize = self.lens.drain(..count).sum();
        self.bytes.drain(..len);
        self.first = awaited;
        (self.sent, self.sent_len) =
            (self.sent.saturating_sub(count), self.sent_len.saturating_sub(len));
        true
    }

    /// The peer drops those that it has already.
    pub(super) fn send_again(&mut self) {
        (self.sent, self.sent_len) = (0, 0);
    }

    /// The next to be sent again.
    pub(super) fn due(&mut self) -> Option<&[u8]> {
        let len = *self.lens.get(self.sent)?;
        Some(&self.bytes.make_contiguous()[self.sent_len..][..len])
    }

    pub(super) fn note_sent(&mut self) {
        (self.sent_len, self.sent) = (self.sent_len + self.lens[self.sent], self.sent + 1);
    }

    /// Gives back the memory of a burst that is over.
    pub(super) fn shrink(&mut self) {
        const KEPT: usize = 4 << 10;
        if self.bytes.len() < KEPT {
            self.bytes.shrink_to(KEPT);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_peer_lacks_is_sent_again_as_the_numbers_wrap() {
        let mut frames = Unacknowledged { first: u32::MAX, ..Default::default() };
        [&b"a"[..], b"bb", b"ccc", b"dddd"].into_iter().for_each(|frame| frames.keep(frame));
        assert!(frames.acknowledge(0) && frames.due().is_none());
        assert!(![0, u32::MAX, 4].into_iter().any(|awaited| frames.acknowledge(awaited)));
        frames.send_again();
        assert_eq!(frames.due(), Some(&b"bb"[..]));
        frames.note_sent();
        assert!(frames.acknowledge(2));
        assert_eq!(frames.due(), Some(&b"dddd"[..]));
        frames.note_sent();
        assert_eq!(frames.due(), None);
    }
}
