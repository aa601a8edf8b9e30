//! How good a path is, and which paths are worth striping over.

use super::MAX_NICS;
use super::card::SPEED_DOUBLING;
use super::wiring::Backing;

/// What both ends know of a path before trying it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grade {
    /// The worst and the slowest of the interfaces that it uses.
    pub(super) backing: Backing,
    pub(super) speed: u8,
    /// The cables by which it leaves this host and enters the peer's.
    pub(super) nics: [u8; 2],
}

impl Grade {
    /// For the peer's [`from_peer`](Self::from_peer).
    pub fn to_bytes(self) -> [u8; 4] {
        [self.backing as u8, self.speed, self.nics[0], self.nics[1]]
    }

    /// The grade that the peer gave, as this end sees it.
    pub fn from_peer([backing, speed, theirs, ours]: [u8; 4]) -> Self {
        let backing = Backing::ALL.get(usize::from(backing)).copied().unwrap_or_default();
        Self { backing, speed, nics: [ours, theirs] }
    }

    /// Of `paths`, which come best first, the first and those that are worth striping over with it.
    pub fn stripes<T>(paths: impl IntoIterator<Item = (T, Self)>) -> Vec<T> {
        let mut taken = Vec::<(T, Self)>::new();
        for (path, grade) in paths {
            let is_apart = |other: Self| (0..2).all(|end| other.nics[end] != grade.nics[end]);
            if taken.first().is_none_or(|&(_, best)| grade.keeps_up_with(best))
                && taken.iter().all(|&(_, other)| is_apart(other))
            {
                taken.push((path, grade));
            }
        }
        taken.into_iter().take(MAX_NICS).map(|(path, _)| path).collect()
    }

    /// Equal stripes end with the slowest, so a path of under half the speed costs time.
    fn keeps_up_with(self, best: Self) -> bool {
        self.backing == best.backing
            && self.backing < Backing::Tunnel
            && self.speed.abs_diff(best.speed) < SPEED_DOUBLING
    }
}
