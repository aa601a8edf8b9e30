//! A message queue in shared memory, with one reader and, at any moment, one writer.
//!
//! Each message takes one slot of a cache line, whose first word says that it has arrived. A short
//! message lies in the slot itself. A longer one lies in the data area, at a place that both ends
//! work out from the lengths alone, so nothing that a peer writes can point out of bounds.
//!
//! Several writers can share a ring by taking turns. The turn names its holder, so the reader can
//! take it back from one that died.

mod burst;

pub(crate) use self::burst::Burst;
use crate::sys::sync::{AtomicU32, AtomicU64, Bytes, Ordering, fence};

/// The longest message that fits in a slot.
pub(crate) const INLINE: usize = 56;

const LINE: usize = 64;
const NOBODY: u32 = 0;

/// How many slots [`Writer::claim_lines`] takes at a time.
const GROUP: u32 = 8;

/// All zeros is an empty ring. Both sizes are powers of two.
#[repr(C, align(4096))]
pub(crate) struct Ring<const SLOTS: usize, const BYTES: usize> {
    pub(crate) data: Bytes<BYTES>,
    // These share the first slots' page, so a few short messages touch only that.
    pub(crate) credit: Credit,
    pub(crate) turn: Turn,
    pub(crate) slots: [Slot; SLOTS],
}

#[repr(C, align(64))]
pub(crate) struct Slot {
    pub(crate) header: AtomicU64,
    pub(crate) inline: Bytes<INLINE>,
}

impl Slot {
    #[inline(always)]
    fn announce(&self, word: u64) {
        // Release: pairs with the load in `word`.
        self.header.store(word, Ordering::Release);
    }

    #[inline(always)]
    fn word(&self) -> u64 {
        // Acquire: pairs with the store in `announce`, so the message's bytes are visible.
        self.header.load(Ordering::Acquire)
    }
}

/// Aligned to two lines, since processors fetch lines in pairs.
#[repr(C, align(128))]
pub(crate) struct Credit {
    /// The [`Cursor`] up to which the reader has finished.
    pub(crate) freed: AtomicU64,
    /// Set by a writer that is going to sleep until `freed` moves.
    pub(crate) awaited: AtomicU32,
}

#[repr(C, align(128))]
pub(crate) struct Turn {
    /// The writer's source number plus one, or [`NOBODY`].
    pub(crate) holder: AtomicU32,
    /// The [`Cursor`] at which the next writer starts.
    pub(crate) cursor: AtomicU64,
}

/// How many slots and data bytes have been used, wrapping round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cursor {
    /// Only the low 16 bits count. As a `u16` it would be stored narrow and loaded wide, and such a
    /// load waits for every earlier store, the one to the ring included.
    slots: u32,
    bytes: u32,
}

impl Cursor {
    /// The cursor as a number below 2^48.
    #[inline]
    pub(crate) fn to_bits(self) -> u64 {
        u64::from(self.slots as u16) << 32 | u64::from(self.bytes)
    }

    #[inline]
    pub(crate) fn from_bits(bits: u64) -> Self {
        Self { slots: ((bits >> 32) as u16).into(), bytes: bits as u32 }
    }

    #[inline]
    fn skip(self, slots: u32) -> Self {
        Self { slots: self.slots.wrapping_add(slots), ..self }
    }

    /// The slots and the bytes between `earlier` and this.
    #[inline]
    fn since(self, earlier: Self) -> (usize, usize) {
        let slots = self.slots.wrapping_sub(earlier.slots) as u16;
        (slots.into(), self.bytes.wrapping_sub(earlier.bytes) as usize)
    }
}

/// What a slot says about its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    /// Below 2^24.
    pub(crate) label: u32,
    pub(crate) source: u16,
    pub(crate) len: u16,
}

impl Header {
    #[inline]
    fn to_word(self, stamp: u8) -> u64 {
        u64::from(self.len) << 48
            | u64::from(self.source) << 32
            | u64::from(self.label << 8 | u32::from(stamp))
    }

    #[inline]
    fn from_word(word: u64) -> Self {
        Self { label: word as u32 >> 8, source: (word >> 32) as u16, len: (word >> 48) as u16 }
    }
}

