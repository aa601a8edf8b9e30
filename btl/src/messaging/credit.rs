//! Flow control between two devices.
//!
//! A sender may be one window of bytes ahead of what its receiver has granted. The receiver grants
//! what it takes from the transport, but withholds what it has to set aside past its limit. So it can
//! always empty its queues, for the answers behind the messages, and still takes in a bounded amount.

use super::Tally;
use crate::memory::weight;
use crate::transport::Route;

/// Credit goes back this much at a time.
const STEP: u64 = 320 << 10;

/// The sender's side. All are running totals of [`weight`].
#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    spent: u64,
    /// What `spent` may reach.
    limit: u64,
    granted: u64,
    refunded: u64,
}

impl Allowance {
    pub(super) fn new(route: &Route) -> Self {
        // Enough that a stream never waits for credit while the transport has room.
        let window = STEP + route.capabilities.in_flight.max(weight(route.max_message)) as u64;
        Self { spent: 0, limit: window, granted: 0, refunded: 0 }
    }

    #[inline(always)]
    pub(crate) fn allows(&self, len: usize) -> bool {
        self.covers(self.spent + weight(len) as u64)
    }

    /// How many messages of `len` bytes it allows.
    pub(crate) fn count(&self, len: usize) -> usize {
        self.limit.saturating_sub(self.spent) as usize / weight(len)
    }

    pub(crate) fn spend_all(&mut self, messages: Tally) {
        self.spent += messages.weight();
    }

    /// Returns the message's position in the stream, which may lie beyond what is covered yet.
    #[inline(always)]
    pub(super) fn spend(&mut self, len: usize) -> u64 {
        self.spent += weight(len) as u64;
        self.spent
    }

    #[inline(always)]
    pub(super) fn covers(&self, position: u64) -> bool {
        position <= self.limit
    }

    /// Makes up for a message that will not be sent after all. Later ones keep their positions.
    pub(super) fn refund(&mut self, len: usize) {
        self.refunded += weight(len) as u64;
        self.limit += weight(len) as u64;
    }

    /// Takes the receiver's total. Nothing if that has shrunk, or is more than was sent.
    pub(super) fn take_grant(&mut self, total: u64) -> Option<()> {
        self.limit += total.checked_sub(self.granted).filter(|_| total <= self.posted())?;
        self.granted = total;
        Some(())
    }

    pub(crate) fn granted(&self) -> u64 {
        self.granted
    }

    /// All that has been sent, or will be.
    pub(crate) fn posted(&self) -> u64 {
        self.spent - self.refunded
    }
}

/// The receiver's side, likewise.
#[derive(Default)]
pub(crate) struct Grants {
    earned: u64,
    withheld: u64,
    granted: u64,
    /// The sender has yet to be told `granted`.
    pub(super) is_owed: bool,
}

impl Grants {
    /// True if it is time for a [`grant`](Self::grant).
    #[inline(always)]
    pub(crate) fn earn(&mut self, len: usize) -> bool {
        self.earned += weight(len) as u64;
        self.is_due()
    }

    /// Likewise.
    pub(crate) fn earn_all(&mut self, messages: Tally) -> bool {
        self.earned += messages.weight();
        self.is_due()
    }

    #[inline(always)]
    fn is_due(&self) -> bool {
        self.earned - self.granted >= STEP
    }

    /// True if nothing was being withheld.
    pub(super) fn withhold(&mut self, len: usize) -> bool {
        let was_clear = self.withheld == 0;
        self.withheld += weight(len) as u64;
        was_clear
    }

    /// True as for [`earn`](Self::earn).
    pub(super) fn stop_withholding(&mut self) -> bool {
        self.earned += std::mem::take(&mut self.withheld);
        self.is_due()
    }

    pub(super) fn grant(&mut self) {
        (self.granted, self.is_owed) = (self.earned, true);
    }

    pub(crate) fn granted(&self) -> u64 {
        self.granted
    }

    /// All that has come out of the transport.
    pub(crate) fn taken(&self) -> u64 {
        self.earned + self.withheld
    }
}
