//! Checks of atomics.

use std::sync::atomic::Ordering::SeqCst;

use super::data::{Window, assert_same, noise};
use super::pair::Pair;
use crate::transport::{Atomic, AtomicOp, Key, Operation, Remote, Width};
use crate::{Error, Result};

const INCREMENT: Atomic = Atomic { op: AtomicOp::Add(1), width: Width::U64 };

fn perform(pair: &mut Pair, atomic: Atomic, at: Remote) -> Result<u64> {
    // SAFETY: an atomic has no local memory, and its target checks the address.
    unsafe { pair.perform(Operation::Atomic { atomic, at }) }
}

/// A word of `width`, between bytes that must not change. It is aligned to its width and no more.
fn surrounded(value: u64, width: Width) -> Vec<u8> {
    let word = match width {
        Width::U32 => &(value as u32).to_ne_bytes()[..],
        Width::U64 => &value.to_ne_bytes(),
    };
    [noise(0, word.len()), word, noise(8, 8)].concat()
}

pub(super) fn every_atomic_works_at_both_widths(pair: &mut Pair) {
    // Adding these carries out of both widths.
    const OLD: u64 = 0xf123_4567_89ab_cdef;
    const OPERAND: u64 = 0x5a5a_0ff0_c3c3_9966;
    for (width, mask) in [(Width::U32, u32::MAX.into()), (Width::U64, u64::MAX)] {
        let compare_with = |expected| AtomicOp::CompareSwap { expected, new: OPERAND };
        for (op, new) in [
            (AtomicOp::Add(OPERAND), OLD.wrapping_add(OPERAND)),
            (AtomicOp::And(OPERAND), OLD & OPERAND),
            (AtomicOp::Or(OPERAND), OLD | OPERAND),
            (AtomicOp::Xor(OPERAND), OLD ^ OPERAND),
            (AtomicOp::Swap(OPERAND), OPERAND),
            (compare_with(OLD), OPERAND),
            (compare_with(OLD ^ 1), OLD),
            (compare_with(OLD ^ 1 << 40), if width == Width::U32 { OPERAND } else { OLD }),
        ] {
            let atomic = Atomic { op, width };
            let window = Window::new(&pair.target().engine, &surrounded(OLD, width));
            let found = perform(pair, atomic, window.remote(width as usize));
            assert_eq!(found.expect("an atomic failed"), OLD & mask, "the result of {atomic:x?}");
            let what = format!("the window after {atomic:x?}");
            assert_same(&window.contents(), &surrounded(new, width), &what);
        }
    }
}

pub(super) fn atomics_need_no_polling_at_the_target(pair: &mut Pair) {
    pair.target_polls = false;
    let window = Window::new(&pair.target().engine, &[0; 8]);
    for count in 0..50 {
        assert_eq!(perform(pair, INCREMENT, window.remote(0)).expect("an atomic failed"), count);
    }
    assert_eq!(window.word(0).load(SeqCst), 50);
}

pub(super) fn atomics_are_atomic_against_the_targets_cpu(pair: &mut Pair) {
    const REMOTE: u64 = 500;
    let window = Window::new(&pair.target().engine, &[0; 8]);
    let local = std::thread::scope(|scope| {
        let origin = scope.spawn(|| {
            for _ in 0..REMOTE {
                perform(pair, INCREMENT, window.remote(0)).expect("an atomic failed");
            }
        });
        let mut local = 0;
        while !origin.is_finished() {
            window.word(0).fetch_add(1, SeqCst);
            local += 1;
            if local % 256 == 0 {
                std::thread::yield_now();
            }
        }
        origin.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        local
    });
    assert_eq!(window.word(0).load(SeqCst), REMOTE + local, "an increment was lost");
}

pub(super) fn an_atomic_outside_its_region_is_denied(pair: &mut Pair) {
    let engine = pair.target().engine.clone();
    let window = Window::new(&engine, &[0; 32]);
    // SAFETY: the window outlasts both registrations.
    let register = |offset, len| unsafe { engine.register(window.local(offset, len)) }.unwrap();
    let released = register(8, 8).start();
    let region = register(8, 12);
    let start = region.start();
    for (what, at) in [
        ("a wrong key", Remote { key: Key::from_bits(!start.key.to_bits()), ..start }),
        ("the key of an address space not on offer", Remote { key: Key::ADDRESS_SPACE, ..start }),
        ("a released region", released),
        ("a word before the region", Remote { address: start.address - 8, ..start }),
        ("a word across the region's end", start.offset(8)),
        ("a word after the region", start.offset(16)),
    ] {
        let result = perform(pair, INCREMENT, at);
        assert!(matches!(result, Err(Error::NoSuchRegion { .. })), "{what} gave {result:?}");
    }
    let result = perform(pair, INCREMENT, start.offset(4));
    assert!(matches!(result, Err(Error::Invalid(_))), "a misaligned word gave {result:?}");
    assert_same(&window.contents(), &[0; 32], "the window after denied atomics");
    assert_eq!(perform(pair, INCREMENT, start).expect("an atomic after a denial failed"), 0);
}
