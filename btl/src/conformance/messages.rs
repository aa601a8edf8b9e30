//! Checks of what a message holds.

use super::data::{LONGEST, noise, sizes_up_to};
use super::pair::{Pair, assert_message};
use crate::Error;
use crate::raw::MAX_HEAD;
use crate::transport::MIN_MESSAGE;

pub(super) fn every_size_arrives_intact(pair: &mut Pair) {
    for (seed, len) in sizes_up_to(pair.origin().longest_message()).into_iter().enumerate() {
        pair.send(1, &[], noise(seed, len));
        pair.expect(1, noise(seed, len));
    }
}

pub(super) fn head_and_body_arrive_as_one(pair: &mut Pair) {
    let longest = pair.origin().longest_message();
    for head_len in [0, 1, 7, 8, 17, MAX_HEAD, 200] {
        for body_len in [0, 1, 8, 39, 56, longest - head_len] {
            let (head, body) = (noise(body_len, head_len), noise(1000 + head_len, body_len));
            pair.send(2, head, body);
            pair.expect(2, &[head, body].concat());
        }
    }
}

pub(super) fn every_bit_of_the_tag_arrives(pair: &mut Pair) {
    for tag in (0..u16::BITS).map(|bit| 1 << bit).chain([0, u16::MAX]) {
        pair.send(tag, &[], &[]);
        pair.expect(tag, &[]);
    }
}

pub(super) fn too_large_a_message_is_refused(pair: &mut Pair) {
    let origin = pair.origin();
    let (peer, max) = (origin.peer(), origin.max_message());
    if max <= LONGEST {
        let sent = origin.device.send(peer, 3, &[0], noise(0, max));
        assert!(
            matches!(sent, Err(Error::TooLarge { len, limit }) if (len, limit) == (max + 1, max)),
            "a send of one byte too many gave {sent:?}"
        );
    }
    pair.send(4, &[], b"the next one");
    pair.expect(4, b"the next one");
}

pub(super) fn messages_can_be_released_in_any_order(pair: &mut Pair) {
    const HELD: usize = 8;
    // Enough rounds to use up a queue whose room did not come back.
    for round in 0..300 {
        let bytes = |index: usize| noise(round * HELD + index, (round + index * 37) % MIN_MESSAGE);
        let mut held = Vec::new();
        for index in 0..HELD {
            pair.send(index as u16, &[], bytes(index));
            held.push((index, pair.receive()));
        }
        while !held.is_empty() {
            let choice = usize::from(noise(round, HELD)[held.len() - 1]) % held.len();
            let (index, message) = held.remove(choice);
            pair.target().consume(message, index as u16, bytes(index));
            // This would overwrite a held message whose room had been given back too soon.
            pair.send(u16::MAX, &[], noise(index, MIN_MESSAGE));
            pair.expect(u16::MAX, noise(index, MIN_MESSAGE));
            for (index, message) in &held {
                assert_message(message, *index as u16, bytes(*index));
            }
        }
    }
}