impl<const SLOTS: usize, const BYTES: usize> Ring<SLOTS, BYTES> {
    /// With a quarter of the data area awaiting credit, and a gap at its end, this still fits.
    pub(crate) const MAX_MESSAGE: usize = BYTES / 4 - 1;

    #[inline]
    fn slot(&self, at: Cursor) -> &Slot {
        &self.slots[at.slots as usize % SLOTS]
    }

    /// Changes from lap to lap, so that a slot never needs clearing, and is never zero.
    #[inline]
    fn stamp(at: Cursor) -> u8 {
        (usize::from(at.slots as u16) / (SLOTS / 2)) as u8 | 1
    }

    /// Where in the data area a message written `at` starts, and the cursor after it.
    #[inline]
    fn place(at: Cursor, len: usize) -> (usize, Cursor) {
        let slots = at.slots.wrapping_add(1);
        if len <= INLINE {
            return (0, Cursor { slots, ..at });
        }
        let (offset, room) = (at.bytes as usize % BYTES, len.next_multiple_of(LINE));
        let (start, gap) = if offset + room > BYTES { (0, BYTES - offset) } else { (offset, 0) };
        (start, Cursor { slots, bytes: at.bytes.wrapping_add((gap + room) as u32) })
    }

    #[inline]
    fn header(&self, at: Cursor) -> Option<Header> {
        let word = self.slot(at).word();
        (word as u8 == Self::stamp(at)).then(|| Header::from_word(word))
    }

    fn freed(&self) -> Cursor {
        // Acquire: pairs with the store in `Reader::publish`, so the reader's reads are over.
        Cursor::from_bits(self.credit.freed.load(Ordering::Acquire))
    }

    /// Asks the reader for a wake-up, after a write that was refused with this `credit`. False if room
    /// has been made already.
    pub(crate) fn await_room(&self, credit: Cursor) -> bool {
        self.credit.awaited.store(1, Ordering::Relaxed);
        // Pairs with the fence in `Reader::publish`: it sees the request, or we see its credit.
        fence(Ordering::SeqCst);
        self.freed() == credit
    }

    /// Becomes the ring's writer, unless another process is.
    pub(crate) fn take_turn(&self, source: u16) -> Option<Writer> {
        let holder = u32::from(source) + 1;
        // Acquire: pairs with the store in `pass_turn`, so the cursor is the last writer's.
        let turn = &self.turn;
        turn.holder.compare_exchange(NOBODY, holder, Ordering::Acquire, Ordering::Relaxed).ok()?;
        let cursor = Cursor::from_bits(turn.cursor.load(Ordering::Relaxed));
        Some(Writer { cursor, freed: self.freed() })
    }

    pub(crate) fn end_turn(&self, writer: &Writer) {
        self.pass_turn(writer.cursor);
    }

    fn pass_turn(&self, cursor: Cursor) {
        self.turn.cursor.store(cursor.to_bits(), Ordering::Relaxed);
        // Release: pairs with the exchange in `take_turn`.
        self.turn.holder.store(NOBODY, Ordering::Release);
    }
}

/// The writing end's private state.
#[derive(Default)]
pub(crate) struct Writer {
    cursor: Cursor,
    /// The last credit seen. The shared word is read again only when the ring looks full.
    freed: Cursor,
}

impl Writer {
    /// Writes a message, whose `header.len` bytes `fill` must supply, or returns false if the ring
    /// is full.
    #[inline(always)]
    pub(crate) fn write<const SLOTS: usize, const BYTES: usize>(
        &mut self,
        ring: &Ring<SLOTS, BYTES>,
        header: Header,
        fill: impl FnOnce(*mut u8),
    ) -> bool {
        let len = usize::from(header.len);
        assert!(len <= Ring::<SLOTS, BYTES>::MAX_MESSAGE);
        let (start, after) = Ring::<SLOTS, BYTES>::place(self.cursor, len);
        if !self.has_credit(ring, len) {
            self.fetch_credit(ring);
            if !self.has_credit(ring, len) {
                return false;
            }
        }
        let slot = ring.slot(self.cursor);
        fill(if len <= INLINE {
            slot.inline.writing(0, len)
        } else {
            ring.data.writing(start, len)
        });
        slot.announce(header.to_word(Ring::<SLOTS, BYTES>::stamp(self.cursor)));
        self.cursor = after;
        true
    }

