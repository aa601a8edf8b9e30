//! Descriptors: what a device remembers of each incomplete operation.

use std::ops::{Index, IndexMut};

use crate::Peer;
use crate::transport::{Label, Operation, OperationId, Outgoing};

/// The longest head that a posted send can have.
pub const MAX_HEAD: usize = 64;

/// The free list grows by this many at a time. A descriptor never moves.
const CHUNK: usize = 32;

pub(super) type DescriptorIndex = u32;

pub(super) struct Descriptor {
    pub(super) peer: Peer,
    pub(super) context: u64,
    /// The engine posted it, for a transfer of GPU memory. It counts towards no limit.
    pub(super) is_own: bool,
    pub(super) work: Work,
}

// SAFETY: its pointers are followed under the poster's contract, which allows any thread.
unsafe impl Send for Descriptor {}

impl Descriptor {
    /// What a send has to send.
    pub(super) fn message(&self) -> Outgoing<'_> {
        let Work::Send { label, head, head_len, body } = &self.work else {
            unreachable!("only sends have a message");
        };
        // SAFETY: the poster keeps the body valid until the completion, which ends the descriptor.
        unsafe { Outgoing::from_raw(*label, &head[..usize::from(*head_len)], *body) }
    }
}

pub(super) enum Work {
    Send { label: Label, head: [u8; MAX_HEAD], head_len: u8, body: *const [u8] },
    Rma(Operation, Stage),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// To be offered to the transport.
    Unstarted,
    /// The transport has it.
    Native,
    /// Its pieces are passing through pinned memory.
    Staged,
    /// Its request is going out as messages.
    Requesting { sent: usize },
    /// Its request is out, and the answer is coming in.
    Requested { received: usize },
}

#[derive(Default)]
struct Cell {
    /// Counts uses, so that an id from a peer or a transport can be checked.
    generation: u32,
    descriptor: Option<Descriptor>,
}

pub(super) struct Descriptors {
    #[expect(clippy::vec_box, reason = "descriptors keep their addresses as the list grows")]
    chunks: Vec<Box<[Cell; CHUNK]>>,
    free: Vec<DescriptorIndex>,
    pub(super) limit: usize,
}

impl Descriptors {
    pub(super) fn new(limit: usize) -> Self {
        Self { chunks: Vec::new(), free: Vec::new(), limit }
    }

    pub(super) fn in_use(&self) -> usize {
        self.chunks.len() * CHUNK - self.free.len()
    }

    pub(super) fn take(&mut self, descriptor: Descriptor) -> Option<DescriptorIndex> {
        if self.in_use() >= self.limit && !descriptor.is_own {
            return None;
        }
        if self.free.is_empty() {
            let first = DescriptorIndex::try_from(self.chunks.len() * CHUNK).ok()?;
            self.chunks.push(Box::default());
            self.free.extend((0..CHUNK as DescriptorIndex).rev().map(|offset| first + offset));
        }
        let index = self.free.pop()?;
        self.cell_mut(index).descriptor = Some(descriptor);
        Some(index)
    }

    pub(super) fn give_back(&mut self, index: DescriptorIndex) -> Descriptor {
        self.free.push(index);
        let cell = self.cell_mut(index);
        cell.generation = cell.generation.wrapping_add(1);
        cell.descriptor.take().expect("a descriptor in use")
    }

    pub(super) fn id(&self, index: DescriptorIndex) -> OperationId {
        let generation = self.cell(index).expect("an index from `take`").generation;
        OperationId(u64::from(generation) << 32 | u64::from(index))
    }

    /// The descriptor that `id` stands for, unless it has ended.
    pub(super) fn find(&self, id: OperationId) -> Option<DescriptorIndex> {
        let index = id.0 as DescriptorIndex;
        (self.cell(index)?.descriptor.is_some() && self.id(index) == id).then_some(index)
    }

    pub(super) fn of_peer(&self, peer: Peer) -> Vec<DescriptorIndex> {
        let cells = (0..).zip(self.chunks.iter().flat_map(|chunk| chunk.iter()));
        let is_its = |cell: &Cell| cell.descriptor.as_ref().is_some_and(|used| used.peer == peer);
        cells.filter(|(_, cell)| is_its(cell)).map(|(index, _)| index).collect()
    }

    pub(super) fn has_gpu_transfer(&self) -> bool {
        let cells = self.chunks.iter().flat_map(|chunk| chunk.iter());
        let mut works = cells.filter_map(|cell| Some(&cell.descriptor.as_ref()?.work));
        works.any(|work| matches!(work, Work::Rma(operation, _) if operation.involves_gpu()))
    }

    fn cell(&self, index: DescriptorIndex) -> Option<&Cell> {
        Some(&self.chunks.get(index as usize / CHUNK)?[index as usize % CHUNK])
    }

    fn cell_mut(&mut self, index: DescriptorIndex) -> &mut Cell {
        &mut self.chunks[index as usize / CHUNK][index as usize % CHUNK]
    }
}

impl Index<DescriptorIndex> for Descriptors {
    type Output = Descriptor;

    fn index(&self, index: DescriptorIndex) -> &Descriptor {
        self.cell(index).and_then(|cell| cell.descriptor.as_ref()).expect("a descriptor in use")
    }
}

impl IndexMut<DescriptorIndex> for Descriptors {
    fn index_mut(&mut self, index: DescriptorIndex) -> &mut Descriptor {
        self.cell_mut(index).descriptor.as_mut().expect("a descriptor in use")
    }
}
