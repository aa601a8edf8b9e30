//! Every benchmark, in each arrangement of ranks and threads.

use crate::run::{assert_results, bytelane, json};

fn run_every_benchmark(options: &str, environment: &[(&str, &str)]) {
    // On both sides of the eager limit, and not all whole words.
    let mixed = [1, 8, 1001, 32768, 32769, 300_000].as_slice();
    for (benchmark, sizes, unit) in [
        ("latency", [0, 8, 32768, 32769].as_slice(), "us"),
        ("bandwidth", mixed, "GB/s"),
        ("two-way", mixed, "GB/s"),
        ("rate", &[0, 8], "Mmsg/s"),
        ("put", mixed, "GB/s"),
        ("get", mixed, "GB/s"),
        ("atomic", &[4, 8], "Mmsg/s"),
    ] {
        let list: Vec<_> = sizes.iter().map(u64::to_string).collect();
        let mut command = bytelane(&format!("bench {benchmark} --json --time 2ms {options}"));
        command.args(["--size", &list.join(",")]).envs(environment.iter().copied());
        assert_results(&json(command), sizes, unit);
    }
}

#[test]
fn two_ranks() {
    run_every_benchmark("", &[]);
}

#[test]
fn two_ranks_deliver_every_byte() {
    run_every_benchmark("--validate", &[]);
}

#[test]
fn pairs_of_threaded_ranks_deliver_every_byte() {
    run_every_benchmark("--validate --pairs 2 --threads 2", &[]);
}

#[test]
fn threads_of_one_process_deliver_every_byte() {
    run_every_benchmark("--validate --one-process --threads 2", &[]);
}

#[test]
fn touched_payloads_move_with_one_descriptor_and_no_single_copy() {
    run_every_benchmark("--touch", &[("BYTELANE_DESCRIPTORS", "1"), ("BYTELANE_SINGLE_COPY", "0")]);
}

#[test]
fn collectives_give_the_right_results() {
    let moves = ["broadcast", "gather", "scatter", "all-gather", "all-to-all"];
    for benchmark in moves.into_iter().chain(["reduce", "all-reduce", "scan"]) {
        let line =
            format!("bench {benchmark} --ranks 3 --size 8,128k --validate --json --time 2ms");
        assert_results(&json(bytelane(&line)), &[8, 128 << 10], "us");
    }
    assert_results(&json(bytelane("bench barrier --json --time 2ms")), &[0], "us");
}

#[test]
fn the_default_sweep_doubles() {
    let sizes: Vec<_> = (0..=22).map(|exponent| 1 << exponent).collect();
    assert_results(&json(bytelane("bench latency --json --time 1ms")), &sizes, "us");
}
