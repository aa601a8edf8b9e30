//! A rank that ends badly ends its job, and the job says so.

use std::time::Duration;

use bytelane_tests::{Btl, Cma, Job, TwoHosts, c_program, skip_unless_bytelane};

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

#[test]
fn a_wrapper_may_take_its_time_to_pass_on_a_ranks_status() {
    let wrapper = r#""$@"; status=$?; [ $status = 43 ] && sleep 2 && echo saved; exit $status"#;
    let Some(hosts) = TwoHosts::or_skip() else { return };
    let job = |how| early_end(["desert", how]).yielding().through_script(wrapper);
    for outcome in
        Job::run_together([&job("recv"), &job("send"), &job("recv").across(hosts)], || ())
    {
        let code = outcome.status.and_then(|status| status.code());
        assert!(code == Some(43) && outcome.stdout.contains("saved"), "{outcome}");
    }
}

/// The ranks' wrappers hide their ends from the launcher, but for the last.
#[test]
fn an_exit_fails_only_a_rank_that_needs_the_peer() {
    if skip_unless_bytelane() {
        return;
    }
    let job = |how| {
        early_end(["desert", how])
            .yielding()
            .through_script(r#""$@"; [ $PMIX_RANK = 0 ] || sleep 15"#)
    };
    let impatient = |how| job(how).env("BYTELANE_PEER_TIMEOUT", "1");
    // ob1 does not say whom it waits for, so there a wait must be shorter than the time-out.
    // Its error handler also has a status of its own.
    let (bystanders, status) = match Btl::Bytelane.pml() {
        "ob1" => (job("carry-on"), 255),
        _ => (impatient("carry-on"), 1),
    };
    let jobs = [&bystanders.ranks(3), &impatient("recv"), &impatient("probe"), &impatient("send")];
    let [carried_on, needy @ ..] = Job::run_together(jobs, || ());
    assert!(carried_on.stdout.contains("carried on"), "{carried_on}");
    for outcome in needy {
        let code = outcome.status.and_then(|status| status.code());
        assert!(code == Some(status) && outcome.stderr.contains("lost rank 1"), "{outcome}");
    }
}
