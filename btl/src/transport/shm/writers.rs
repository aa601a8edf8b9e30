//! The table in a device's segment in which its peers enter themselves, in place of a handshake. A
//! peer's place in it is the source number on its messages.

use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, Ordering};

use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use super::node::Contact;
use super::stops::Stops;
use crate::base::address::PackedName;

/// How many peers on its node a device can have at a time.
pub(super) const MAX_WRITERS: usize = 8192;

const FREE: u16 = 0;
const CLAIMED: u16 = 1;
const ENTERED: u16 = 2;
/// The reader could not open the way back.
const REFUSED: u16 = 3;

/// Who a writer is.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Identity {
    pub(super) name: PackedName,
    pub(super) contact: Contact,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Padded(Identity, [u8; 48 - size_of::<Identity>()]);

/// What has become of a writer's private ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Grant {
    /// It has none, or has let go of it.
    None,
    /// It may use the one at this offset in the reader's file.
    Offered(usize),
    /// It is to let go.
    Recalled,
}

#[repr(C, align(64))]
pub(super) struct Entry {
    state: AtomicU16,
    has_left: AtomicU16,
    /// Those that the writer sends.
    pub(super) stops: Stops,
    grant: AtomicU64,
    identity: [AtomicU64; 6],
}

impl Entry {
    /// Who has entered here, if anyone has.
    pub(super) fn identity(&self) -> Option<Identity> {
        // Acquire: pairs with the store in `Writers::enter`.
        (self.state.load(Ordering::Acquire) == ENTERED).then(|| {
            let words = self.identity.each_ref().map(|word| word.load(Ordering::Relaxed));
            let Padded(identity, _) = transmute!(words);
            identity
        })
    }

    pub(super) fn grant(&self) -> Grant {
        // Acquire: pairs with the store in `set_grant`.
        match self.grant.load(Ordering::Acquire) {
            0 => Grant::None,
            1 => Grant::Recalled,
            offset => Grant::Offered(offset as usize),
        }
    }

    /// The writer only answers a recall. All other changes are the reader's.
    pub(super) fn set_grant(&self, grant: Grant) {
        let word = match grant {
            Grant::None => 0,
            Grant::Recalled => 1,
            Grant::Offered(offset) => offset as u64,
        };
        // Release: pairs with the load in `grant`, so the ring is ready, or has all its messages.
        self.grant.store(word, Ordering::Release);
    }

    /// Relaxed, here and below: a datagram, or a socket's closing, orders each with its load.
    pub(super) fn refuse(&self) {
        self.state.store(REFUSED, Ordering::Relaxed);
    }

    pub(super) fn is_refused(&self) -> bool {
        self.state.load(Ordering::Relaxed) == REFUSED
    }

    pub(super) fn mark_left(&self) {
        self.has_left.store(1, Ordering::Relaxed);
    }

    pub(super) fn has_left(&self) -> bool {
        self.has_left.load(Ordering::Relaxed) != 0
    }

    /// Once its writer has gone, and all its messages have been read.
    pub(super) fn free(&self) {
        self.has_left.store(0, Ordering::Relaxed);
        self.stops.reset();
        self.set_grant(Grant::None);
        // Release: pairs with the exchange in `Writers::enter`.
        self.state.store(FREE, Ordering::Release);
    }
}

#[repr(C)]
pub(super) struct Writers {
    /// Counts the entries that have been tried. Relaxed: `entered` publishes it.
    tried: AtomicU32,
    entered: AtomicU32,
    entries: [Entry; MAX_WRITERS],
}

impl Writers {
    /// Returns the writer's source number, unless the table is full.
    pub(super) fn enter(&self, identity: Identity) -> Option<u16> {
        let mut sources = (0..MAX_WRITERS)
            .map(|_| (self.tried.fetch_add(1, Ordering::Relaxed) as usize % MAX_WRITERS) as u16);
        let source = sources.find(|&source| {
            // Acquire: pairs with the store in `Entry::free`.
            let state = &self.entry(source).state;
            state.compare_exchange(FREE, CLAIMED, Ordering::Acquire, Ordering::Relaxed).is_ok()
        })?;
        let words: [u64; 6] = transmute!(Padded(identity, Default::default()));
        let entry = self.entry(source);
        entry.identity.iter().zip(words).for_each(|(to, word)| to.store(word, Ordering::Relaxed));
        // Release: pairs with the load in `Entry::identity`.
        entry.state.store(ENTERED, Ordering::Release);
        // Release: pairs with the load in `count`.
        self.entered.fetch_add(1, Ordering::Release);
        Some(source)
    }

    /// It changes whenever a writer has entered.
    #[inline(always)]
    pub(super) fn count(&self) -> u32 {
        // Acquire: pairs with the addition in `enter`.
        self.entered.load(Ordering::Acquire)
    }

    /// The source numbers that may be in use.
    pub(super) fn sources(&self) -> std::ops::Range<u16> {
        0..self.tried.load(Ordering::Relaxed).min(MAX_WRITERS as u32) as u16
    }

    pub(super) fn entry(&self, source: u16) -> &Entry {
        &self.entries[usize::from(source)]
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    #[test]
    fn a_full_table_refuses_until_an_entry_is_freed() {
        // SAFETY: all zeros is an empty table.
        let writers = unsafe { Box::<Writers>::new_zeroed().assume_init() };
        let enter = || writers.enter(Identity::new_zeroed());
        assert!(std::iter::from_fn(enter).eq(0..MAX_WRITERS as u16));
        writers.entry(77).free();
        assert_eq!([enter(), enter()], [Some(77), None]);
    }
}
