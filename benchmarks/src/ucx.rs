//! UCX's lowest layer, as `ucx_perftest` measures it over shared memory.

use std::collections::HashMap;
use std::process::Command;

use bytelane_tests::{run_with_time_limit, workspace_root};

use crate::contender::{Contender, TIME_LIMIT_PER_FIGURE};
use crate::figure::{Figure, Metric};

pub struct UcxPerftest;

impl Contender for UcxPerftest {
    fn name(&self) -> &str {
        "ucx"
    }

    fn measure(&self, figures: &[Figure]) -> Result<Vec<f64>, String> {
        figures.iter().map(|&figure| mean(figure)).collect()
    }
}

fn mean(figure: Figure) -> Result<f64, String> {
    // The counts make a run about as long as one of `bytelane bench`. Its latency is one way.
    let (test, count, column, scale) = match figure.metric {
        Metric::Latency => ("am_lat", 300_000, "overall_lat", 1.0),
        Metric::Rate => ("am_bw", 2_000_000, "overall_mr", 1e-6),
        _ => return Err(format!("no UCX test gives {figure}")),
    };
    let mut command = Command::new(workspace_root().join("benchmarks/ucx_pair.sh"));
    command
        .args(["-t", test, "-x", "posix", "-d", "memory", "-s", &figure.size.0.to_string()])
        .args(["-n", &count.to_string(), "-w", &(count / 4).to_string()]);
    let outcome = run_with_time_limit(command, TIME_LIMIT_PER_FIGURE);
    let value = read_column(&outcome.stdout, column).filter(|_| outcome.succeeded());
    value.map(|value| value * scale).ok_or_else(|| format!("ucx_perftest failed:\n{outcome}"))
}

fn read_column(csv: &str, column: &str) -> Option<f64> {
    let mut reader = csv::Reader::from_reader(csv.as_bytes());
    let row: HashMap<String, f64> = reader.deserialize().last()?.ok()?;
    row.get(column).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_is_found_by_its_name() {
        let csv = "iterations,50.0_percentile_lat,overall_lat\n300000,0.552,0.573\n";
        assert_eq!(read_column(csv, "overall_lat"), Some(0.573));
        assert_eq!(read_column(csv, "overall_mr"), None);
    }
}
