//! The memory that holds unexpected messages.

use std::sync::Arc;

use crate::memory::buffer::Pool;
use crate::memory::{BounceBuffers, Memory};
use crate::{Buffer, Result};

pub(crate) enum Payload {
    Bounce(usize),
    /// Local peers can map it, and so help to fill it.
    Buffer(Buffer),
}

pub(super) struct Payloads {
    bounce: BounceBuffers,
    /// In an engine that has an arena.
    pub(super) pool: Option<Arc<Pool>>,
}

impl Payloads {
    pub(super) fn new(pool: Option<Arc<Pool>>) -> Self {
        Self { bounce: BounceBuffers::default(), pool }
    }

    #[inline(always)]
    pub(super) fn copy(&mut self, bytes: &[u8]) -> Payload {
        // SAFETY: the room is as long as the bytes.
        Payload::Bounce(self.bounce.store(
            bytes.len(),
            #[inline(always)]
            |room| unsafe { crate::sys::copy(bytes.as_ptr(), room.as_mut_ptr(), bytes.len()) },
        ))
    }

    /// One for an eager message's pieces to fill, and its memory.
    pub(super) fn reserve(&mut self, len: usize) -> (Payload, Memory) {
        let index = self.bounce.store(len, |_| {});
        (Payload::Bounce(index), Memory::on_host(self.bounce.room(index)))
    }

    /// One for a transfer to fill, and its memory.
    pub(super) fn allocate(&mut self, len: usize) -> Result<(Payload, Memory)> {
        let Some(pool) = &self.pool else {
            let index = self.bounce.try_allocate(len)?;
            return Ok((Payload::Bounce(index), Memory::on_host(self.bounce.room(index))));
        };
        let buffer = pool.take(len)?;
        let memory = buffer.memory_in(pool);
        Ok((Payload::Buffer(buffer), memory))
    }

    #[inline(always)]
    pub(super) fn bytes(&self, payload: &Payload) -> *const [u8] {
        match payload {
            Payload::Bounce(index) => self.bounce.bytes(*index),
            Payload::Buffer(buffer) => buffer.bytes(),
        }
    }

    #[inline(always)]
    pub(super) fn discard(&mut self, payload: Payload) {
        if let Payload::Bounce(index) = payload {
            self.bounce.discard(index);
        }
    }
}
