//! Answers challenges. The connection back to the asker may have yet to be made.

use std::time::{Duration, Instant};

use bytelane_fabric::{self as fabric, MAX_PATHS};
use bytelane_modex::Cookie;

use super::rails::Rails;
use super::wire::Challenge;

/// By then the asker has chosen, or will ask again.
const PATIENCE: Duration = Duration::from_secs(2);

/// Anyone can ask.
const MOST_WAITING: usize = 4 * MAX_PATHS;

struct Answer {
    rail: usize,
    to: fabric::Peer,
    bytes: Vec<u8>,
    since: Instant,
}

#[derive(Default)]
pub(super) struct Answers(Vec<Answer>);

impl Answers {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add(
        &mut self,
        (rails, rail): (&mut Rails, usize),
        (challenge, endpoint): (Challenge, &[u8]),
        cookie: Cookie,
    ) {
        if self.0.len() < MOST_WAITING
            && let Ok(to) = rails[rail].address_of(endpoint)
        {
            let bytes =
                Challenge { proof: challenge.proof_by(cookie).into(), ..challenge }.to_bytes(&[]);
            self.0.push(Answer { rail, to, bytes, since: Instant::now() });
            rails[rail].is_used = true;
        }
    }

    #[inline]
    pub(super) fn send(&mut self, rails: &mut Rails) {
        self.0.retain(|Answer { rail, to, bytes, since }| {
            !rails[*rail].send_out_of_band(*to, bytes, None) && since.elapsed() < PATIENCE
        });
    }
}
