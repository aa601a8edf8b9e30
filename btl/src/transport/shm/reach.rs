//! The direct ways into a peer's memory: mappings of its arena and heap, and cross-memory attach.

use super::cma::{Cma, Direction};
use crate::memory::arena::{Miss, View};
use crate::memory::heap;
use crate::sys;
use crate::transport::{Atomic, Remote};

pub(super) struct Reach {
    pub(super) cma: Cma,
    pub(super) arena: Option<View>,
    pub(super) heap: Option<heap::View>,
}

impl Reach {
    /// Whether a copy would be a plain `memcpy`.
    pub(super) fn maps(&mut self, remote: Remote, len: usize) -> bool {
        match remote.key.is_mappable() {
            true => self.arena.is_some(),
            false => self.heap.as_mut().is_some_and(|heap| heap.maps(remote.address, len)),
        }
    }

    pub(super) fn allows(&mut self, direction: Direction, remote: Remote, len: usize) -> bool {
        self.maps(remote, len) || (!remote.key.is_mappable() && self.cma.allows(direction))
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
        let copy = |mapped: *mut u8| {
            let (from, to) =
                if direction == Direction::Read { (mapped, local) } else { (local, mapped) };
            // SAFETY: the caller vouches for `local`, and the view for `mapped`.
            unsafe { sys::copy(from, to, len) }
        };
        if !remote.key.is_mappable() {
            let mut copy_either_way = |mapped: Option<*mut u8>| {
                mapped.map(copy).is_some()
                    // SAFETY: the caller's promise.
                    || unsafe { self.cma.copy(direction, local, remote.address, len) }
            };
            return match &mut self.heap {
                Some(heap) => heap.with((remote.address, len), copy_either_way),
                None => copy_either_way(None),
            };
        }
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
