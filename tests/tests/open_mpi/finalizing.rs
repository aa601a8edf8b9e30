//! Sends that are never received do not keep a job from ending well, as they do not on vader.

use std::time::Duration;

use bytelane_tests::{Job, c_program};

fn unreceived(how: &str) -> Job {
    Job::new(c_program("unreceived")).arg(how).time_limit(Duration::from_secs(20))
}

#[test]
fn a_rank_that_is_still_finalizing_outlives_its_peer() {
    let outcome = unreceived("late").run();
    assert!(outcome.assert_success().stdout.contains("rank 0 is late"), "{outcome}");
}

#[test]
fn ranks_do_not_wait_for_each_other_to_receive() {
    unreceived("both").assert_passes();
}
