//! A rank that ends badly ends its job, and the job says so.

use std::time::Duration;

use bytelane_tests::{Cma, Job, c_program};

fn early_end(how: [&str; 2]) -> Job {
    Job::new(c_program("early_end")).args(how).time_limit(Duration::from_secs(20))
}

#[test]
fn a_rank_killed_in_traffic_ends_the_job() {
    let traffic = [("8", Cma::Allowed), ("4000000", Cma::Allowed), ("4000000", Cma::SwitchedOff)];
    for (bytes, cma) in traffic {
        let outcome = early_end(["kill", bytes]).cma(cma).run();
        let got_as_far_as_the_kill = outcome.stdout.contains("the victim's time is running out");
        let failed_in_time = outcome.status.is_some_and(|status| !status.success());
        assert!(got_as_far_as_the_kill && failed_in_time, "{outcome}");
    }
}

#[test]
fn a_ranks_exit_code_becomes_the_launchers() {
    let outcome = early_end(["exit", "42"]).run();
    let code = outcome.status.and_then(|status| status.code());
    assert_eq!(code, Some(42), "{outcome}");
}
