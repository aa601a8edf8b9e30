//! Runs a random test in a way that can be repeated.

use std::env;
use std::panic::{self, AssertUnwindSafe};

use fastrand::Rng;

/// Runs `case` with `count` seeds, and names the one that fails.
///
/// `TEST_SEED` gives the first seed, which is otherwise 0. `TEST_SCALE` multiplies the count.
pub fn for_each_seed(count: u64, mut case: impl FnMut(&mut Rng)) {
    let first = number("TEST_SEED").unwrap_or(0);
    let count = count.saturating_mul(number("TEST_SCALE").unwrap_or(1));
    for seed in (0..count).map(|step| first.wrapping_add(step)) {
        if panic::catch_unwind(AssertUnwindSafe(|| case(&mut Rng::with_seed(seed)))).is_err() {
            panic!("seed {seed} fails; to start with it, set TEST_SEED={seed}");
        }
    }
}

fn number(variable: &str) -> Option<u64> {
    let text = env::var(variable).ok().filter(|text| !text.trim().is_empty())?;
    let number = text.trim().parse();
    Some(number.unwrap_or_else(|_| panic!("{variable} must be a whole number, not {text:?}")))
}
