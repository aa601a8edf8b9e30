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

/// The number of ways to use wildcards: none, the source, the tag, or both.
pub(super) const SHAPES: usize = 4;

impl Pattern {
    #[inline]
    pub(super) fn shape(self) -> usize {
        usize::from(self.source.is_none()) + 2 * usize::from(self.tag.is_none())
    }

    /// The one pattern of a shape that accepts `envelope`, if there is one.
    #[inline]
    pub(super) fn accepting(
        Envelope { context, source, tag }: Envelope,
        shape: usize,
    ) -> Option<Self> {
        let (any_source, any_tag) = (shape & 1 != 0, shape & 2 != 0);
        let (source, named_tag) = ((!any_source).then_some(source), (!any_tag).then_some(tag));
        (tag >= 0 || !any_tag).then_some(Self { context, source, tag: named_tag })
    }

    #[inline]
    pub(super) fn accepts(self, envelope: Envelope) -> bool {
        Self::accepting(envelope, self.shape()) == Some(self)
    }
}

impl From<Envelope> for Pattern {
    fn from(Envelope { context, source, tag }: Envelope) -> Self {
        Self { context, source: Some(source), tag: Some(tag) }
    }
}