    /// Whether a message of `len` bytes fits by the last credit seen.
    #[inline(always)]
    pub(crate) fn has_credit<const SLOTS: usize, const BYTES: usize>(
        &self,
        _: &Ring<SLOTS, BYTES>,
        len: usize,
    ) -> bool {
        let (slots, bytes) = Ring::<SLOTS, BYTES>::place(self.cursor, len).1.since(self.freed);
        slots <= SLOTS && bytes <= BYTES
    }

    /// Likewise for so many slots, and bytes of the data area.
    pub(crate) fn has_room<const SLOTS: usize, const BYTES: usize>(
        &self,
        _: &Ring<SLOTS, BYTES>,
        slots: usize,
        bytes: usize,
    ) -> bool {
        let used = self.cursor.since(self.freed);
        used.0 + slots <= SLOTS && used.1 + bytes <= BYTES
    }

    /// True if the reader has given more.
    #[inline(always)]
    pub(crate) fn fetch_credit<const SLOTS: usize, const BYTES: usize>(
        &mut self,
        ring: &Ring<SLOTS, BYTES>,
    ) -> bool {
        std::mem::replace(&mut self.freed, ring.freed()) != self.freed
    }

    /// Takes over the cache lines of the next few free slots at once, so that a stream waits for
    /// the reader's core once per group and not once per message. A store does what a prefetch
    /// does not on AMD's processors.
    #[inline(always)]
    pub(crate) fn claim_lines<const SLOTS: usize, const BYTES: usize>(
        &self,
        ring: &Ring<SLOTS, BYTES>,
    ) {
        if self.cursor.slots.is_multiple_of(GROUP)
            && self.cursor.since(self.freed).0 + GROUP as usize <= SLOTS
        {
            for ahead in 0..GROUP {
                // SAFETY: the reader has finished with the slot.
                unsafe {
                    ring.slot(self.cursor.skip(ahead)).inline.writing(0, 1).write_volatile(0)
                };
            }
        }
    }

    /// Likewise for the next `len` bytes of the data area. The next message is likely to be as long as
    /// the last, and then only its reader waits for its lines.
    #[inline(never)]
    pub(crate) fn claim_data<const SLOTS: usize, const BYTES: usize>(
        &self,
        ring: &Ring<SLOTS, BYTES>,
        len: usize,
    ) {
        let free = BYTES.saturating_sub(self.cursor.since(self.freed).1);
        for ahead in (0..len.min(free)).step_by(LINE) {
            let line = ring.data.writing((self.cursor.bytes as usize + ahead) % BYTES, 1);
            // SAFETY: the reader has finished with the line.
            unsafe { line.write_volatile(0) };
        }
    }

    /// The last credit seen, for [`Ring::await_room`].
    pub(crate) fn credit(&self) -> Cursor {
        self.freed
    }
}

/// A message in a ring.
pub(crate) struct Record {
    pub(crate) header: Header,
    pub(crate) bytes: *const [u8],
    /// Identifies it to [`Reader::release`].
    pub(crate) after: Cursor,
}

/// The reading end's private state.
pub(crate) struct Reader<const SLOTS: usize, const BYTES: usize> {
    cursor: Cursor,
    freed: Cursor,
    published: Cursor,
    /// By slot: messages released ahead of an earlier one, with the cursor after each. Most rings
    /// never need it, so it starts empty.
    early: Vec<Option<Cursor>>,
    early_count: usize,
}

impl<const SLOTS: usize, const BYTES: usize> Reader<SLOTS, BYTES> {
    pub(crate) fn new() -> Self {
        let start = Cursor::default();
        Self { cursor: start, freed: start, published: start, early: Vec::new(), early_count: 0 }
    }

    /// The next message's header, if it has arrived.
    #[inline(always)]
    pub(crate) fn peek(&self, ring: &Ring<SLOTS, BYTES>) -> Option<Header> {
        ring.header(self.cursor)
    }

