//! One-sided communication through osc/rdma.

use std::time::Duration;

use bytelane_tests::{Cma, Job, Ranks, c_program};

pub const FLAVOURS: [&str; 3] = ["allocate", "create", "dynamic"];
const WITH_AND_WITHOUT_CMA: [Cma; 2] = [Cma::Allowed, Cma::SwitchedOff];
const CMA_DENIALS: [Cma; 3] =
    [Cma::Denied(Ranks::All), Cma::Denied(Ranks::Only(0)), Cma::DeniedMidway(Ranks::All)];

pub fn job(program: &str, flavour: &str, communicator: &str) -> Job {
    let job = Job::new(c_program(program)).args([flavour, communicator]);
    job.mca("osc", "rdma").time_limit(Duration::from_secs(30))
}

/// One job for each flavour of window on `communicator`, under each of `cma_modes`.
fn jobs(program: &str, communicator: &str, cma_modes: &[Cma]) -> Vec<Job> {
    let variants = |flavour| {
        let job = job(program, flavour, communicator);
        cma_modes.iter().map(move |&cma| job.clone().cma(cma))
    };
    FLAVOURS.into_iter().flat_map(variants).collect()
}

#[test]
fn transfers_are_exact() {
    for job in jobs("window_transfers", "world", &WITH_AND_WITHOUT_CMA) {
        job.ranks(3).assert_passes();
    }
}

#[test]
fn transfers_are_exact_when_cma_is_denied() {
    for job in jobs("window_transfers", "world", &CMA_DENIALS) {
        job.assert_passes();
    }
}

#[test]
fn transfers_are_exact_on_comm_self() {
    for job in jobs("window_transfers", "self", &WITH_AND_WITHOUT_CMA) {
        job.assert_passes();
    }
}

#[test]
fn counters_are_exact() {
    for job in jobs("window_counters", "world", &WITH_AND_WITHOUT_CMA) {
        job.ranks(3).assert_passes();
    }
}

#[test]
fn counters_are_exact_with_the_btls_atomics() {
    for job in jobs("window_counters", "world", &WITH_AND_WITHOUT_CMA) {
        job.ranks(3).arg("intrinsic").assert_passes();
    }
}

#[test]
fn counters_are_exact_on_comm_self() {
    for job in jobs("window_counters", "self", &[Cma::Allowed]) {
        job.assert_passes();
        job.arg("intrinsic").assert_passes();
    }
}

#[test]
fn operations_finish_while_the_target_computes() {
    for job in jobs("window_busy_target", "world", &WITH_AND_WITHOUT_CMA) {
        job.assert_passes();
        job.arg("intrinsic").assert_passes();
    }
}

#[test]
fn operations_finish_while_the_target_computes_and_cma_is_denied() {
    for job in jobs("window_busy_target", "world", &CMA_DENIALS) {
        job.assert_passes();
    }
}

#[test]
fn threads_share_a_window() {
    for job in jobs("window_threads", "world", &WITH_AND_WITHOUT_CMA) {
        job.assert_passes();
        job.arg("intrinsic").assert_passes();
    }
}

#[test]
fn words_need_no_alignment() {
    for job in jobs("window_unaligned", "world", &[Cma::Allowed]) {
        job.assert_passes();
        job.arg("intrinsic").assert_passes();
    }
}

#[test]
fn threads_share_a_window_through_several_devices() {
    for job in jobs("window_threads", "world", &[Cma::Allowed]) {
        job.env("BYTELANE_DEVICES", "3").arg("intrinsic").assert_passes();
    }
}
