//! Lets osc/rdma past a lock that it holds itself.
//!
//! To look up a dynamic window's regions across nodes, osc/rdma in Open MPI 4.1.1 to 4.1.4 locks the
//! target's table exclusively, and then waits for a shared lock on it too. A thread that is seen
//! retrying in just that way is told that the lock is free, which for it is true.

use std::cell::Cell;

use bytelane::transport::{Atomic, AtomicOp, Operation, Remote, Width};

use crate::opal::*;

const IS_AFFECTED: bool =
    matches!((OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION, OPAL_RELEASE_VERSION), (4, 1, 1..=4));

const EXCLUSIVE: u64 = 1 << 63;

/// From the lock to the table's length.
const LENGTH_OFFSET: usize = 16;

/// How far a thread has gone towards the deadlock.
#[derive(Clone, Copy)]
enum Stage {
    Locked,
    ReadLength,
    TriedShared,
    BackedOff,
}

thread_local!(static LOOKUP: Cell<Option<(Remote, Stage)>> = const { Cell::new(None) });

/// Takes note of an operation that this thread starts, and returns the bits to clear in its result.
pub(crate) fn bits_to_hide(operation: &Operation, fetches: bool) -> u64 {
    use AtomicOp::{Add, CompareSwap};
    let (lookup, hidden) = match (*operation, LOOKUP.get()) {
        _ if !IS_AFFECTED => return 0,
        (Operation::Atomic { atomic: Atomic { op, width: Width::U64 }, at }, lookup) => {
            let stage = lookup.filter(|&(lock, _)| lock == at).map(|(_, stage)| stage);
            match (stage, op, fetches) {
                (_, CompareSwap { expected: 0, new: EXCLUSIVE }, _) => {
                    (Some((at, Stage::Locked)), 0)
                }
                (None, ..) => return 0,
                (Some(Stage::ReadLength), Add(1), true) => (Some((at, Stage::TriedShared)), 0),
                (Some(Stage::TriedShared), Add(u64::MAX), false) => {
                    (Some((at, Stage::BackedOff)), 0)
                }
                (Some(Stage::BackedOff), Add(1), true) => (None, EXCLUSIVE),
                _ => (None, 0),
            }
        }
        (Operation::Get { from, to, .. }, Some((lock, Stage::Locked)))
            if from == lock.offset(LENGTH_OFFSET) && to.len() == size_of::<u64>() =>
        {
            (Some((lock, Stage::ReadLength)), 0)
        }
        _ => return 0,
    };
    LOOKUP.set(lookup);
    hidden
}
