//! The memory that holds unexpected messages.

use std::sync::Arc;

use crate::memory::buffer::Pool;
use crate::memory::{BounceBuffers, Memory};
use crate::{Buffer, Result};

pub(super) enum Payload {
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

    pub(super) fn copy(&mut self, bytes: &[u8]) -> Payload {
        Payload::Bounce(self.bounce.store(bytes.len(), |room| room.copy_from_slice(bytes)))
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

    pub(super) fn bytes(&self, payload: &Payload) -> *const [u8] {
        match payload {
            Payload::Bounce(index) => self.bounce.bytes(*index),
            Payload::Buffer(buffer) => buffer.bytes(),
        }
    }

    pub(super) fn discard(&mut self, payload: Payload) {
        if let Payload::Bounce(index) = payload {
            self.bounce.discard(index);
        }
    }
}