    /// Where the message `ahead` after the next will arrive.
    #[inline(always)]
    pub(crate) fn coming_slot(&self, ring: &Ring<SLOTS, BYTES>, ahead: u32) -> *const Slot {
        ring.slot(self.cursor.skip(ahead))
    }

    /// Takes the message that [`peek`](Self::peek) found. Its bytes stay put until it is released.
    #[inline(always)]
    pub(crate) fn read(&mut self, ring: &Ring<SLOTS, BYTES>, header: Header) -> Record {
        let record = self.record(ring, header);
        self.cursor = record.after;
        record
    }

    /// Likewise, but it stays the next.
    #[inline(always)]
    pub(crate) fn record(&self, ring: &Ring<SLOTS, BYTES>, header: Header) -> Record {
        let len = usize::from(header.len).min(Ring::<SLOTS, BYTES>::MAX_MESSAGE);
        let (start, after) = Ring::<SLOTS, BYTES>::place(self.cursor, len);
        let first = if len <= INLINE {
            ring.slot(self.cursor).inline.reading(0, len)
        } else {
            ring.data.reading(start, len)
        };
        Record { header, bytes: std::ptr::slice_from_raw_parts(first, len), after }
    }

    /// Gives a message's room back, in any order. True if a sleeping writer must now be woken.
    #[inline(always)]
    pub(crate) fn release(&mut self, ring: &Ring<SLOTS, BYTES>, after: Cursor) -> bool {
        if after.since(self.freed).0 == 1 && self.early_count == 0 {
            self.freed = after;
        } else {
            self.release_out_of_order(after);
        }
        self.publish_if_due(ring)
    }

    #[inline(always)]
    fn publish_if_due(&mut self, ring: &Ring<SLOTS, BYTES>) -> bool {
        // Credit goes back a quarter of a ring at a time, to keep its line still.
        let (slots, bytes) = self.freed.since(self.published);
        (slots >= SLOTS.div_ceil(4) || bytes >= BYTES / 4) && self.publish(ring)
    }

    #[cold]
    fn release_out_of_order(&mut self, after: Cursor) {
        self.early.resize(SLOTS, None);
        self.early[after.slots.wrapping_sub(1) as usize % SLOTS] = Some(after);
        self.early_count += 1;
        while let Some(next) = self.early[self.freed.slots as usize % SLOTS].take() {
            self.freed = next;
            self.early_count -= 1;
        }
    }

    fn publish(&mut self, ring: &Ring<SLOTS, BYTES>) -> bool {
        self.published = self.freed;
        // Release: pairs with the load in `Ring::freed`.
        ring.credit.freed.store(self.freed.to_bits(), Ordering::Release);
        // Pairs with the fence in `Ring::await_room`.
        fence(Ordering::SeqCst);
        let awaited = &ring.credit.awaited;
        awaited.load(Ordering::Relaxed) != 0 && awaited.swap(0, Ordering::Relaxed) != 0
    }

    /// It changes whenever a message is read.
    pub(crate) fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// Whether every message that has arrived has been read and released.
    pub(crate) fn is_drained(&self, ring: &Ring<SLOTS, BYTES>) -> bool {
        self.cursor.since(self.freed).0 == 0 && self.peek(ring).is_none()
    }

    /// Whether `source` has messages here that have not been read.
    pub(crate) fn has_message_from(&self, ring: &Ring<SLOTS, BYTES>, source: u16) -> bool {
        self.unread(ring).any(|(header, _)| header.source == source)
    }

    /// Frees the turn if `source`, which has exited, holds it. A message that it had not finished
    /// is written over.
    pub(crate) fn evict(&self, ring: &Ring<SLOTS, BYTES>, source: u16) {
        if ring.turn.holder.load(Ordering::Relaxed) == u32::from(source) + 1 {
            ring.pass_turn(self.unread(ring).last().map_or(self.cursor, |(_, after)| after));
        }
    }

    fn unread(&self, ring: &Ring<SLOTS, BYTES>) -> impl Iterator<Item = (Header, Cursor)> {
        let mut at = self.cursor;
        (0..SLOTS).map_while(move |_| {
            let header = ring.header(at)?;
            at = Ring::<SLOTS, BYTES>::place(at, header.len.into()).1;
            Some((header, at))
        })
    }
}
