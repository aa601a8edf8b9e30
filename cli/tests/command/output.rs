//! The forms that results take.

use std::fs;
use std::process::Command;

use crate::run::{PROGRAM, bytelane, run};

const BENCH: &str = "bench latency --size 0,8,4KiB --time 2ms";

#[test]
fn the_table_has_comments_and_then_a_line_per_size() {
    let outcome = run(bytelane(BENCH));
    let table = &outcome.assert_success().stdout;
    assert!(table.contains("Median (us)") && table.contains("P99 (us)"), "{outcome}");
    let rows = table.lines().skip_while(|line| line.starts_with('#'));
    let sizes: Vec<_> = rows.filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(sizes, ["0", "8", "4096"]);
    assert!(!outcome.stderr.contains("sizes"), "progress is for terminals only: {outcome}");
}

#[test]
fn csv_has_one_header() {
    let outcome = run(bytelane(&format!("{BENCH} --csv")));
    let mut reader = csv::Reader::from_reader(outcome.assert_success().stdout.as_bytes());
    assert!(reader.headers().unwrap().iter().take(4).eq(["size", "value", "unit", "p99"]));
    let sizes: Vec<_> = reader.records().map(|record| record.unwrap()[0].to_owned()).collect();
    assert_eq!(sizes, ["0", "8", "4096"]);
}

#[test]
fn the_plot_has_its_labels_as_text_and_two_points_per_size() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a plot.svg");
    for (sizes, points) in [("0,8,4k", 6), ("8", 2)] {
        let mut command = bytelane(&format!("bench latency --time 2ms --size {sizes} --svg"));
        command.arg(&path);
        run(command).assert_success();
        let svg = fs::read_to_string(&path).unwrap();
        let document = roxmltree::Document::parse(&svg).unwrap();
        let elements = |name| document.descendants().filter(move |node| node.has_tag_name(name));
        let labels: Vec<_> =
            elements("text").filter_map(|node| Some(node.text()?.trim())).collect();
        assert!(labels.contains(&"us") && labels.contains(&"99th percentile"), "{labels:?}");
        assert_eq!(elements("circle").count(), points);
    }
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    // Left to finish, each sweep would pass the time limit.
    let sweep = "bench latency --size 1..4k,1..4k,1..4k,1..4k,1..4k --time 1s";
    for arguments in ["info", "man", "completions zsh", sweep, &format!("{sweep} --one-process")] {
        let mut shell = Command::new("bash");
        let pipeline = format!("\"$0\" {arguments} | true");
        shell.args(["-o", "pipefail", "-c", &pipeline, PROGRAM]);
        let outcome = run(shell);
        assert!(!outcome.assert_success().stderr.contains("pipe"), "{outcome}");
    }
}
