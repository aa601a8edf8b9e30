//! `--memory cuda`, on the stand-in driver, whose device memory faults when the CPU touches it.

use std::process::Command;

use bytelane_cuda_stand_in as stand_in;

use crate::run::{assert_refused, assert_results, bytelane, json, run};

fn bench(arguments: &str) -> Command {
    let mut command = bytelane(&format!("bench {arguments} --memory cuda --time 2ms"));
    command.envs(stand_in::environment());
    command
}

fn run_every_benchmark(options: &str, environment: &[(&str, &str)]) {
    for (benchmark, unit) in [
        ("latency", "us"),
        ("bandwidth", "GB/s"),
        ("two-way", "GB/s"),
        ("rate", "Mmsg/s"),
        ("put", "GB/s"),
        ("get", "GB/s"),
    ] {
        let mut command = bench(&format!("{benchmark} --json --size 1,32769,600000 {options}"));
        command.envs(environment.iter().copied());
        let document = json(command);
        assert_results(&document, &[1, 32769, 600_000], unit);
        assert_eq!(document["memory"], "cuda");
    }
}

#[test]
fn two_ranks_deliver_every_byte() {
    run_every_benchmark("--validate", &[]);
}

#[test]
fn every_byte_crosses_the_network() {
    let network = [("BYTELANE_SHARED_MEMORY", "off"), ("BYTELANE_INTERFACES", "lo")];
    run_every_benchmark("--validate", &network);
}

#[test]
fn threads_of_one_process_move_untouched_payloads() {
    run_every_benchmark("--one-process", &[]);
}

#[test]
fn an_empty_message_needs_no_memory() {
    assert_results(&json(bench("latency --json --size 0 --validate")), &[0], "us");
}

#[test]
fn ranks_of_a_node_copy_by_ipc_however_many_gpus_there_are() {
    for (benchmark, gpus) in [("bandwidth", "1"), ("put", "2"), ("get", "3")] {
        let mut command = bench(&format!("{benchmark} --size 1m --pairs 2"));
        command.env("BYTELANE_REPORT", "1").env("CUDA_STAND_IN_GPUS", gpus);
        let outcome = run(command);
        assert_eq!(outcome.assert_success().stderr.matches("by CUDA IPC").count(), 2, "{outcome}");
    }
}

#[test]
fn mistakes_are_explained_before_anything_is_launched() {
    let refused = |arguments, explanation| {
        let mut command = bench(arguments);
        command.env("MPIRUN", "false").env("CUDA_STAND_IN_GPUS", "0");
        command.env("CUDA_VISIBLE_DEVICES", "");
        assert_refused(command, explanation);
    };
    refused("atomic", "atomics do not work on GPU memory");
    refused("latency", "--memory cuda needs a GPU");
    refused("latency", "check nvidia-smi");
}
