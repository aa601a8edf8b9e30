//! The programs of the other modules, with their ranks divided between two hosts.

use std::fs;
use std::time::Duration;

use bytelane_tests::{
    Btl, Job, Outcome, TwoHosts, c_program, for_each_seed, is_open_mpi_5, work_dir,
};

use crate::point_to_point::{self, on_our_pml};
use crate::windows::FLAVOURS;
use crate::{applications, floods, rsmpi, spawning, windows};

fn spanning(hosts: TwoHosts, ranks: usize, job: Job) -> Job {
    job.across(hosts).ranks(ranks).env("BYTELANE_REPORT", "1")
}

#[track_caller]
fn assert_spanned(outcome: &Outcome, ranks: usize) {
    match Btl::under_test() {
        Btl::Bytelane => outcome.assert_spanned_hosts(ranks),
        _ => outcome.assert_success(),
    };
}

/// Two ranks use the fabric alone. More mix it with shared memory.
#[track_caller]
fn assert_pass(ranks: usize, jobs: impl IntoIterator<Item = Job>) {
    let Some(hosts) = TwoHosts::or_skip() else { return };
    for job in jobs {
        assert_spanned(&spanning(hosts, ranks, job).run(), ranks);
    }
}

fn program(name: &str) -> Job {
    Job::new(c_program(name))
}

fn each_window(name: &str) -> [Job; 3] {
    FLAVOURS.map(|flavour| windows::job(name, flavour, "world"))
}

/// With atomics by a lock, a get and a put, and then with the BTL's own.
fn each_window_and_atomics(name: &str) -> impl Iterator<Item = Job> {
    each_window(name).into_iter().flat_map(|job| [job.clone(), job.arg("intrinsic")])
}

#[test]
fn rsmpi_examples_pass() {
    let Some(hosts) = TwoHosts::or_skip() else { return };
    // Debian's Open MPI cannot start spawned children that span hosts, so all go to the second.
    let hostfile = work_dir().join("room-on-hostb");
    fs::write(&hostfile, "hosta slots=2\nhostb slots=64\n").unwrap();
    let outcomes = rsmpi::run_examples(|job| {
        spanning(hosts, 4, job).mca("orte_default_hostfile", hostfile.to_str().unwrap())
    });
    if Btl::under_test() == Btl::Bytelane {
        // Not every example has a message for every transport.
        let uses = |outcome: &Outcome, name| outcome.routes().iter().any(|r| r.transport == name);
        let mixing: Vec<_> =
            outcomes.iter().filter(|run| uses(run, "shm") && uses(run, "fabric")).collect();
        assert!(2 * mixing.len() > outcomes.len(), "only {} mixed the transports", mixing.len());
        // Spawned children number their ranks anew, so a rank does not tell their host.
        let unspawned = mixing.into_iter().filter(|run| !run.to_string().contains("/spawn"));
        unspawned.for_each(|outcome| assert_spanned(outcome, 4));
    }
}

#[test]
fn hpcc_succeeds() {
    let Some(hosts) = TwoHosts::or_skip() else { return };
    let Some(outcome) = applications::run_hpcc(|job| spanning(hosts, 4, job)) else { return };
    assert_spanned(&outcome, 4);
}

#[test]
fn every_size_arrives() {
    assert_pass(2, [program("sizes")]);
}

#[test]
fn every_size_arrives_with_four_descriptors() {
    assert_pass(2, [program("sizes").env("BYTELANE_DESCRIPTORS", "4")]);
}

#[test]
fn every_datatype_arrives() {
    assert_pass(2, [program("datatypes")]);
}

#[test]
fn each_kind_of_request_keeps_its_promise() {
    assert_pass(2, point_to_point::requests());
}

#[test]
fn messages_keep_to_their_communicators() {
    let folder = tempfile::tempdir().unwrap();
    assert_pass(4, [point_to_point::communicators(folder.path())]);
}

#[test]
fn random_messages_match_in_the_standards_order() {
    for_each_seed(1, |rng| assert_pass(4, [point_to_point::random_messages(rng)]));
}

#[test]
fn a_truncated_receive_writes_nothing_past_its_buffer() {
    assert_pass(2, [on_our_pml("truncation")]);
}

#[test]
fn eager_sends_pass_the_limit_of_a_blocked_rank() {
    let job = on_our_pml("eager_sends").args(["300", "60000"]);
    assert_pass(2, [job.env("BYTELANE_SET_ASIDE", "1M")]);
}

#[test]
fn a_message_arrives_while_both_ends_compute() {
    let flags = tempfile::tempdir().unwrap();
    assert_pass(2, [on_our_pml("both_busy").working_dir(flags.path())]);
}

#[test]
#[ignore = "Open MPI 4.1 has no sessions; scripts/test-long runs it on 5"]
fn on_version_5_sessions_follow_one_another() {
    assert_pass(4, [program("sessions")]);
}

