//! Ways to divide things evenly.

use std::collections::BTreeMap;
use std::ops::Range;

/// The `part`th of `parts` consecutive pieces of `0..total`, whose lengths differ by at most one.
/// With more parts than items, neighbouring parts share an item.
pub(super) fn piece(part: usize, parts: usize, total: usize) -> Range<usize> {
    let start = part * total / parts;
    start..((part + 1) * total / parts).max(start + 1)
}

/// As [`piece`] for every part. `groups` has a value for each item. If the lengths allow it, no
/// piece crosses a change of value, and each run of equal values gets its share of the parts.
pub(super) fn pieces<T: PartialEq>(groups: &[T], parts: usize) -> Vec<Range<usize>> {
    let short = groups.len() / parts;
    let mut runs = Vec::from_iter(groups.chunk_by(T::eq).map(<[T]>::len));
    let fewest = Vec::from_iter(runs.iter().map(|run| run.div_ceil(short + 1)));
    let least: usize = fewest.iter().sum();
    let fits = short > 0
        && runs.iter().zip(&fewest).all(|(run, &fewest)| fewest <= run / short)
        && (least..=runs.iter().map(|run| run / short).sum()).contains(&parts);
    let counts = if fits {
        apportion(fewest, &Vec::from_iter(runs.iter().map(|&run| run as f64)), parts - least)
    } else {
        runs = vec![groups.len()];
        vec![parts]
    };
    let (mut pieces, mut start) = (Vec::new(), 0);
    for (run, count) in runs.into_iter().zip(counts) {
        let within = (0..count).map(|part| piece(part, count, run));
        pieces.extend(within.map(|piece| start + piece.start..start + piece.end));
        start += run;
    }
    pieces
}

/// Adds `extra` to `counts` one by one, each time where the count will be least for its weight.
pub(super) fn apportion(mut counts: Vec<usize>, weights: &[f64], extra: usize) -> Vec<usize> {
    for _ in 0..extra {
        let load = |at: usize| (counts[at] + 1) as f64 / weights[at];
        let lightest = (0..counts.len()).min_by(|&a, &b| load(a).total_cmp(&load(b)));
        counts[lightest.expect("there is somewhere to put it")] += 1;
    }
    counts
}

/// Gives each of `takers`, in order, the index of a weight, in proportion to the weights.
pub(super) fn spread(takers: usize, weights: &[f64]) -> impl Iterator<Item = usize> + use<> {
    let counts = apportion(vec![0; weights.len()], weights, takers);
    counts.into_iter().enumerate().flat_map(|(at, count)| std::iter::repeat_n(at, count))
}

/// The items that have the least key.
pub(super) fn all_least<T: Copy, K: Ord>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(T) -> K,
) -> Vec<T> {
    let mut by_key = group(items.into_iter().map(|item| (key(item), item)));
    by_key.pop_first().map(|(_, least)| least).unwrap_or_default()
}

/// The values of each key, in their order.
pub(super) fn group<K: Ord, V>(pairs: impl IntoIterator<Item = (K, V)>) -> BTreeMap<K, Vec<V>> {
    let mut groups = BTreeMap::<K, Vec<V>>::new();
    pairs.into_iter().for_each(|(key, value)| groups.entry(key).or_default().push(value));
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_end_at_boundaries_where_they_can() {
        assert_eq!(pieces(b"abb", 2), [0..1, 1..3]);
        assert_eq!(pieces(b"aab", 2), [0..2, 2..3]);
        assert_eq!(pieces(b"aaabbb", 4), [0..1, 1..3, 3..4, 4..6]);
        assert_eq!(pieces(b"aaaabbbb", 6), [0..1, 1..2, 2..4, 4..5, 5..6, 6..8]);
        assert_eq!(pieces(b"aaaabbbb", 3), [0..2, 2..5, 5..8]);
        assert_eq!(pieces(b"aaaabbb", 3), [0..2, 2..4, 4..7]);
        assert_eq!(pieces(b"ab", 3), [0..1, 0..1, 1..2]);
    }
}
