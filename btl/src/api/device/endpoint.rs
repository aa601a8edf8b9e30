//! Where a message goes.

use crate::DeviceName;

/// A device of some rank. A rank alone stands for its device 0.
///
/// ```
/// use bytelane::Endpoint;
///
/// assert_eq!(Endpoint::from(3), Endpoint { rank: 3, device: 0 });
/// assert_eq!(Endpoint::from((3, 1)), Endpoint { rank: 3, device: 1 });
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Endpoint {
    /// The rank.
    pub rank: u32,
    /// The index of the device there.
    pub device: u16,
}

impl Endpoint {
    #[inline(always)]
    pub(super) fn of(name: DeviceName) -> Self {
        Self { rank: name.process.rank, device: name.index }
    }
}

impl From<u32> for Endpoint {
    #[inline]
    fn from(rank: u32) -> Self {
        Self { rank, device: 0 }
    }
}

impl From<(u32, u16)> for Endpoint {
    #[inline]
    fn from((rank, device): (u32, u16)) -> Self {
        Self { rank, device }
    }
}
