//! Private copies of messages, whose buffers are used again.

use crate::transport::Outgoing;

/// Buffers kept for reuse; the rest go back to the allocator after a burst.
const SPARE_BUFFERS: usize = 256;

/// What a parcel costs beyond its bytes, so that empty messages count towards a limit too.
const OVERHEAD: usize = 128;

#[derive(Default)]
pub(crate) struct Parcels {
    buffers: Vec<Vec<u8>>,
    free: Vec<usize>,
    weight: usize,
}

impl Parcels {
    /// Copies `message`. The copy stays where it is until it is discarded.
    pub(crate) fn store(&mut self, message: &Outgoing<'_>) -> usize {
        let index = self.free.pop().unwrap_or_else(|| {
            self.buffers.push(Vec::new());
            self.buffers.len() - 1
        });
        // Even an empty message gets an allocated, and so aligned, address.
        self.buffers[index].reserve(size_of::<u64>());
        message.append_to(&mut self.buffers[index]);
        self.weight += message.len() + OVERHEAD;
        index
    }

    pub(crate) fn bytes(&self, index: usize) -> &[u8] {
        &self.buffers[index]
    }

    pub(crate) fn discard(&mut self, index: usize) {
        let buffer = &mut self.buffers[index];
        self.weight -= buffer.len() + OVERHEAD;
        buffer.clear();
        if index >= SPARE_BUFFERS {
            buffer.shrink_to_fit();
        }
        self.free.push(index);
    }

    /// Roughly the memory that the stored messages take.
    pub(crate) fn weight(&self) -> usize {
        self.weight
    }
}
