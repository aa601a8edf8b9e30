//! Private copies of messages, whose buffers are used again.

use zerocopy::IntoBytes;

use crate::transport::Outgoing;

/// Buffers kept for reuse; the rest go back to the allocator after a burst.
const SPARE_BUFFERS: usize = 256;

/// What a parcel costs beyond its bytes, so that empty messages count towards a limit too.
const OVERHEAD: usize = 128;

#[derive(Default)]
pub(crate) struct Parcels {
    buffers: Vec<Parcel>,
    free: Vec<usize>,
    /// Free too, but without memory, so they are used last.
    bare: Vec<usize>,
    weight: usize,
}

#[derive(Default)]
struct Parcel {
    /// Words, since messages are aligned to 8.
    words: Vec<u64>,
    len: usize,
}

impl Parcels {
    /// Copies `message`. The copy stays where it is until it is discarded.
    pub(crate) fn store(&mut self, message: &Outgoing<'_>) -> usize {
        let index = self.free.pop().or_else(|| self.bare.pop()).unwrap_or_else(|| {
            self.buffers.push(Parcel::default());
            self.buffers.len() - 1
        });
        let Parcel { words, len } = &mut self.buffers[index];
        *len = message.len();
        words.resize(words.len().max(len.div_ceil(size_of::<u64>())), 0);
        // SAFETY: the words were just made long enough.
        unsafe { message.copy_to(words.as_mut_ptr().cast()) };
        self.weight += message.len() + OVERHEAD;
        index
    }

    pub(crate) fn bytes(&self, index: usize) -> &[u8] {
        let Parcel { words, len } = &self.buffers[index];
        &words.as_bytes()[..*len]
    }

    pub(crate) fn discard(&mut self, index: usize) {
        let buffer = &mut self.buffers[index];
        self.weight -= buffer.len + OVERHEAD;
        if index < SPARE_BUFFERS {
            self.free.push(index);
        } else {
            *buffer = Parcel::default();
            self.bare.push(index);
        }
    }

    /// Roughly the memory that the stored messages take.
    pub(crate) fn weight(&self) -> usize {
        self.weight
    }
}
