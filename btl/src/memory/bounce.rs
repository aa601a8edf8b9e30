//! Private copies of messages, whose memory is used again.

use rustix::io::Errno;
use slab::Slab;
use zerocopy::IntoBytes;

use crate::Result;
use crate::base::error::Doing;

/// Buffers kept for reuse; the rest go back to the allocator after a burst.
const SPARE_BUFFERS: usize = 256;

/// What a message of `len` bytes counts for in a limit, so that empty ones count too.
#[inline(always)]
pub(crate) const fn weight(len: usize) -> usize {
    len + 128
}

#[derive(Default)]
pub(crate) struct BounceBuffers {
    /// In words, since messages are aligned to 8, and with the length in bytes.
    in_use: Slab<(Vec<u64>, usize)>,
    spare: Vec<Vec<u64>>,
    weight: usize,
}

impl BounceBuffers {
    /// Has `fill` write `len` bytes, which stay where they are until they are discarded.
    pub(crate) fn store(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> usize {
        let mut words = self.spare.pop().unwrap_or_default();
        words.resize(words.len().max(len.div_ceil(size_of::<u64>())), 0);
        fill(&mut words.as_mut_bytes()[..len]);
        self.weight += weight(len);
        self.in_use.insert((words, len))
    }

    /// Like [`store`](Self::store), for a length that a peer has named.
    pub(crate) fn try_allocate(&mut self, len: usize) -> Result<usize> {
        let mut words = self.spare.pop().unwrap_or_default();
        let missing = len.div_ceil(size_of::<u64>()).saturating_sub(words.len());
        words.try_reserve_exact(missing).map_err(|_| Errno::NOMEM).doing("set a message aside")?;
        self.spare.push(words);
        Ok(self.store(len, |_| {}))
    }

    pub(crate) fn bytes(&self, index: usize) -> &[u8] {
        let (words, len) = &self.in_use[index];
        &words.as_bytes()[..*len]
    }

    /// For a transfer to fill.
    pub(crate) fn room(&mut self, index: usize) -> *mut [u8] {
        let (words, len) = &mut self.in_use[index];
        std::ptr::slice_from_raw_parts_mut(words.as_mut_ptr().cast(), *len)
    }

    pub(crate) fn discard(&mut self, index: usize) {
        let (words, len) = self.in_use.remove(index);
        self.weight -= weight(len);
        if self.spare.len() < SPARE_BUFFERS {
            self.spare.push(words);
        }
    }

    /// Roughly the memory that the stored messages take.
    pub(crate) fn weight(&self) -> usize {
        self.weight
    }
}
