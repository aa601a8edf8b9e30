//! Message sizes as people write them.

use std::fmt;
use std::str::FromStr;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;

/// MPI counts bytes in a C `int`.
const LARGEST: u64 = i32::MAX as u64;

/// A number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.trim_end_matches(char::is_alphabetic);
        let unit = match text[number.len()..].to_lowercase().as_str() {
            "" | "b" => Some(1),
            "k" | "kb" | "kib" => Some(KIB),
            "m" | "mb" | "mib" => Some(MIB),
            _ => None,
        };
        unit.and_then(|unit| number.parse::<u64>().ok()?.checked_mul(unit))
            .filter(|&bytes| bytes <= LARGEST)
            .map(Self)
            .ok_or_else(|| format!("`{text}` is not a size under 2 GiB; write 8, 64k or 1MiB"))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            0 => write!(f, "0 B"),
            bytes if bytes.is_multiple_of(MIB) => write!(f, "{} MiB", bytes / MIB),
            bytes if bytes.is_multiple_of(KIB) => write!(f, "{} KiB", bytes / KIB),
            bytes => write!(f, "{bytes} B"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_binary_however_they_are_spelt() {
        for text in ["65536", "65536B", "64k", "64K", "64KiB"] {
            assert_eq!(text.parse(), Ok(Size(64 * KIB)));
        }
    }

    #[test]
    fn nonsense_and_oversized_values_are_refused() {
        for text in ["", "k", "-1", "1.5k", "8x", "2048m", "18446744073709551615k"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_print_in_the_largest_exact_unit() {
        let printed = [0, 1025, 4 * KIB, MIB].map(|bytes| Size(bytes).to_string());
        assert_eq!(printed, ["0 B", "1025 B", "4 KiB", "1 MiB"]);
    }
}
