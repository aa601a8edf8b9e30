//! The harness must be able to fail, or no other test means anything.

use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, panic, thread};

use bytelane_tests::{
    Btl, Job, Launch, Launcher, TwoHosts, c_program, limited_to, run_with_time_limit,
};

fn shell(script: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-c", script]);
    command
}

/// A zombie has no command line.
fn is_running(pid: &str) -> bool {
    fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty())
}

#[test]
#[should_panic(expected = "stderr:\nthe cause")]
fn a_failure_shows_its_output() {
    let failing = shell("echo the cause >&2; exit 3");
    run_with_time_limit(failing, Duration::from_secs(30)).assert_success();
}

#[test]
fn the_time_limit_kills_children_in_other_process_groups() {
    let hanging = shell("set -m; sleep 600 & echo $!; wait");
    let outcome = run_with_time_limit(hanging, Duration::from_secs(2));
    let child = outcome.stdout.trim();
    assert!(outcome.status.is_none() && !child.is_empty(), "{outcome}");

    let deadline = Instant::now() + Duration::from_secs(30);
    while is_running(child) {
        assert!(Instant::now() < deadline, "process {child} survived");
        thread::sleep(Duration::from_millis(10));
    }
}

/// What each rank prints for `shell_words`, in order of rank.
fn echoed_by_ranks(job: impl FnOnce(Job) -> Job, shell_words: &str) -> Vec<String> {
    let echo = Job::on(Btl::Tcp, "sh").args(["-c", &format!("echo $PMIX_RANK {shell_words}")]);
    let outcome = job(echo).run();
    let mut lines: Vec<_> = outcome.assert_success().stdout.lines().map(String::from).collect();
    lines.sort();
    lines
}

#[test]
fn two_hosts_divide_the_ranks() {
    let Some(hosts) = TwoHosts::or_skip() else { return };
    let places = echoed_by_ranks(|job| job.across(hosts).ranks(4), "$(hostname)");
    assert_eq!(places, ["0 hosta", "1 hosta", "2 hostb", "3 hostb"]);
}

#[test]
fn two_hosts_share_no_memory_files_with_other_jobs() {
    let Some(hosts) = TwoHosts::or_skip() else { return };
    let file = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    let look = format!("$(test -e {} && echo seen || echo unseen)", file.path().display());
    assert_eq!(echoed_by_ranks(|job| job.across(hosts), &look), ["0 unseen", "1 unseen"]);
}

#[test]
fn bound_ranks_on_two_hosts_have_different_cores() {
    let Some(hosts) = TwoHosts::or_skip() else { return };
    let cpus = "$(grep Cpus_allowed_list /proc/self/status)";
    let lines = echoed_by_ranks(|job| job.across(hosts).bind_to_cores(), cpus);
    assert_ne!(lines[0].strip_prefix('0').unwrap(), lines[1].strip_prefix('1').unwrap());
}

#[test]
fn two_hosts_count_what_their_links_carry() {
    let Some(hosts) = TwoHosts::or_skip() else { return };
    let job = Job::on(Btl::Tcp, c_program("pair")).across(hosts.with_second_link());
    let outcome = job.mca("btl_tcp_if_include", "eth2").run();
    for host in TwoHosts::NAMES {
        let sent = ["eth1", "eth2"].map(|link| outcome.assert_success().bytes_sent(host, link));
        assert!(sent[0] < 1 << 16 && sent[1] > 1 << 20, "{outcome}");
    }
}

/// The kernel's own verdict: it lets only a privileged process have more descriptors in flight than
/// its `ulimit -n`, and lock more memory than its `ulimit -l`.
#[test]
fn ranks_are_unprivileged() {
    let job = Job::on(Btl::Tcp, c_program("unprivileged"));
    job.assert_passes();
    if let Some(hosts) = TwoHosts::or_skip() {
        job.across(hosts).assert_passes();
    }
    assert_eq!(echoed_by_ranks(|job| job, "$(($(id -u) != 0))"), ["0 1", "1 1"]);
    assert_unprivileged_under(Launcher::Hydra);
}

#[test]
#[ignore = "needs scripts/with-slurm"]
fn slurms_ranks_are_unprivileged() {
    assert_unprivileged_under(Launcher::SrunPmi2);
}

fn assert_unprivileged_under(launcher: Launcher) {
    if let Some(outcome) = Launch::new(launcher, 2).run(c_program("unprivileged")) {
        outcome.assert_success();
    }
}

#[test]
fn a_failure_in_one_rank_fails_its_job() {
    let job = Launch::new(Launcher::Shell, 2).try_each_rank(|rank| assert_eq!(rank.index, 0));
    assert!(job.is_none_or(|job| !job.succeeded() && job.stderr.contains("left: 1")));
}

#[test]
fn a_rank_that_returns_before_its_jobs_call_fails_its_test() {
    let job = || Launch::new(Launcher::Direct, 1).each_rank(|_| ());
    let Some(_) = job() else { return };
    let failure = panic::catch_unwind(job).unwrap_err();
    assert!(failure.downcast_ref::<String>().unwrap().contains("never reached"));
}

#[test]
fn each_job_of_a_test_runs_its_own_body() {
    for job in ["first", "second"] {
        let answers = Launch::new(Launcher::Shell, 2).answers(|| job.into());
        assert!(answers.is_none_or(|answers| answers == [job; 2]));
    }
}

#[test]
#[should_panic(expected = "the test hangs")]
fn a_test_that_hangs_fails() {
    limited_to(Duration::from_millis(10), || thread::sleep(Duration::from_secs(600)));
}
