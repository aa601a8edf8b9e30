//! Damages valid inputs, to see what a parser makes of them.
//!
//! `scripts/soak` runs the tests whose names have `fuzzed` in them.

use std::thread;

use fastrand::Rng;

use crate::seeds::for_each_seed;

/// Where lengths, offsets and counts go wrong.
const EDGES: [u64; 12] =
    [0, 1, 8, 1 << 7, 1 << 8, 1 << 15, 1 << 16, 1 << 31, 1 << 32, 1 << 47, 1 << 53, 1 << 63];

/// Separators, and characters whose length changes with their case.
const ODDITIES: [&str; 20] = [
    " ", "\t", "\r\n", "\0", ",", ":", ";", "-", "+", ".", "=", "(", ")", "^", "*", "/", "0x", "İ",
    "ß", "\u{212a}",
];

/// Runs `check` on `cases` damaged `samples`, and shows the one that fails.
pub fn fuzz(cases: u64, samples: &[impl AsRef<[u8]>], mut check: impl FnMut(&[u8])) {
    for_each_seed(cases, |rng| {
        let input = Shown(mutate(rng, samples));
        check(&input.0);
    });
}

/// [`fuzz`], for a parser of text.
pub fn fuzz_text(cases: u64, samples: &[impl AsRef<[u8]>], mut check: impl FnMut(&str)) {
    fuzz(cases, samples, |bytes| check(&String::from_utf8_lossy(bytes)));
}

/// One of `samples`, with up to four changes.
fn mutate(rng: &mut Rng, samples: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let pick = |rng: &mut Rng| samples[rng.usize(..samples.len())].as_ref();
    let mut bytes = pick(rng).to_vec();
    for _ in 0..rng.usize(1..=4) {
        let at = rng.usize(..=bytes.len());
        let edge = EDGES[rng.usize(..EDGES.len())].wrapping_add_signed(rng.i64(-2..=1));
        let (at, removed, inserted) = match rng.u8(..9) {
            0 => (at, 1, vec![bytes.get(at).unwrap_or(&0) ^ 1 << rng.u8(..8)]),
            1 => (at, 1, vec![rng.u8(..)]),
            2 => {
                let width = 1 << rng.usize(..4);
                (at, width, edge.to_le_bytes()[..width].to_vec())
            }
            3 => (at / 8 * 8, 8, edge.to_le_bytes().to_vec()),
            4 => {
                let digits = bytes[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
                (at, digits, edge.to_string().into_bytes())
            }
            5 => (at, rng.usize(..2), ODDITIES[rng.usize(..ODDITIES.len())].into()),
            6 => (at, rng.usize(1..9), Vec::new()),
            7 => (at, bytes.len(), Vec::new()),
            _ => {
                let other = pick(rng);
                let start = rng.usize(..=other.len());
                (at, rng.usize(..9), other[start..rng.usize(start..=other.len())].to_vec())
            }
        };
        bytes.splice(at..bytes.len().min(at + removed), inserted);
    }
    bytes
}

struct Shown(Vec<u8>);

impl Drop for Shown {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("the input was b\"{}\"", self.0.escape_ascii());
        }
    }
}
