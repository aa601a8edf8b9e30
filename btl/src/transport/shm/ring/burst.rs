//! Runs of slots, for short messages that follow each other closely.
//!
//! Room is checked once before a burst, and the cursors move once after it. The ring must not be used
//! in any other way meanwhile. A burst carries only labels below 2^16.

use std::ptr;

use super::{Cursor, Header, INLINE, Reader, Ring, Slot, Writer};

/// Slots that are all of one lap, for one source.
pub(crate) struct Burst<'a> {
    slots: &'a [Slot],
    /// What announces an empty message with label 0 there.
    word: u64,
    /// Messages in the low half and their bytes in the high, since stores are what limits a stream.
    moved: u64,
}

impl<'a> Burst<'a> {
    fn new<const SLOTS: usize, const BYTES: usize>(
        ring: &'a Ring<SLOTS, BYTES>,
        at: Cursor,
        source: u16,
        most: usize,
    ) -> Self {
        let slots = &ring.slots[at.slots as usize % SLOTS..];
        let word = Header { label: 0, source, len: 0 }.to_word(Ring::<SLOTS, BYTES>::stamp(at));
        Self { slots: &slots[..most.min(slots.len())], word, moved: 0 }
    }

    #[inline(always)]
    pub(crate) fn messages(&self) -> u32 {
        self.moved as u32
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.moved >> 32
    }

    #[inline(always)]
    fn next_slot(&self) -> Option<&'a Slot> {
        self.slots.get(self.messages() as usize)
    }

    /// Where the slot `ahead` after the next lies, for a prefetch.
    #[inline(always)]
    pub(crate) fn coming_slot(&self, ahead: usize) -> *const u8 {
        self.slots.as_ptr().wrapping_add(self.messages() as usize).wrapping_add(ahead).cast()
    }

    #[inline(always)]
    fn count(&mut self, len: usize) {
        self.moved += (len as u64) << 32 | 1;
    }

    /// Like [`Writer::write`]. False also for more than [`INLINE`] bytes.
    #[inline(always)]
    pub(crate) fn write(&mut self, label: u16, len: usize, fill: impl FnOnce(*mut u8)) -> bool {
        let Some(slot) = self.next_slot().filter(|_| len <= INLINE) else { return false };
        let word =
            self.word | Header { label: label.into(), source: 0, len: len as u16 }.to_word(0);
        self.count(len);
        fill(slot.inline.writing(0, len));
        slot.announce(word);
        true
    }

    /// The next message's label and bytes, if it has arrived and can be part of a burst.
    #[inline(always)]
    pub(crate) fn read(&mut self) -> Option<(u16, *const [u8])> {
        const LABEL: u64 = 0xffff << 8;
        let slot = self.next_slot()?;
        let word = slot.word();
        // Any difference but in the label and the length ends up in the high bits.
        let len = ((word ^ self.word) & !LABEL).rotate_left(16) as usize;
        (len <= INLINE).then(|| {
            self.count(len);
            ((word >> 8) as u16, ptr::slice_from_raw_parts(slot.inline.reading(0, len), len))
        })
    }
}

impl Writer {
    /// Room for at most `most` messages, with `spare` free slots after them.
    pub(crate) fn begin_burst<'a, const SLOTS: usize, const BYTES: usize>(
        &mut self,
        ring: &'a Ring<SLOTS, BYTES>,
        source: u16,
        (most, spare): (usize, usize),
    ) -> Burst<'a> {
        let room = |it: &Self| SLOTS.saturating_sub(it.cursor.since(it.freed).0 + spare);
        if room(self) < most {
            self.fetch_credit(ring);
        }
        Burst::new(ring, self.cursor, source, most.min(room(self)))
    }

    pub(crate) fn end_burst(&mut self, burst: &Burst<'_>) {
        self.cursor = self.cursor.skip(burst.messages());
    }
}

impl<const SLOTS: usize, const BYTES: usize> Reader<SLOTS, BYTES> {
    /// Nothing unless only the last message that was read is unreleased, and more than `most` have
    /// arrived: a reader on the writer's heels takes each line away while it is being written.
    pub(crate) fn begin_burst<'a>(
        &self,
        ring: &'a Ring<SLOTS, BYTES>,
        source: u16,
        most: usize,
    ) -> Option<Burst<'a>> {
        ring.header(self.cursor.skip(most as u32))
            .filter(|_| self.cursor.since(self.freed).0 == 1)?;
        Some(Burst::new(ring, self.cursor, source, most))
    }

    /// Releases all but the last message, and returns the cursor after that. True as for
    /// [`release`](Self::release).
    pub(crate) fn end_burst(
        &mut self,
        ring: &Ring<SLOTS, BYTES>,
        burst: &Burst<'_>,
    ) -> (Cursor, bool) {
        if let Some(before_last) = burst.messages().checked_sub(1) {
            self.freed = self.cursor.skip(before_last);
            self.cursor = self.freed.skip(1);
        }
        (self.cursor, self.publish_if_due(ring))
    }
}
