//! The messages that stand in for puts, gets and atomics.

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::messaging::{Channel, RequestId};
use crate::transport::{AtomicOp, Label, Operation, Route};

// Tags of requests. An atomic's follows from its kind: see `atomic_to_wire`.
pub(super) const PUT: u16 = 0;
pub(super) const GET: u16 = 1;
pub(super) const DELEGATED_PUT: u16 = 5;
pub(super) const DELEGATED_GET: u16 = 6;
/// A get whose initiator may read a part itself, and then says that it wants no more.
pub(super) const PIPELINED_GET: u16 = 9;
pub(super) const STOP: u16 = 10;
pub(super) const ATOMIC: u16 = 16;
// Tags of answers.
pub(super) const DATA: u16 = 2;
pub(super) const DONE: u16 = 3;
pub(super) const DENIED: u16 = 4;
/// A delegated transfer's IPC token cannot be opened, so the initiator must stage. A reason follows.
pub(super) const DECLINED: u16 = 7;
/// A GPU has failed. A reason follows.
pub(super) const FAILED: u16 = 8;
/// Data for a pipelined get, which may have ended.
pub(super) const PIECE: u16 = 11;

pub(super) fn label(tag: u16) -> Label {
    Channel::Rma.label(tag)
}

/// Every piece of a put repeats the whole range, so that all of them pass its check or none does.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Command {
    pub(super) id: U64,
    /// A key and an address.
    pub(super) start: [U64; 2],
    pub(super) len: U64,
    /// A piece's offset, an atomic's operands, or the initiator's memory in a delegated transfer.
    pub(super) arguments: [U64; 2],
}

impl Command {
    pub(super) fn new(id: RequestId, operation: &Operation, arguments: [U64; 2]) -> Self {
        let (start, len) = operation.target();
        Self {
            id: id.to_bits().into(),
            start: start.to_wire(),
            len: (len as u64).into(),
            arguments,
        }
    }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Answer {
    pub(super) id: U64,
    /// A piece's offset, or an atomic's result.
    pub(super) value: U64,
}

/// The most bytes of a transfer that one message carries.
pub(super) fn piece_len(route: &Route) -> usize {
    route.capabilities.piece_len.clamp(1, route.max_message - size_of::<Command>())
}

pub(super) fn atomic_to_wire(op: AtomicOp) -> (u16, [u64; 2]) {
    let (kind, operands) = match op {
        AtomicOp::Add(operand) => (0, [operand, 0]),
        AtomicOp::And(operand) => (1, [operand, 0]),
        AtomicOp::Or(operand) => (2, [operand, 0]),
        AtomicOp::Xor(operand) => (3, [operand, 0]),
        AtomicOp::Swap(operand) => (4, [operand, 0]),
        AtomicOp::CompareSwap { expected, new } => (5, [new, expected]),
    };
    (ATOMIC + kind, operands)
}

pub(super) fn atomic_from_wire(tag: u16, [operand, expected]: [u64; 2]) -> Option<AtomicOp> {
    Some(match tag.checked_sub(ATOMIC)? {
        0 => AtomicOp::Add(operand),
        1 => AtomicOp::And(operand),
        2 => AtomicOp::Or(operand),
        3 => AtomicOp::Xor(operand),
        4 => AtomicOp::Swap(operand),
        5 => AtomicOp::CompareSwap { expected, new: operand },
        _ => return None,
    })
}
