//! Bounds the memory that one peer's unreleased messages can take.

/// Enough for a long stream not to wait for its credit to come back.
pub(super) const WINDOW: u32 = 1 << 20;

/// Running totals of weight, which wrap round.
#[derive(Default)]
pub(super) struct Credit {
    sent: u32,
    repaid: u32,
    received: u32,
    released: u32,
    announced: u32,
}

pub(super) fn weight(len: usize) -> u32 {
    crate::memory::weight(len) as u32
}

impl Credit {
    /// The weight that may be sent now.
    pub(super) fn available(&self) -> u32 {
        WINDOW.saturating_sub(self.sent.wrapping_sub(self.repaid))
    }

    /// The total for a frame's header.
    pub(super) fn released(&self) -> u32 {
        self.released
    }

    /// A frame has gone, with [`released`](Self::released) and messages of this weight.
    pub(super) fn spend(&mut self, weight: u32) {
        (self.sent, self.announced) = (self.sent.wrapping_add(weight), self.released);
    }

    /// Takes the total from a frame's header. True if it is news, and nothing if it is more than
    /// was sent.
    pub(super) fn repay(&mut self, released: u32) -> Option<bool> {
        (released.wrapping_sub(self.repaid) <= self.sent.wrapping_sub(self.repaid))
            .then(|| std::mem::replace(&mut self.repaid, released) != released)
    }

    /// False if the peer had no credit for the message.
    pub(super) fn receive(&mut self, len: usize) -> bool {
        self.received = self.received.wrapping_add(weight(len));
        self.received.wrapping_sub(self.released) <= WINDOW
    }

    /// True if the peer should be told, even with a frame that has nothing else in it.
    pub(super) fn release(&mut self, len: usize) -> bool {
        self.released = self.released.wrapping_add(weight(len));
        self.released.wrapping_sub(self.announced) >= WINDOW / 4
    }
}

#[cfg(test)]
mod tests {
    use super::super::MAX_MESSAGE;
    use super::*;

    #[test]
    fn a_stream_never_stalls_or_overdraws_as_the_totals_wrap() {
        let (mut sender, mut receiver) = (Credit::default(), Credit::default());
        for _ in 0..3 * (u32::MAX / WINDOW) {
            let count = sender.available() / weight(MAX_MESSAGE);
            assert!(count > 0);
            sender.spend(count * weight(MAX_MESSAGE));
            assert!((0..count).all(|_| receiver.receive(MAX_MESSAGE)));
            for _ in 0..count {
                if receiver.release(MAX_MESSAGE) {
                    assert_eq!(sender.repay(receiver.released()), Some(true));
                    receiver.spend(0);
                }
            }
        }
        assert!(!receiver.receive(WINDOW as usize));
    }
}
