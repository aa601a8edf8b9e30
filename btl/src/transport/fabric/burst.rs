//! Tells a burst of short messages, which can share frames, from messages that should go at once.

use std::time::{Duration, Instant};

/// A neighbour in a stencil gets a message or two, which must not wait for the sender's next call.
const SENT_ALONE: u32 = 2;

/// Beyond this length, sharing a frame saves little.
const LONGEST_HELD: usize = 12 << 10;

/// A frame goes once it would hold this much.
const WORTH_A_FRAME: usize = 32 << 10;

/// A sender that pauses for longer is computing.
const LONGEST_PAUSE: Duration = Duration::from_micros(20);

/// What has been posted to one peer since the device last polled.
#[derive(Default)]
pub(super) struct Burst {
    /// The device's count of polls, and the time, at the last message.
    last: Option<(u64, Instant)>,
    messages: u32,
    held: usize,
}

impl Burst {
    /// Whether a message that is posted `now` should wait for company.
    pub(super) fn holds(&mut self, len: usize, polls: u64, now: Instant) -> bool {
        if !self.last.is_some_and(|last| last.0 == polls && now - last.1 < LONGEST_PAUSE) {
            (self.messages, self.held) = (0, 0);
        }
        self.last = Some((polls, now));
        self.messages = self.messages.saturating_add(1);
        // Even an empty message fills a frame a little.
        self.held += len + 32;
        let holds = self.messages > SENT_ALONE && len <= LONGEST_HELD && self.held < WORTH_A_FRAME;
        if !holds {
            self.held = 0;
        }
        holds
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_short_messages_in_the_midst_of_a_burst_are_held() {
        let (mut burst, now) = (Burst::default(), Instant::now());
        let mut post = |len, polls, at| [0; 3].map(|_| burst.holds(len, polls, at));
        assert_eq!(post(8, 0, now), [false, false, true]);
        assert_eq!(post(8, 0, now), [true; 3]);
        assert_eq!(post(LONGEST_HELD + 1, 0, now), [false; 3]);
        assert_eq!(post(8, 1, now), [false, false, true], "after a poll");
        assert_eq!(post(8, 1, now + LONGEST_PAUSE), [false, false, true], "after a pause");
    }

    #[test]
    fn an_endless_burst_goes_out_in_frames() {
        let (mut burst, now) = (Burst::default(), Instant::now());
        let frames = (0..10_000).filter(|_| !burst.holds(0, 0, now)).count();
        assert_eq!(frames, 2 + 9);
    }
}
