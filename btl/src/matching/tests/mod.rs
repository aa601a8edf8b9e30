mod cost;
mod oracle;
mod simulation;

use std::ptr;

use super::Receive;
use crate::memory::{Key, Memory};
use crate::messaging::RequestId;

/// The matcher follows no pointer, so an address can stand for a buffer's number.
fn memory(key: Key, number: usize, len: usize) -> Memory {
    Memory { bytes: ptr::slice_from_raw_parts_mut(ptr::without_provenance_mut(number), len), key }
}

fn receive(number: usize, capacity: usize) -> Receive {
    let request = RequestId::from_bits(1 << 32 | (number as u64 + 1));
    Receive { request, to: memory(Key::ADDRESS_SPACE, number, capacity) }
}

fn number_of(request: RequestId) -> usize {
    request.to_bits() as u32 as usize - 1
}
