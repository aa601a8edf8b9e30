//! The parts of the sort that need no other rank.

/// Keys that look random, and are the same in every run.
pub fn generate(rank: u32, count: usize) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(rank.into());
    (0..count).map(|_| random.u64(..)).collect()
}

/// At most `count` of the keys, evenly spaced.
pub fn sample(sorted: &[u64], count: usize) -> Vec<u64> {
    sorted.iter().copied().step_by(sorted.len().div_ceil(count).max(1)).collect()
}

/// Cuts the keys where the samples fall into so many equal `parts`.
pub fn cut<'a>(sorted: &'a [u64], samples: &[u64], parts: usize) -> Vec<&'a [u64]> {
    let start = |part: usize| match samples.get(part * samples.len() / parts) {
        _ if part == 0 => 0,
        Some(splitter) => sorted.partition_point(|key| key < splitter),
        None => sorted.len(),
    };
    (0..parts).map(|part| &sorted[start(part)..start(part + 1)]).collect()
}