#[test]
fn collectives_are_exact() {
    for ranks in [4, 9] {
        assert_pass(ranks, [program("collectives")]);
    }
}

#[test]
fn mutual_floods_lose_nothing() {
    let starved = floods::mutual("10000", "600").env("BYTELANE_DESCRIPTORS", "4");
    assert_pass(2, [floods::mutual("100000", "8"), floods::mutual("100000", "600"), starved]);
}

#[test]
fn three_on_one_lose_nothing() {
    assert_pass(4, [floods::three_on_one()]);
}

#[test]
fn a_long_backlog_keeps_its_order_and_holds_up_no_other_peer() {
    let Some(hosts) = TwoHosts::or_skip() else { return };
    // Dealing the ranks out in turn puts the backlog, from rank 0 to rank 1, between the hosts.
    let job = program("backlog").map_by("node");
    let outcome = spanning(hosts, 3, job).run();
    assert!(outcome.assert_success().bytes_sent("hosta", "eth1") > 1 << 20, "{outcome}");
    assert!(!outcome.stderr.contains("host unknown"), "{outcome}");
}

#[test]
fn threads_keep_their_order() {
    let streams = program("threaded_messages");
    let on_several_devices = streams.clone().env("BYTELANE_DEVICES", "3");
    let on_one_context = on_several_devices.clone().env("BYTELANE_NIC_CONTEXTS", "1");
    assert_pass(4, [streams, on_several_devices, on_one_context]);
}

#[test]
fn a_busy_sender_does_not_hold_up_its_receiver() {
    let flags = tempfile::tempdir().unwrap();
    assert_pass(2, [program("busy_sender").working_dir(flags.path())]);
}

#[test]
fn a_send_completes_unawaited_wherever_the_tcp_btls_does() {
    let Some(hosts) = TwoHosts::or_skip() else { return };
    // Its eager limit, less ob1's longest header.
    let largest = (64 << 10) - if is_open_mpi_5() { 80 } else { 56 };
    for btl in [Btl::Tcp, Btl::under_test()] {
        let job = Job::on(btl, c_program("unawaited_send")).arg(largest.to_string());
        job.across(hosts).time_limit(Duration::from_secs(20)).assert_passes();
    }
}

#[test]
fn window_transfers_are_exact() {
    assert_pass(4, each_window("window_transfers"));
}

#[test]
fn window_counters_are_exact() {
    assert_pass(4, each_window_and_atomics("window_counters"));
}

#[test]
fn window_operations_finish_while_the_target_computes() {
    assert_pass(2, each_window_and_atomics("window_busy_target"));
}

#[test]
fn threads_share_a_window() {
    assert_pass(2, each_window_and_atomics("window_threads"));
}

#[test]
fn threads_share_a_window_through_several_devices() {
    let spread = |job: Job| job.env("BYTELANE_DEVICES", "3").arg("intrinsic");
    assert_pass(2, each_window("window_threads").map(spread));
}

#[test]
fn window_words_need_no_alignment() {
    assert_pass(2, each_window_and_atomics("window_unaligned"));
}

#[test]
#[ignore = "Open MPI 4.1 has no such windows; scripts/test-long runs it on 5"]
fn on_version_5_a_window_spans_shared_memory_and_the_tcp_btl() {
    let Some(hosts) = TwoHosts::or_skip() else { return };
    for job in each_window("window_transfers") {
        let job = job.with_fallback(Btl::Tcp).env("BYTELANE_FABRIC", "off");
        let outcome = spanning(hosts, 4, job).run();
        let routes = outcome.assert_success().routes();
        assert!(routes.iter().any(|route| route.transport == "shm"), "{outcome}");
    }
}

#[test]
fn a_flood_of_gets_takes_bounded_memory() {
    let Some(hosts) = TwoHosts::or_skip() else { return };
    let outcome = spanning(hosts, 2, windows::job("window_flood", "create", "world")).run();
    let growth = outcome.assert_success().stdout.split_once("grew by ").unwrap().1;
    let kib: u32 = growth.split(' ').next().unwrap().parse().unwrap();
    assert!(kib < 32 << 10, "{outcome}");
}

/// With one parent, neither job has loaded libfabric when the two meet.
#[test]
fn parents_talk_to_children_on_the_other_host() {
    let Some(hosts) = TwoHosts::or_skip() else { return };
    // Open MPI 5.0.7's launcher fails in a later spawn on another host, whatever the BTL.
    let generations: u64 = if is_open_mpi_5() { 1 } else { 3 };
    for parents in [1, 2] {
        let job = spawning::job().args(["hostb", &generations.to_string()]);
        let outcome = spanning(hosts, parents, job).run();
        let sent = outcome.assert_success().bytes_sent("hosta", "eth1");
        assert!(sent > generations * (4 << 20), "{outcome}");
    }
}
