//! The sizes of a sweep, as people type them.

use std::iter;
use std::str::FromStr;

use bytelane::settings::parse_size;

const LARGEST: usize = 1 << 30;

/// Sizes in bytes, in the order given.
#[derive(Clone, Debug)]
pub struct Sizes(pub Vec<usize>);

impl FromStr for Sizes {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let items: Result<Vec<_>, _> = list.split(',').map(size_or_range).collect();
        Ok(Self(items?.concat()))
    }
}

fn size_or_range(text: &str) -> Result<Vec<usize>, String> {
    let ends = ["..=", "..", ":", "-"].into_iter().find_map(|between| text.split_once(between));
    let Some((first, last)) = ends.filter(|(first, last)| !first.is_empty() && !last.is_empty())
    else {
        return Ok(vec![size(text)?]);
    };
    let (first, last) = (size(first)?, size(last)?);
    if first > last {
        return Err(format!("the range `{text}` runs backwards; put the smaller size first"));
    }
    let doubling = iter::successors(Some(first), |size| Some((size * 2).max(1)));
    Ok(doubling.take_while(|&size| size < last).chain([last]).collect())
}

fn size(text: &str) -> Result<usize, String> {
    match parse_size(text) {
        Some(size @ ..=LARGEST) => Ok(size),
        Some(_) => Err(format!("`{text}` is too large; choose at most {}", label(LARGEST))),
        None => Err(format!(
            "`{text}` is not a size; write one (64k, 64KiB), a list (8,4k) or a range (8..1M)"
        )),
    }
}

/// The size in the largest unit that divides it.
pub fn label(size: usize) -> String {
    let units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    let exact = units.into_iter().find(|&(unit, _)| size != 0 && size.is_multiple_of(unit));
    let (unit, name) = exact.unwrap_or((1, "B"));
    format!("{} {name}", size / unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(text: &str) -> Vec<usize> {
        text.parse::<Sizes>().unwrap().0
    }

    #[test]
    fn a_range_doubles_and_includes_both_ends() {
        for text in ["1k..4k", "1k..=4k", "1KiB-4KiB", "1024:4096", "1k, 2k .. 4k"] {
            assert_eq!(sizes(text), [1024, 2048, 4096], "{text}");
        }
        assert_eq!(sizes("0..5"), [0, 1, 2, 4, 5]);
        assert_eq!(sizes("8..8"), [8]);
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "8,", "-8", "8..", "4k..1k", "1..2..4", "2g", "eight"] {
            assert!(text.parse::<Sizes>().is_err(), "{text}");
        }
    }

    #[test]
    fn labels_are_exact() {
        assert_eq!([0, 1025, 4096, 3 << 20].map(label), ["0 B", "1025 B", "4 KiB", "3 MiB"]);
    }
}
