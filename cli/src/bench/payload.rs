//! What the two ends do with the bytes that they move.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::hint::black_box;
use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use serde::Serialize;

/// Validated payloads are made of pieces this long.
const PIECE: usize = 4096;

/// A prime, so that the pattern repeats in step with no ring or pipeline.
const STARTS: u64 = 16381;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Handling {
    /// As is customary, though it flatters every copy.
    Untouched,
    Touched,
    Validated,
}

impl fmt::Display for Handling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Writes and reads the payloads at one end of a lane, which must arrive in order.
pub struct Payloads {
    handling: Handling,
    size: usize,
    /// Numbers that start apart in each lane, so that a payload in the wrong lane is noticed.
    last_written: u64,
    last_read: u64,
}

impl Payloads {
    pub fn new(handling: Handling, size: usize, lane: u32) -> Self {
        let start = u64::from(lane) << 40;
        Self { handling, size, last_written: start, last_read: start }
    }

    pub fn are_touched(&self) -> bool {
        self.handling != Handling::Untouched
    }

    #[inline]
    pub fn write(&mut self, bytes: &mut [u8]) {
        if self.are_touched() {
            self.write_next(bytes);
        }
    }

    #[inline]
    pub fn read(&mut self, bytes: &[u8]) -> Result<()> {
        if self.are_touched() { self.read_next(bytes) } else { Ok(()) }
    }

    fn write_next(&mut self, bytes: &mut [u8]) {
        self.last_written += 1;
        if self.handling == Handling::Touched {
            return bytes.fill(self.last_written as u8);
        }
        for (piece, place) in bytes.chunks_mut(PIECE).zip(0..) {
            piece.copy_from_slice(pattern(self.last_written, place, piece.len()));
        }
    }

    fn read_next(&mut self, bytes: &[u8]) -> Result<()> {
        self.last_read += 1;
        if self.handling == Handling::Touched {
            black_box(bytes.iter().fold(0, |sum, byte| sum ^ byte));
            return Ok(());
        }
        let (size, len) = (self.size, bytes.len());
        ensure!(len == size, "validation failed: {len} bytes arrived instead of {size}");
        for (piece, place) in bytes.chunks(PIECE).zip(0..) {
            let expected = pattern(self.last_read, place, piece.len());
            if piece != expected {
                let intact = piece.iter().zip(expected).take_while(|(a, b)| a == b).count();
                let offset = place as usize * PIECE + intact;
                bail!("validation failed: byte {offset} of {size} arrived changed");
            }
        }
        Ok(())
    }
}

/// A stretch of noise chosen by the payload's number and the piece's place, so that stale or
/// shifted bytes show, and yet writing and checking run at the speed of `memcpy` and `memcmp`.
fn pattern(number: u64, place: u64, len: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> =
        LazyLock::new(|| (0..STARTS as usize + PIECE).map(|index| hash(index) as u8).collect());
    let start = (number + hash(place) % STARTS) % STARTS;
    &NOISE[start as usize..][..len]
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: usize = PIECE + 21;

    fn end_of_lane(lane: u32) -> Payloads {
        Payloads::new(Handling::Validated, SIZE, lane)
    }

    fn first_payload() -> [u8; SIZE] {
        let mut bytes = [0; SIZE];
        end_of_lane(0).write(&mut bytes);
        bytes
    }

    #[test]
    fn a_change_to_any_byte_is_found() {
        for offset in 0..SIZE {
            let mut bytes = first_payload();
            bytes[offset] ^= 1;
            let error = end_of_lane(0).read(&bytes).unwrap_err();
            assert!(error.to_string().contains(&format!("byte {offset} of")), "{error}");
        }
    }

    #[test]
    fn repeated_short_and_misdirected_payloads_are_found() {
        let mut receiver = end_of_lane(0);
        receiver.read(&first_payload()).unwrap();
        assert!(receiver.read(&first_payload()).is_err());
        assert!(end_of_lane(0).read(&first_payload()[..SIZE - 1]).is_err());
        assert!(end_of_lane(1).read(&first_payload()).is_err());
    }
}
