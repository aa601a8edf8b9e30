//! Which provider and which links carry a job, and what it says when it cannot choose.

use std::time::Duration;

use bytelane_tests::{
    Btl, Job, Outcome, TwoHosts, c_program, is_open_mpi_5, skip, skip_unless_bytelane,
};

use crate::floods;

/// What each host sends in `bulk_transfer`.
const BULK: u64 = 8 * MESSAGE;
const MESSAGE: u64 = 4 << 20;
/// More than the launcher and the kernel send by themselves.
const CHATTER: u64 = 64 << 10;
/// Open MPI 5's launcher also hands each rank the topology, over `lo`.
const CHATTER_WITH_TOPOLOGY: u64 = 1 << 20;

fn two_links() -> Option<TwoHosts> {
    if skip_unless_bytelane() { None } else { Some(TwoHosts::or_skip()?.with_second_link()) }
}

fn bulk_transfer(hosts: TwoHosts) -> Job {
    let job = floods::mutual(&(BULK / MESSAGE).to_string(), &MESSAGE.to_string());
    job.across(hosts).env("BYTELANE_REPORT", "1")
}

/// Checks the report, and that `links` shared the whole transfer and nothing else carried any.
#[track_caller]
fn assert_carried_by(links: &[&str], outcome: &Outcome) {
    for route in outcome.assert_spanned_hosts(2).routes() {
        let named = format!(" on {},", links.join(" + "));
        assert!(route.transport != "fabric" || route.details.contains(&named), "{outcome}");
    }
    let fair_share = BULK / links.len() as u64;
    // What is sent to a decoy's address stays on its host, and so would count on `lo`.
    for interface in ["eth1", "eth2", "docker0", "eno1", "lo"] {
        let expected = if links.contains(&interface) {
            fair_share * 3 / 4..2 * fair_share
        } else if interface == "lo" && is_open_mpi_5() {
            0..CHATTER_WITH_TOPOLOGY
        } else {
            0..CHATTER
        };
        for host in TwoHosts::NAMES {
            let sent = outcome.bytes_sent(host, interface);
            assert!(expected.contains(&sent), "{host}'s {interface} is amiss in {outcome}");
        }
    }
}

/// Checks that the job failed by itself, with one line that has all of `words`.
#[track_caller]
fn assert_refused(job: Job, words: &[&str]) {
    let outcome = job.time_limit(Duration::from_secs(20)).run();
    assert!(outcome.status.is_some_and(|status| !status.success()), "{outcome}");
    let explains = |line: &str| words.iter().all(|word| line.contains(word));
    assert!(outcome.stderr.lines().any(explains), "no line has {words:?} in {outcome}");
}

#[test]
fn a_large_transfer_stripes_across_both_links_and_no_decoy() {
    let Some(hosts) = two_links() else { return };
    assert_carried_by(&["eth1", "eth2"], &bulk_transfer(hosts).run());
}

#[test]
fn a_link_that_is_left_out_carries_nothing() {
    let Some(hosts) = two_links() else { return };
    for (interfaces, link) in [("^eth1", "eth2"), ("^eth2", "eth1"), ("eth2", "eth2")] {
        let job = bulk_transfer(hosts).env("BYTELANE_INTERFACES", interfaces);
        assert_carried_by(&[link], &job.run());
    }
}

#[test]
fn decoys_alone_are_no_route() {
    let Some(hosts) = two_links() else { return };
    let job = Job::new(c_program("pair")).across(hosts).env("BYTELANE_INTERFACES", "^eth1,eth2");
    assert_refused(job, &["bytelane", "eno1"]);
}

#[test]
fn either_setting_chooses_the_provider() {
    let Some(hosts) = two_links() else { return };
    for setting in ["BYTELANE_PROVIDERS", "FI_PROVIDER"] {
        for provider in ["tcp", "sockets"] {
            let job = Job::new(c_program("pair")).across(hosts).env("BYTELANE_REPORT", "1");
            let outcome = job.env(setting, provider).run();
            for route in outcome.assert_spanned_hosts(2).routes() {
                assert!(route.details.starts_with(provider), "{outcome}");
            }
        }
    }
}

#[test]
fn ranks_that_choose_different_providers_are_shown_both() {
    let Some(hosts) = two_links() else { return };
    let choice =
        "[ $PMIX_RANK = 0 ] && own=tcp || own=sockets; BYTELANE_PROVIDERS=$own exec \"$0\"";
    let job = Job::new("sh").args(["-c", choice]).arg(c_program("pair")).across(hosts);
    assert_refused(job, &["bytelane", "tcp", "sockets"]);
}

#[test]
fn a_malformed_credential_is_named() {
    let Some(hosts) = two_links() else { return };
    for (variable, value) in [("PMI_GNI_PTAG", "256"), ("SLINGSHOT_VNIS", "12,many")] {
        let job = Job::new(c_program("pair")).across(hosts).env(variable, value);
        assert_refused(job, &["bytelane", variable]);
    }
}

#[test]
fn only_a_job_that_spans_hosts_loads_libfabric() {
    let Some(hosts) = two_links() else { return };
    // Unlike /proc/self/maps, the loader's log also shows a library that was unloaded again.
    let logged = |btl| Job::on(btl, "env").arg("LD_DEBUG=files").arg(c_program("pair"));
    let loads_libfabric = |job: Job| job.run().assert_success().stderr.contains("libfabric.so");
    if loads_libfabric(logged(Btl::Vader)) {
        assert!(is_open_mpi_5(), "Open MPI 4.1 loads libfabric by itself");
        return skip("this Open MPI 5 loads libfabric by itself");
    }
    assert!(!loads_libfabric(logged(Btl::Bytelane)));
    assert!(loads_libfabric(logged(Btl::Bytelane).across(hosts)));
}
