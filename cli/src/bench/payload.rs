//! What the two ends do with the bytes that they move.

use std::fmt;
use std::hint::black_box;

use anyhow::{Result, bail, ensure};
use serde::Serialize;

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
        for (chunk, word) in bytes.chunks_mut(8).zip(pattern(self.last_written)) {
            chunk.copy_from_slice(&word[..chunk.len()]);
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
        let expected = pattern(self.last_read).flatten();
        match bytes.iter().zip(expected).position(|(&found, expected)| found != expected) {
            Some(offset) => bail!("validation failed: byte {offset} of {size} arrived changed"),
            None => Ok(()),
        }
    }
}

/// Words that depend on the payload's number and their place, so stale or shifted bytes show.
fn pattern(number: u64) -> impl Iterator<Item = [u8; 8]> {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let start = number.wrapping_mul(GOLDEN_RATIO);
    // The high bytes are the best mixed, and short payloads get only the first.
    (0..).map(move |place| start.wrapping_add(place).wrapping_mul(GOLDEN_RATIO).to_be_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: usize = 21;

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
