//! One large copy, shared between the process that wants it and a helper at the other end.
//!
//! The copy is cut into chunks. The initiator claims them from the front and the helper from the
//! back, so each end keeps to the same bytes from one transfer to the next. A helper that is busy
//! elsewhere claims none, and delays nothing.

use crate::sys::sync::{AtomicU64, Ordering};

const CHUNK_BITS: u32 = 12;

/// The most chunks in one copy.
pub(crate) const MAX_CHUNKS: usize = (1 << CHUNK_BITS) - 1;

/// Lies in the initiator's shared memory. All zeros is an unused one.
#[repr(C, align(128))]
pub(crate) struct SharedCopy(pub(crate) AtomicU64);

#[derive(Clone, Copy)]
struct State {
    /// Counts the copies, so that a helper who comes too late leaves the next one alone.
    generation: u64,
    /// Chunks `front..back` are unclaimed.
    front: usize,
    back: usize,
    /// The helper is copying chunk `back`.
    helping: bool,
}

impl State {
    fn unpack(word: u64) -> Self {
        Self {
            generation: word >> (2 * CHUNK_BITS + 1),
            front: (word >> (CHUNK_BITS + 1)) as usize & MAX_CHUNKS,
            back: (word >> 1) as usize & MAX_CHUNKS,
            helping: word & 1 != 0,
        }
    }

    fn pack(self) -> u64 {
        self.generation << (2 * CHUNK_BITS + 1)
            | (self.front as u64) << (CHUNK_BITS + 1)
            | (self.back as u64) << 1
            | u64::from(self.helping)
    }
}

/// What the initiator should do next.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// Copy this chunk.
    Copy(usize),
    /// Come back later: the helper is still copying, and cannot be stopped.
    Wait,
    /// Every chunk has been dealt with, and the buffers are free.
    Done,
}

impl SharedCopy {
    /// Applies `change` unless it declines, and returns the state that it saw.
    fn update(
        &self,
        order: Ordering,
        change: impl Fn(State) -> Option<State>,
    ) -> Result<State, State> {
        // Acquire: pairs with the release in `helped`, so the helper's bytes are in place.
        self.0
            .fetch_update(order, Ordering::Acquire, |word| {
                change(State::unpack(word)).map(State::pack)
            })
            .map(State::unpack)
            .map_err(State::unpack)
    }

    /// Starts a copy, once the last is done. Returns the generation that the helper must be told.
    pub(crate) fn begin(&self, chunks: usize) -> u64 {
        assert!(chunks <= MAX_CHUNKS);
        let generation = State::unpack(self.0.load(Ordering::Relaxed)).generation + 1;
        let word = State { generation, front: 0, back: chunks, helping: false }.pack();
        // Relaxed: the message that invites the helper publishes this.
        self.0.store(word, Ordering::Relaxed);
        State::unpack(word).generation
    }

    /// The initiator's claim.
    pub(crate) fn step(&self) -> Step {
        let claim = |state: State| {
            (state.front < state.back).then_some(State { front: state.front + 1, ..state })
        };
        // Acquire: the helper may have written part of this chunk, and handed it back, since the
        // word was loaded.
        match self.update(Ordering::Acquire, claim) {
            Ok(state) => Step::Copy(state.front),
            Err(state) if state.helping => Step::Wait,
            Err(_) => Step::Done,
        }
    }

    /// Whether the helper has claimed any of a copy's `chunks`.
    pub(crate) fn has_had_help(&self, chunks: usize) -> bool {
        // Relaxed: it only guides the next copy.
        State::unpack(self.0.load(Ordering::Relaxed)).back < chunks
    }

    /// Claims what is left without copying it. True once the helper has let go of the buffers.
    pub(crate) fn abandon(&self) -> bool {
        loop {
            match self.step() {
                Step::Copy(_) => {}
                step => return step == Step::Done,
            }
        }
    }

    /// The helper's claim, which it must follow with [`helped`](Self::helped).
    pub(crate) fn help(&self, generation: u64) -> Option<usize> {
        let claim = |state: State| {
            (state.generation == generation && state.front < state.back && !state.helping)
                .then(|| State { back: state.back - 1, helping: true, ..state })
        };
        self.update(Ordering::Relaxed, claim).ok().map(|state| state.back - 1)
    }

    /// Ends the helper's claim. A chunk that was not `copied` goes back to the initiator.
    pub(crate) fn helped(&self, copied: bool) {
        // Release: pairs with the update in `step`.
        _ = self.update(Ordering::Release, |state| {
            Some(State { back: state.back + usize::from(!copied), helping: false, ..state })
        });
    }
}
