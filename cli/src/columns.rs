//! Lines up text.

use std::fmt::Display;
use std::io::{self, Write};

/// Writes rows of cells, with each column as wide as its longest.
pub fn write(out: &mut impl Write, rows: &[Vec<String>]) -> io::Result<()> {
    let width = |at| rows.iter().filter_map(|row| row.get(at)).map(String::len).max().unwrap_or(0);
    let widths = Vec::from_iter((0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width));
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}"));
        writeln!(out, "{}", join(cells, "  ").trim_end())
    })
}

pub fn join(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(separator)
}
