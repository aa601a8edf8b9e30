//! Puts, gets and atomics.

use std::thread;

use bytelane::{AtomicOp, Device, Error, Job, Span};

use crate::ranks::{processes, ranks};
use crate::support::*;

type Put = fn(&mut Device, &[u8], Span);
type Get = fn(&mut Device, &mut [u8], Span);

/// Blocking, posted and scoped.
const WAYS: [(Put, Get); 3] = [
    (
        |device, bytes, to| device.put(bytes, to).unwrap(),
        |device, bytes, from| device.get(bytes, from).unwrap(),
    ),
    (
        |device, bytes, to| {
            let buffer = buffer_of(device, bytes);
            let ticket = device.post_put(buffer, to).unwrap();
            assert_same(&device.wait(ticket).unwrap(), bytes);
        },
        |device, bytes, from| {
            let buffer = device.buffer(bytes.len()).unwrap();
            let ticket = device.post_get(buffer, from).unwrap();
            bytes.copy_from_slice(&device.wait(ticket).unwrap());
        },
    ),
    (
        |device, bytes, to| device.scope(|scope| scope.put(bytes, to)).unwrap(),
        |device, bytes, from| device.scope(|scope| scope.get(bytes, from)).unwrap(),
    ),
];

/// Rank 0 works on the last rank's memory, whose owner waits in a barrier and so can help.
fn move_every_length(job: &Job) {
    let (mut device, target) = (job.device(0).unwrap(), job.size() - 1);
    let window = device.window(6 * MIB).unwrap();
    for len in lengths_around_thresholds() {
        for (seed, (put, get)) in WAYS.into_iter().enumerate() {
            let span = window.on(target).unwrap().slice(3..3 + len).unwrap();
            window.write(0, payload(9, len + 6)).unwrap();
            device.barrier().unwrap();
            if job.rank() == 0 {
                let mut found = vec![0; len];
                get(&mut device, &mut found, span);
                assert_same(&found, payload(9 + 3, len));
                put(&mut device, payload(seed, len), span);
            }
            device.barrier().unwrap();
            if job.rank() == target {
                let mut found = vec![0; len + 6];
                window.read(0, &mut found).unwrap();
                let expected = [payload(9, 3), payload(seed, len), payload(9 + 3, len + 3)];
                assert_same(&found, &[expected[0], expected[1], &expected[2][len..]].concat());
            }
        }
    }
}

#[test]
fn puts_and_gets_move_exactly_their_bytes_between_threads() {
    ranks(1, &[], move_every_length);
    for changes in COPY_MODES {
        ranks(2, changes, move_every_length);
    }
}

#[test]
fn puts_and_gets_move_exactly_their_bytes_between_processes() {
    processes(2, &[], &[], |job| {
        move_every_length(&job);
        job.leave().unwrap();
    });
}

#[test]
fn puts_need_no_call_from_their_target_and_are_visible_after_a_flush() {
    pair(&[], |Pair { jobs, mut zero, .. }| {
        let region = jobs[1].region(16 * LONG).unwrap();
        let span = jobs[0].open(&region.handle()).unwrap();
        for (piece, bytes) in payload(0, span.len()).chunks(LONG).enumerate() {
            let buffer = buffer_of(&mut zero, bytes);
            let to = span.slice(piece * LONG..(piece + 1) * LONG).unwrap();
            let _ticket = zero.post_put(buffer, to).unwrap();
        }
        zero.flush().unwrap();
        assert_same(&contents(&region), payload(0, span.len()));
    });
}

#[test]
fn each_atomic_changes_its_word_alone() {
    pair(&[], |Pair { jobs, mut zero, .. }| {
        for (owner, width) in [(0, 4), (0, 8), (1, 4), (1, 8)] {
            let region = jobs[owner].region(24).unwrap();
            region.write(0, &[0xee; 24]).unwrap();
            region.write(8, &[0; 8][..width]).unwrap();
            let word = jobs[0].open(&region.handle()).unwrap().slice(8..8 + width).unwrap();
            let ones = u64::MAX >> (64 - 8 * width);
            let mut held = 0;
            for (op, result) in [
                (AtomicOp::Swap(u64::MAX), ones),
                (AtomicOp::Add(13), 0b1100),
                (AtomicOp::Or(0b0110), 0b1110),
                (AtomicOp::And(0b0111), 0b0110),
                (AtomicOp::Xor(0b0011), 0b0101),
                (AtomicOp::CompareSwap { expected: 4, new: 9 }, 0b0101),
                (AtomicOp::CompareSwap { expected: 5, new: 9 }, 9),
            ] {
                assert_eq!(zero.atomic(word, op).unwrap(), held, "{op:?} on {width} bytes");
                held = result;
            }
            let ticket = zero.post_atomic(word, AtomicOp::Swap(0xeeee_eeee_eeee_eeee)).unwrap();
            assert_eq!(zero.wait(ticket).unwrap(), held);
            assert_eq!(contents(&region), [0xee; 24]);
        }
    });
}

#[test]
fn threads_of_several_ranks_share_a_window() {
    const ADDS: u64 = 2000;
    const THREADS: u64 = 6;
    ranks(2, &[("devices", "3")], |job| {
        let window = job.device(0).unwrap().window(16 + THREADS as usize * LONG).unwrap();
        let all = window.on(0).unwrap();
        let words = [all.slice(0..8).unwrap(), all.slice(12..16).unwrap()];
        let work = |index: u16| {
            let mut device = job.device(index).unwrap();
            let thread = 3 * job.rank() as usize + usize::from(index);
            let own = all.slice(16 + thread * LONG..16 + (thread + 1) * LONG).unwrap();
            device.put(payload(thread, LONG), own).unwrap();
            for word in words {
                let olds = (0..ADDS).map(|_| device.atomic(word, AtomicOp::Add(1)).unwrap());
                assert!(olds.is_sorted_by(|earlier, later| earlier < later));
            }
            let mut found = vec![0; LONG];
            device.get(&mut found, own).unwrap();
            assert_same(&found, payload(thread, LONG));
        };
        thread::scope(|threads| (0..3).for_each(|index| _ = threads.spawn(move || work(index))));
        let mut device = job.device(0).unwrap();
        device.barrier().unwrap();
        for word in words {
            assert_eq!(device.atomic(word, AtomicOp::Add(0)).unwrap(), THREADS * ADDS);
        }
        device.barrier().unwrap();
    });
}

#[test]
fn wrong_lengths_and_alignments_are_refused_and_change_nothing() {
    pair(&[], |Pair { jobs, mut zero, .. }| {
        let region = jobs[1].region(32).unwrap();
        let span = jobs[0].open(&region.handle()).unwrap();
        for range in [0..0, 0..2, 0..16, 2..6, 4..12] {
            let word = span.slice(range).unwrap();
            assert_matches!(zero.atomic(word, AtomicOp::Add(1)), Err(Error::Invalid(_)));
        }
        for len in [0, 31, 33] {
            assert_matches!(zero.put(payload(0, len), span), Err(Error::Invalid(_)));
            assert_matches!(zero.get(&mut vec![0; len], span), Err(Error::Invalid(_)));
            let buffer = buffer_of(&mut zero, payload(0, len));
            assert_same(&zero.post_get(buffer, span).unwrap_err().buffer.unwrap(), payload(0, len));
        }
        assert_eq!(contents(&region), [0; 32]);
    });
}
