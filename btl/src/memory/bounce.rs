//! Private copies of messages, whose memory is used again.

use rustix::io::Errno;
use slab::Slab;
use zerocopy::{FromZeros, IntoBytes};

use crate::Result;
use crate::base::error::Doing;

/// So many buffers of up to that many words are kept for reuse. The rest go back to the allocator.
const MOST_SPARES: usize = 256;
const LONGEST_SPARE: usize = 16 << 10;

/// What a message of `len` bytes counts for in a limit, so that empty ones count too.
#[inline(always)]
pub(crate) const fn weight(len: usize) -> usize {
    len + 128
}

/// The words of a buffer for `len` bytes: at most a quarter too many, so that its weight holds.
#[inline(always)]
fn words_for(len: usize) -> usize {
    let words = len.div_ceil(size_of::<u64>()).max(8);
    let below_step = words.next_power_of_two() / 8 - 1;
    (words + below_step) & !below_step
}

/// Numbers the results of [`words_for`], of which each power of two has four.
#[inline(always)]
fn class_of(words: usize) -> usize {
    let power = words.ilog2() as usize;
    4 * power + (words >> (power - 2) & 3)
}

#[derive(Default)]
pub(crate) struct BounceBuffers {
    /// In words, since messages are aligned to 8, and with the length in bytes.
    in_use: Slab<(Box<[u64]>, usize)>,
    /// By the [`class_of`] their number of words.
    spares: Vec<Vec<Box<[u64]>>>,
    spare_count: usize,
    weight: usize,
}

impl BounceBuffers {
    /// Has `fill` write `len` bytes, which stay where they are until they are discarded.
    #[inline(always)]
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

    #[inline(always)]
    fn take_spare(&mut self, len: usize) -> Option<Box<[u64]>> {
        self.spares.get_mut(class_of(words_for(len)))?.pop().inspect(|_| self.spare_count -= 1)
    }

    #[inline(always)]
    fn insert(&mut self, words: Box<[u64]>, len: usize) -> usize {
        self.weight += weight(len);
        self.in_use.insert((words, len))
    }

    #[inline(always)]
    pub(crate) fn bytes(&self, index: usize) -> &[u8] {
        let (words, len) = &self.in_use[index];
        &words.as_bytes()[..*len]
    }

    /// For a transfer to fill.
    pub(crate) fn room(&mut self, index: usize) -> *mut [u8] {
        let (words, len) = &mut self.in_use[index];
        std::ptr::slice_from_raw_parts_mut(words.as_mut_ptr().cast(), *len)
    }

    #[inline(always)]
    pub(crate) fn discard(&mut self, index: usize) {
        let (words, len) = self.in_use.remove(index);
        self.weight -= weight(len);
        if words.len() <= LONGEST_SPARE {
            let class = class_of(words.len());
            if self.spare_count == MOST_SPARES || class >= self.spares.len() {
                self.make_room(class);
            }
            if self.spare_count < MOST_SPARES {
                self.spare_count += 1;
                self.spares[class].push(words);
            }
        }
    }

    #[cold]
    fn make_room(&mut self, class: usize) {
        self.spares.resize_with(self.spares.len().max(class + 1), Vec::new);
        if self.spare_count == MOST_SPARES && self.spares[class].len() < MOST_SPARES {
            // The size that is in use now is worth more than those that were.
            let kept = std::mem::take(&mut self.spares[class]);
            self.spares.iter_mut().for_each(Vec::clear);
            (self.spare_count, self.spares[class]) = (kept.len(), kept);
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
            assert!(buffers.spares.iter().map(Vec::len).sum::<usize>() <= MOST_SPARES);
        });
    }
}
