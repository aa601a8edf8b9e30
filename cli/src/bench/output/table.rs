//! A table in the manner of the OSU benchmarks: comments, then a line per size.

use crate::bench::benchmark::Unit;
use crate::bench::row::Row;

pub fn heading(title: &str, unit: Unit) -> String {
    let [median, p99, mean] = ["Median", "P99", "Mean"].map(|name| format!("{name} ({unit})"));
    format!(
        "# {title}\n\
         # Each sample is the average of a batch of transfers; P99 is the slow tail.\n\
         {:10}{median:>17}{p99:>17}{mean:>17}{:>10}{:>10}\n",
        "# Size", "Samples", "Batch"
    )
}

pub fn line(row: &Row) -> String {
    let Row { size, value, p99, mean, samples, transfers_per_sample, .. } = row;
    format!("{size:<10}{value:17.3}{p99:17.3}{mean:17.3}{samples:10}{transfers_per_sample:10}\n")
}
