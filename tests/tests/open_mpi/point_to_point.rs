//! What the standard promises of sends, receives and communicators.

use std::path::Path;

use bytelane_tests::{Btl, Cma, Job, c_program, for_each_seed};

pub fn requests() -> [Job; 2] {
    let job = Job::new(c_program("requests"));
    [job.clone(), job.arg("threads")]
}

pub fn communicators(folder: &Path) -> Job {
    Job::new(c_program("communicators")).working_dir(folder).ranks(4)
}

pub fn random_messages(rng: &mut fastrand::Rng) -> Job {
    Job::new(c_program("random_messages")).arg(rng.u32(..1 << 30).to_string()).arg("12")
}

/// For what ob1 gets wrong, or lacks.
pub fn on_our_pml(program: &str) -> Job {
    Job::on(Btl::Bytelane, c_program(program)).pml("bytelane")
}

#[test]
fn each_kind_of_request_keeps_its_promise() {
    requests().iter().for_each(Job::assert_passes);
}

#[test]
fn messages_keep_to_their_communicators() {
    let folder = tempfile::tempdir().unwrap();
    communicators(folder.path()).assert_passes();
}

#[test]
fn random_messages_match_in_the_standards_order() {
    for (ranks, cma) in [(2, Cma::Allowed), (4, Cma::Allowed), (3, Cma::SwitchedOff)] {
        for_each_seed(1, |rng| random_messages(rng).ranks(ranks).cma(cma).assert_passes());
    }
}

#[test]
fn random_messages_match_in_that_order_when_room_is_short() {
    for (name, value) in [("BYTELANE_SET_ASIDE", "256k"), ("BYTELANE_DESCRIPTORS", "4")] {
        for_each_seed(1, |rng| random_messages(rng).ranks(3).env(name, value).assert_passes());
    }
}

#[test]
fn a_truncated_receive_writes_nothing_past_its_buffer() {
    for cma in [Cma::Allowed, Cma::SwitchedOff] {
        on_our_pml("truncation").cma(cma).assert_passes();
    }
}

#[test]
fn a_blocked_rank_accepts_eager_sends_past_the_limit_with_one_notice() {
    let job = on_our_pml("eager_sends").args(["4000", "4000"]).env("BYTELANE_SET_ASIDE", "1M");
    let outcome = job.run();
    let lines = outcome.assert_success().stderr.lines();
    let notices = lines.filter(|line| line.contains("BYTELANE_SET_ASIDE")).count();
    assert_eq!(notices, 2, "each rank should give one in {outcome}");
}

#[test]
#[ignore = "Open MPI 4.1 has no sessions; scripts/test-long runs it on 5"]
fn on_version_5_sessions_follow_one_another() {
    Job::new(c_program("sessions")).ranks(4).assert_passes();
}
