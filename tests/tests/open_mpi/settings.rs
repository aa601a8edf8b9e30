//! What users set and see: parameters, the report, and the refusal to start.

use std::fs;
use std::time::Duration;

use bytelane_tests::{
    Btl, Cma, Job, Outcome, Ranks, c_program, ompi_info, run_with_time_limit, skip,
    skip_unless_bytelane,
};

/// Ranks 0 and 1 talk; rank 2 does not, and so belongs in no report.
fn pair_and_bystander() -> Job {
    Job::new(c_program("pair")).ranks(3)
}

fn report_lines(outcome: &Outcome) -> Vec<&str> {
    let lines = outcome.stderr.lines();
    lines.filter(|line| line.starts_with("bytelane: rank ")).collect()
}

/// Checks the report's form, and returns the details of both directions.
fn reported_details(job: &Job) -> [String; 2] {
    let outcome = job.run();
    let lines = report_lines(outcome.assert_success());
    assert_eq!(lines.len(), 2, "{outcome}");
    [(0, 1), (1, 0)].map(|(rank, peer)| {
        let start = format!("bytelane: rank {rank} -> rank {peer} (");
        let (host, details) = lines
            .iter()
            .find_map(|line| line.strip_prefix(&start)?.split_once("): shm, "))
            .unwrap_or_else(|| panic!("no line like `{start}HOST): shm, DETAILS` in {outcome}"));
        assert!(!host.is_empty(), "{outcome}");
        details.to_owned()
    })
}

/// Yama's two strictest levels leave a process no way to admit its siblings.
fn yama_forbids_cma() -> bool {
    fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope")
        .is_ok_and(|level| matches!(level.trim(), "2" | "3"))
}

#[test]
fn ompi_info_lists_the_parameters() {
    if skip_unless_bytelane() {
        return;
    }
    let mut command = ompi_info();
    command.args(["--param", "btl", "bytelane", "--level", "9"]);
    let outcome = run_with_time_limit(command, Duration::from_secs(30));
    outcome.assert_success();
    for name in ["report", "single_copy", "eager_limit", "descriptors"] {
        let parameter = format!("\"btl_bytelane_{name}\"");
        assert!(outcome.stdout.contains(&parameter), "no {parameter} in {outcome}");
    }
}

#[test]
fn there_is_no_report_by_default() {
    let outcome = pair_and_bystander().run();
    assert!(report_lines(outcome.assert_success()).is_empty(), "{outcome}");
}

#[test]
fn the_report_shows_single_copy() {
    if skip_unless_bytelane() {
        return;
    }
    if yama_forbids_cma() {
        return skip("Yama forbids CMA; set kernel.yama.ptrace_scope to 0 or 1");
    }
    for details in reported_details(&pair_and_bystander().env("BYTELANE_REPORT", "1")) {
        assert!(details.contains("single copy"), "{details}");
        assert!(!details.contains("two copies"), "{details}");
    }
}

#[test]
fn the_report_gives_the_reason_for_two_copies() {
    if skip_unless_bytelane() {
        return;
    }
    for cma in [Cma::SwitchedOff, Cma::Denied(Ranks::All)] {
        let job = pair_and_bystander().cma(cma).env("BYTELANE_REPORT", "1");
        for details in reported_details(&job) {
            let reason =
                details.split_once("two copies (").and_then(|(_, rest)| rest.split_once(')'));
            assert!(reason.is_some_and(|(reason, _)| !reason.is_empty()), "{details}");
        }
    }
}

#[test]
fn an_mca_parameter_turns_the_report_on() {
    if skip_unless_bytelane() {
        return;
    }
    for details in reported_details(&pair_and_bystander().mca("btl_bytelane_report", "1")) {
        assert!(details.contains("single copy") || details.contains("two copies"), "{details}");
    }
}

#[test]
fn a_bad_value_is_named_and_the_job_carries_on_without_bytelane() {
    if skip_unless_bytelane() {
        return;
    }
    let outcome =
        pair_and_bystander().with_fallback(Btl::Vader).env("BYTELANE_EAGER_LIMIT", "lots").run();
    outcome.assert_success();
    for words in ["bytelane: cannot start", "BYTELANE_EAGER_LIMIT"] {
        assert!(outcome.stderr.contains(words), "no `{words}` in {outcome}");
    }
}
