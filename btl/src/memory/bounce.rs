//! Private copies of messages, whose memory is used again.

use slab::Slab;
use zerocopy::IntoBytes;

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

    pub(crate) fn bytes(&self, index: usize) -> &[u8] {
        let (words, len) = &self.in_use[index];
        &words.as_bytes()[..*len]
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
