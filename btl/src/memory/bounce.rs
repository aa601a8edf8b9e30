//! Private copies of messages, whose memory is used again.

use foldhash::HashMap;
use rustix::io::Errno;
use slab::Slab;
use zerocopy::{FromZeros, IntoBytes};

use crate::Result;
use crate::base::error::Doing;

/// So many buffers of up to that many words are kept for reuse. The rest go back to the allocator.
const MOST_SPARES: usize = 256;
const LONGEST_SPARE: usize = 8 << 10;

/// What a message of `len` bytes counts for in a limit, so that empty ones count too.
#[inline(always)]
pub(crate) const fn weight(len: usize) -> usize {
    len + 128
}

/// The words of a buffer for `len` bytes: at most a quarter too many, so that its weight holds.
fn words_for(len: usize) -> usize {
    let words = len.div_ceil(size_of::<u64>()).max(8);
    words.next_multiple_of(words.next_power_of_two() / 8)
}

#[derive(Default)]
pub(crate) struct BounceBuffers {
    /// In words, since messages are aligned to 8, and with the length in bytes.
    in_use: Slab<(Box<[u64]>, usize)>,
    /// By their number of words.
    spares: HashMap<usize, Vec<Box<[u64]>>>,
    spare_count: usize,
    weight: usize,
}

impl BounceBuffers {
    /// Has `fill` write `len` bytes, which stay where they are until they are discarded.
    pub(crate) fn store(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> usize {
        let mut words = self.take_spare(len).unwrap_or_else(|| vec![0; words_for(len)].into());
        fill(&mut words.as_mut_bytes()[..len]);
        self.insert(words, len)
    }

    /// Like [`store`](Self::store), for a length that a peer has named.
    pub(crate) fn try_allocate(&mut self, len: usize) -> Result<usize> {
        let allocate = || <[u64]>::new_box_zeroed_with_elems(words_for(len));
        let words = self.take_spare(len).map_or_else(allocate, Ok);
        Ok(self.insert(words.map_err(|_| Errno::NOMEM).doing("set a message aside")?, len))
    }

    fn take_spare(&mut self, len: usize) -> Option<Box<[u64]>> {
        self.spares.get_mut(&words_for(len))?.pop().inspect(|_| self.spare_count -= 1)
    }

    fn insert(&mut self, words: Box<[u64]>, len: usize) -> usize {
        self.weight += weight(len);
        self.in_use.insert((words, len))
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
        if self.spare_count == MOST_SPARES {
            // The size that is in use now is worth more than those that were.
            self.spares.retain(|&size, _| size == words.len());
            self.spare_count = self.spares.values().map(Vec::len).sum();
        }
        if self.spare_count < MOST_SPARES && words.len() <= LONGEST_SPARE {
            self.spare_count += 1;
            self.spares.entry(words.len()).or_default().push(words);
        }
    }

    /// Roughly the memory that the stored messages take.
    pub(crate) fn weight(&self) -> usize {
        self.weight
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_follows_weight_whatever_sizes_went_before() {
        bytelane_tests::for_each_seed(20, |rng| {
            let mut buffers = BounceBuffers::default();
            for _ in 0..1000 {
                let passing = buffers.store(rng.usize(..64 << 10), |_| {});
                buffers.discard(passing);
                let longest = 1 << rng.u32(..14);
                buffers.store(rng.usize(..longest), |_| {});
            }
            let held: usize =
                buffers.in_use.iter().map(|(_, (words, _))| size_of_val(&**words)).sum();
            assert!(held <= buffers.weight() * 5 / 4, "{held} bytes weigh {}", buffers.weight());
            assert!(buffers.spares.values().map(Vec::len).sum::<usize>() <= MOST_SPARES);
        });
    }
}
