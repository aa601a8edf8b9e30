//! Models of a copy that is shared between its initiator and a helper.

use std::rc::Rc;

use loom::cell::Cell;
use loom::thread::{self, JoinHandle};

use crate::retry;
use crate::shared_copy::{SharedCopy, Step};

/// A destination whose chunks count how often they were copied. Loom watches them for races.
#[derive(Clone)]
struct Transfer {
    shared: Rc<SharedCopy>,
    generation: u64,
    chunks: Rc<[Cell<u32>]>,
}

impl Transfer {
    fn first(chunks: usize) -> Self {
        Self::begin(Rc::new(SharedCopy(Default::default())), chunks)
    }

    fn begin(shared: Rc<SharedCopy>, chunks: usize) -> Self {
        let generation = shared.begin(chunks);
        Self { shared, generation, chunks: (0..chunks).map(|_| Cell::new(0)).collect() }
    }

    /// Even a copy that fails may have written part of its chunk.
    fn copy(&self, chunk: usize, succeeds: bool) {
        self.chunks[chunk].set(self.chunks[chunk].get() + u32::from(succeeds));
    }

    /// Starting the thread stands for the invitation. The helper gives up at its first failure.
    fn invite_helper(&self, succeeds: bool) -> JoinHandle<()> {
        let transfer = self.clone();
        thread::spawn(move || {
            while let Some(chunk) = transfer.shared.help(transfer.generation) {
                transfer.copy(chunk, succeeds);
                transfer.shared.helped(succeeds);
                if !succeeds {
                    break;
                }
            }
        })
    }

    fn finish(&self) {
        while let Step::Copy(chunk) =
            retry(|| Some(self.shared.step()).filter(|step| *step != Step::Wait))
        {
            self.copy(chunk, true);
        }
        assert_eq!(self.take_back(), vec![1; self.chunks.len()]);
    }

    /// Reads and overwrites the buffer, as its owner may once the copy is over.
    fn take_back(&self) -> Vec<u32> {
        self.chunks.iter().map(|chunk| chunk.replace(0)).collect()
    }
}

pub(crate) fn every_chunk_is_copied_once_and_visible_when_done() {
    let transfer = Transfer::first(3);
    let helper = transfer.invite_helper(true);
    transfer.finish();
    helper.join().unwrap();
}

pub(crate) fn a_chunk_that_the_helper_fails_returns_to_the_initiator() {
    let transfer = Transfer::first(2);
    let helper = transfer.invite_helper(false);
    transfer.finish();
    helper.join().unwrap();
    assert!(!transfer.shared.has_had_help(2));
}

pub(crate) fn an_abandoned_copy_is_no_longer_touched() {
    let transfer = Transfer::first(2);
    let helper = transfer.invite_helper(true);
    retry(|| transfer.shared.abandon().then_some(()));
    transfer.take_back();
    helper.join().unwrap();
    assert_eq!(transfer.take_back(), [0, 0]);
}

pub(crate) fn a_late_helper_leaves_the_next_copy_alone() {
    let first = Transfer::first(1);
    let helper = first.invite_helper(true);
    first.finish();
    Transfer::begin(first.shared.clone(), 2).finish();
    helper.join().unwrap();
    assert_eq!(first.take_back(), [0]);
}
