//! Which messages a receive accepts.

use crate::base::envelope::Envelope;

/// Which messages a receive or a probe accepts. An [`Envelope`] converts into the one that accepts
/// only itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pattern {
    /// Their context.
    pub context: u32,
    /// Their source, or any.
    pub source: Option<u32>,
    /// Their tag, or any that is not negative.
    pub tag: Option<i32>,
}

impl Pattern {
    #[inline(always)]
    pub(crate) fn accepts(self, envelope: Envelope) -> bool {
        Packed::from(self).accepts(envelope.into())
    }
}

/// The number of ways to use wildcards: none, the source, the tag, or both.
pub(super) const SHAPES: usize = 4;

const ANY_SOURCE: usize = 1;
const ANY_TAG: usize = 2;

/// A pattern in two words, which pass in registers and are quick to hash and to compare: its context
/// and source, and its shape and tag. A wildcard's part is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Packed(u64, u64);

impl Packed {
    #[inline(always)]
    fn new(Envelope { context, source, tag }: Envelope, shape: usize) -> Self {
        let source = if shape & ANY_SOURCE == 0 { source } else { 0 };
        let tag = if shape & ANY_TAG == 0 { tag as u32 } else { 0 };
        Self(u64::from(source) << 32 | u64::from(context), (shape as u64) << 32 | u64::from(tag))
    }

    #[inline(always)]
    pub(super) fn to_bits(self) -> u128 {
        u128::from(self.1) << 64 | u128::from(self.0)
    }

    #[inline(always)]
    pub(super) fn shape(self) -> usize {
        (self.1 >> 32) as usize % SHAPES
    }

    /// The one pattern of a shape that accepts the messages which this one, with no wildcard, accepts.
    #[inline(always)]
    pub(super) fn widened(self, shape: usize) -> Option<Self> {
        let envelope =
            Envelope { context: self.0 as u32, source: (self.0 >> 32) as u32, tag: self.1 as i32 };
        (envelope.tag >= 0 || shape & ANY_TAG == 0).then(|| Self::new(envelope, shape))
    }

    /// `exact` is an envelope's.
    #[inline(always)]
    pub(super) fn accepts(self, exact: Self) -> bool {
        self == exact || exact.widened(self.shape()) == Some(self)
    }
}

impl From<Pattern> for Packed {
    #[inline(always)]
    fn from(Pattern { context, source, tag }: Pattern) -> Self {
        let shape =
            ANY_SOURCE * usize::from(source.is_none()) + ANY_TAG * usize::from(tag.is_none());
        Self::new(Envelope { context, source: source.unwrap_or(0), tag: tag.unwrap_or(0) }, shape)
    }
}

impl From<Packed> for Pattern {
    fn from(packed: Packed) -> Self {
        Self {
            context: packed.0 as u32,
            source: (packed.shape() & ANY_SOURCE == 0).then_some((packed.0 >> 32) as u32),
            tag: (packed.shape() & ANY_TAG == 0).then_some(packed.1 as i32),
        }
    }
}

impl From<Envelope> for Packed {
    #[inline(always)]
    fn from(envelope: Envelope) -> Self {
        Self::new(envelope, 0)
    }
}

impl From<Envelope> for Pattern {
    fn from(Envelope { context, source, tag }: Envelope) -> Self {
        Self { context, source: Some(source), tag: Some(tag) }
    }
}
