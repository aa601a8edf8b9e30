//! How a device refers to the others.

/// Another device, as one device knows it. It means nothing to any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peer(pub(crate) u32);

impl Peer {
    #[cfg(test)]
    pub(crate) const FIRST: Self = Self(0);

    /// A device numbers its peers from 0 without gaps, so this can index a table.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}
