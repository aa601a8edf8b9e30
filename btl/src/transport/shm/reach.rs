//! The two direct ways into a peer's memory: a mapping of its arena, and cross-memory attach.

use super::cma::{Cma, Direction};
use crate::arena::{Miss, View};
use crate::memory;
use crate::transport::{Atomic, Key, Remote};

pub(super) struct Reach {
    pub(super) cma: Cma,
    pub(super) arena: Option<View>,
}

impl Reach {
    pub(super) fn allows(&self, direction: Direction, key: Key) -> bool {
        if key.is_mappable() { self.arena.is_some() } else { self.cma.allows(direction) }
    }

    /// Copies `len` bytes, or returns false. An extent is never left to the kernel's copy, which
    /// could not tell that it had been released and its address used again.
    ///
    /// # Safety
    /// As for [`Cma::copy`].
    pub(super) unsafe fn copy(
        &mut self,
        direction: Direction,
        local: *mut u8,
        remote: Remote,
        len: usize,
    ) -> bool {
        if !remote.key.is_mappable() {
            // SAFETY: the caller's promise.
            return unsafe { self.cma.copy(direction, local, remote.address, len) };
        }
        let copy = |mapped: *mut u8| {
            let (from, to) =
                if direction == Direction::Read { (mapped, local) } else { (local, mapped) };
            // SAFETY: the caller vouches for `local`, and the view for `mapped`.
            unsafe { memory::copy(from, to, len) }
        };
        let access = self.arena.as_mut().and_then(|arena| arena.with(remote, len, copy).ok());
        access.is_some_and(|access| access.intact || direction == Direction::Write)
    }

    /// Whether the peer's arena shows that it has no such range, so that asking it is pointless.
    pub(super) fn lacks(&mut self, (start, len): (Remote, usize)) -> bool {
        let arena = self.arena.as_mut().filter(|_| start.key.is_mappable());
        arena.is_some_and(|arena| arena.with(start, len, drop).err() == Some(Miss::NoSuchRange))
    }

    /// The word's previous value, if it could be mapped. It must be aligned.
    pub(super) fn atomic(&mut self, atomic: Atomic, word: Remote) -> Option<u64> {
        let arena = self.arena.as_mut().filter(|_| word.key.is_mappable())?;
        // SAFETY: the view vouches for the word, and maps it with the owner's alignment.
        let apply = |word| unsafe { atomic.apply(word) };
        arena.with(word, atomic.width as usize, apply).ok().map(|access| access.value)
    }
}
