//! Payloads in which a lost, moved or stale byte shows.

use bytelane::Tag;

pub const TAG: Tag = Tag::new(0);

/// Names a payload by who sent it, on which of its streams, and when.
#[derive(Clone, Copy, Debug)]
pub struct Payload(pub u32, pub usize, pub usize);

impl Payload {
    fn words(self) -> impl Iterator<Item = [u8; 8]> {
        let Self(sender, stream, sequence) = self;
        let seed = scramble(u64::from(sender) << 56 | (stream as u64) << 32 | sequence as u64);
        (seed >> 1..).map(|position| scramble(position).to_le_bytes())
    }

    pub fn fill(self, bytes: &mut [u8]) {
        let (whole, rest) = bytes.as_chunks_mut();
        let mut words = self.words();
        whole.iter_mut().zip(&mut words).for_each(|(place, word)| *place = word);
        rest.iter_mut().zip(words.flatten()).for_each(|(place, byte)| *place = byte);
    }

    pub fn to_vec(self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.fill(&mut bytes);
        bytes
    }

    #[track_caller]
    pub fn check(self, bytes: &[u8], len: usize) {
        assert_eq!(bytes.len(), len, "{self:?} has the wrong length");
        let (whole, rest) = bytes.as_chunks();
        let mut words = self.words();
        let wrong = whole.iter().zip(&mut words).position(|(found, word)| *found != word);
        assert_eq!(wrong, None, "a word of {self:?} is wrong");
        assert!(words.flatten().take(rest.len()).eq(rest.iter().copied()), "{self:?} ends wrongly");
    }
}

fn scramble(value: u64) -> u64 {
    let value = value.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    value ^ value >> 32
}
