//! The secret that admits a peer.

use std::{fmt, io};

/// A random secret. Knowing a rank's cookie proves access to its job's modex.
///
/// Comparison takes constant time, and `Debug` hides the value.
#[derive(Clone, Copy)]
pub struct Cookie([u8; 16]);

impl Cookie {
    /// Draws a cookie from the operating system's random number generator.
    pub fn random() -> io::Result<Self> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes)?;
        Ok(Self(bytes))
    }

    /// Rebuilds a cookie that a peer presented.
    pub const fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    /// The secret itself, for presenting to a peer.
    pub const fn as_bytes(&self) -> &[u8; 16] {
        &self.0
    }
}

impl PartialEq for Cookie {
    fn eq(&self, other: &Self) -> bool {
        constant_time_eq::constant_time_eq_16(&self.0, &other.0)
    }
}

impl Eq for Cookie {}

impl fmt::Debug for Cookie {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cookie").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_cookies_differ() {
        assert_ne!(Cookie::random().unwrap(), Cookie::random().unwrap());
    }

    #[test]
    fn every_byte_is_compared() {
        let cookie = Cookie::from_bytes([7; 16]);
        assert_eq!(cookie, Cookie::from_bytes(*cookie.as_bytes()));
        for index in 0..16 {
            let mut bytes = *cookie.as_bytes();
            bytes[index] ^= 1;
            assert_ne!(cookie, Cookie::from_bytes(bytes));
        }
    }

    #[test]
    fn debug_hides_the_secret() {
        assert_eq!(format!("{:?}", Cookie::from_bytes([7; 16])), "Cookie(..)");
    }
}
