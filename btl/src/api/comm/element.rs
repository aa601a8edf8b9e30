//! The type of a message's elements, and how a receiver comes to know its name.
//!
//! A message has room for only a fingerprint. A name of up to four letters is its own. A longer one is
//! hashed, and sent in notes ahead of the first such message to each peer. Only an error reads those.

use std::any::type_name;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::api::device::{State, TYPE_NAMES};
use crate::matching::Header;
use crate::raw::{self, Envelope, MAX_HEAD};
use crate::{Error, Peer, Result};

/// Data that is the same as its bytes, and so moves with no serialising.
///
/// Numbers are, and arrays of them. For a struct, derive [`zerocopy`]'s traits, which refuse padding
/// and pointers:
///
/// ```
/// use zerocopy::{FromBytes, Immutable, IntoBytes};
///
/// #[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
/// #[repr(C)]
/// struct Particle {
///     position: [f64; 3],
///     id: u64,
/// }
/// ```
///
/// Two ranks agree on a type if it has the same size and the same name, with its crate and module.
pub trait Plain: FromBytes + IntoBytes + Immutable + Copy + 'static {}

impl<T: FromBytes + IntoBytes + Immutable + Copy + 'static> Plain for T {}

/// `len` elements whose bytes are all 0.
pub(super) fn zeros<T: Plain>(len: usize) -> Result<Vec<T>> {
    T::new_vec_zeroed(len).map_err(|_| {
        let remedy = "send less at a time, or raise the job's memory limit";
        Error::System(format!("cannot allocate {len} of `{}`; {remedy}", type_name::<T>()))
    })
}

// Bits of a fingerprint. No letter has the first.
const HASHED: u32 = 1 << 31;
const SERIALIZED: u32 = HASHED | 1 << 30;

#[derive(Clone, Copy)]
pub(super) struct Element {
    name: &'static str,
    pub(super) size: usize,
    pub(super) fingerprint: u32,
}

impl Element {
    #[inline(always)]
    pub(super) fn of<T: Plain>() -> Self {
        const { assert!(size_of::<T>() > 0, "an element needs at least one byte") };
        let (name, size, mut letters) = (type_name::<T>(), size_of::<T>(), [0; 4]);
        let fingerprint = match letters.get_mut(..name.len()).filter(|_| name.is_ascii()) {
            Some(start) => {
                start.copy_from_slice(name.as_bytes());
                u32::from_le_bytes(letters)
            }
            None => hash((name, size)) >> 2 | HASHED,
        };
        Self { name, size, fingerprint }
    }

    #[inline(always)]
    pub(super) fn has_long_name(self) -> bool {
        self.fingerprint & HASHED != 0
    }

    /// The bytes of one serialized `T`.
    #[cfg(feature = "serde")]
    pub(super) fn serialized<T>() -> Self {
        let name = type_name::<T>();
        Self { name, size: 1, fingerprint: hash(name) | SERIALIZED }
    }
}

/// The same on every rank.
#[inline(always)]
pub(super) fn hash(value: impl std::hash::Hash) -> u32 {
    FixedState::default().hash_one(value) as u32
}

/// One device's record of the long names that it has sent and read.
#[derive(Default)]
pub(crate) struct Names {
    sent: HashSet<(Peer, u32)>,
    read: HashMap<(Peer, u32), Vec<u8>>,
}

impl Names {
    /// Precedes each message of elements that have a long name.
    #[inline(always)]
    pub(super) fn announce(
        &mut self,
        state: &mut State,
        peer: Peer,
        element: Element,
    ) -> Result<()> {
        if !self.sent.insert((peer, element.fingerprint)) {
            return Ok(());
        }
        let envelope = envelope(state.roster.rank(), element.fingerprint);
        let mut pieces = element.name.as_bytes().chunks(MAX_HEAD - Header::LONGEST_EAGER);
        pieces.try_for_each(|piece| state.raw.state().post_note(peer, envelope, piece))
    }

    /// The error for a message that is not of `wanted` elements, or not `len` bytes of them.
    #[cold]
    pub(super) fn mismatch(
        &mut self,
        engine: &mut raw::State,
        message: raw::Status,
        (wanted, len): (Element, Option<usize>),
    ) -> Error {
        let Envelope { source, tag, .. } = message.envelope;
        let ours = describe(wanted.name, wanted.fingerprint);
        let (sent, expected) = match len.filter(|_| message.fingerprint == wanted.fingerprint) {
            Some(len) => (
                format!("{} of {ours}", message.len / wanted.size),
                format!("{}; give it a slice of that length, or use `recv`", len / wanted.size),
            ),
            None => (
                format!("{} bytes of {}", message.len, self.name_in(engine, message)),
                format!("{ours}; receive the type that was sent"),
            ),
        };
        Error::Mismatch(format!(
            "rank {source} sent {sent} with tag {tag}, and this receive is for {expected}"
        ))
    }

    fn name_in(&mut self, engine: &mut raw::State, message: raw::Status) -> String {
        let raw::Status { peer, fingerprint, .. } = message;
        let name = self.read.entry((peer, fingerprint)).or_insert_with(|| match fingerprint {
            ..HASHED => fingerprint.to_le_bytes().into_iter().filter(|&it| it != 0).collect(),
            _ => Vec::new(),
        });
        let notes = envelope(engine.messenger.peers[peer].name.process.rank, fingerprint).into();
        while engine.take_note(notes, |piece| name.extend_from_slice(piece)).is_some() {}
        describe(&String::from_utf8_lossy(name), fingerprint)
    }
}

fn envelope(rank_in_job: u32, fingerprint: u32) -> Envelope {
    Envelope { context: TYPE_NAMES, source: rank_in_job, tag: fingerprint as i32 }
}

fn describe(name: &str, fingerprint: u32) -> String {
    format!("{}`{name}`", if fingerprint >= SERIALIZED { "a serialized " } else { "" })
}
