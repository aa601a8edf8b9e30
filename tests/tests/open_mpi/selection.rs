//! When the PML serves, and what the report says when it leaves the job to ob1.

use std::time::Duration;

use bytelane_tests::{Btl, Job, TwoHosts, c_program};

/// No PML is chosen.
fn pair() -> Job {
    Job::on(Btl::Bytelane, c_program("pair")).env("BYTELANE_REPORT", "1").pml("")
}

#[track_caller]
fn assert_verdict(job: Job, verdict: &str) {
    let outcome = job.run();
    for rank in 0..2 {
        let line = format!("bytelane: the PML of rank {rank} {verdict}");
        assert!(outcome.assert_success().stderr.contains(&line), "no `{line}` in {outcome}");
    }
}

/// Each rank sets it itself, over the launcher's.
fn with_btls(job: Job, btls: &str) -> Job {
    job.through_script(&format!("OMPI_MCA_btl={btls} exec \"$@\""))
}

#[test]
fn it_serves_unasked() {
    assert_verdict(pair(), "serves");
    assert_verdict(with_btls(pair(), "^tcp,ofi,openib,uct,usnic"), "serves");
}

#[test]
fn another_pml_is_respected() {
    assert_verdict(pair().pml("ob1"), "was not tried");
}

#[test]
fn it_declines_if_the_btls_leave_it_out_or_name_a_fallback() {
    assert_verdict(with_btls(pair(), "self,tcp"), "declined: its BTL is left out");
    assert_verdict(with_btls(pair(), "self,bytelane,tcp"), "declined: `btl` names tcp");
}

#[test]
fn it_declines_across_hosts_with_no_fabric() {
    let Some(hosts) = TwoHosts::or_skip() else { return };
    let job = pair().across(hosts).env("BYTELANE_FABRIC", "off");
    assert_verdict(with_btls(job, "^ofi,openib,uct,usnic"), "declined: the job spans hosts");
}

#[test]
fn ranks_that_disagree_fail_with_the_remedy() {
    let job = pair().through_script("[ $PMIX_RANK = 1 ] || export OMPI_MCA_pml=ob1; exec \"$@\"");
    let outcome = job.time_limit(Duration::from_secs(20)).run();
    assert!(outcome.status.is_some_and(|status| !status.success()), "{outcome}");
    assert!(outcome.stderr.contains("--mca pml ob1"), "{outcome}");
}

#[test]
#[ignore = "Open MPI 4.1 has no fault tolerance; scripts/test-long runs it on 5"]
fn on_version_5_it_declines_fault_tolerance() {
    assert_verdict(pair().mca("mpi_ft_enable", "1"), "declined: fault tolerance");
}
