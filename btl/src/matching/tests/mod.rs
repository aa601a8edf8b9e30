mod cost;
mod oracle;
mod simulation;

use std::ptr;

use super::{Matcher, Pattern, Receive, ReceiveId, Recipient};
use crate::memory::{Key, Memory};

/// The matcher follows no pointer, so an address can stand for a buffer's number.
fn memory(key: Key, number: usize, len: usize) -> Memory {
    Memory { bytes: ptr::slice_from_raw_parts_mut(ptr::without_provenance_mut(number), len), key }
}

fn receive(number: usize, capacity: usize) -> Receive {
    Receive {
        recipient: Recipient::Program(number as u64),
        to: memory(Key::ADDRESS_SPACE, number, capacity),
    }
}

fn number_of(recipient: Recipient) -> usize {
    let Recipient::Program(number) = recipient else { panic!("{recipient:?}") };
    number as usize
}

/// Returns its id, unless it has matched at once.
fn start<P>(matcher: &mut Matcher<P>, pattern: Pattern, receive: Receive) -> Option<ReceiveId> {
    match matcher.probe(pattern) {
        Some(message) => matcher.receive(message, receive),
        None => return Some(matcher.post(pattern, None, receive)),
    }
    None
}
