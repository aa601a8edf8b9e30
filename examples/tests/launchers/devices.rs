//! How many devices a rank gets.

use std::collections::HashSet;
use std::fs;

use bytelane::{Job, JobBuilder};
use bytelane_tests::{Launch, Launcher, skip};

/// Checks each rank's count, in order of rank.
#[track_caller]
fn assert_counts(launch: Launch, builder: JobBuilder, expected: &[usize]) {
    let answers = launch.answers(|| {
        let job = builder.join().unwrap();
        let answer = format!("{} has {}", job.rank(), job.devices());
        assert!(job.device(job.devices() - 1).is_ok() && job.device(job.devices()).is_err());
        job.leave().unwrap();
        answer
    });
    let Some(answers) = answers else { return };
    let expected = expected.iter().enumerate().map(|(rank, count)| format!("{rank} has {count}"));
    assert_eq!(answers, Vec::from_iter(expected));
}

/// The CPUs that a process may run on.
fn cpus_of(process: &str) -> Vec<usize> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    let ranges =
        list.trim().split(',').map(|range| range.split_once('-').unwrap_or((range, range)));
    ranges.flat_map(|(first, last)| first.parse().unwrap()..=last.parse().unwrap()).collect()
}

/// Asks the kernel, so as not to check hwloc against itself.
fn physical_cores(cpus: &[usize]) -> usize {
    let siblings = |cpu| format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
    let cores = cpus.iter().map(|cpu| fs::read_to_string(siblings(cpu)).unwrap());
    cores.collect::<HashSet<_>>().len()
}

pub fn there_is_one_without_threads(launcher: Launcher) {
    assert_counts(Launch::new(launcher, 1), Job::builder(), &[1]);
}

pub fn unbound_ranks_divide_the_cores(launcher: Launcher) {
    let cpus = cpus_of("self");
    if cpus.len() < cpus_of("1").len() {
        return skip("the tests are bound to some of the CPUs, and the ranks would be too");
    }
    let most_ranks = if launcher == Launcher::Direct { 1 } else { 2 };
    for ranks in 1..=most_ranks {
        let share = (physical_cores(&cpus) / ranks).clamp(1, 128);
        assert_counts(Launch::new(launcher, ranks), Job::builder().threads(), &vec![share; ranks]);
    }
}

#[test]
fn a_lone_rank_bound_to_a_core_has_one() {
    assert_counts(Launch::new(Launcher::MpirunBound, 1), Job::builder().threads(), &[1]);
}

#[test]
fn the_setting_overrides_the_share_of_cores() {
    let launch = Launch::new(Launcher::MpirunBound, 2).env_of_rank(1, "BYTELANE_DEVICES", "7");
    assert_counts(launch, Job::builder().threads(), &[1, 7]);
}

#[test]
fn the_setting_applies_without_threads() {
    let launch = Launch::new(Launcher::Mpirun, 2).env("BYTELANE_DEVICES", "3");
    assert_counts(launch, Job::builder(), &[3, 3]);
}

#[test]
fn a_program_gets_at_least_what_it_asks_for() {
    let launch = Launch::new(Launcher::Mpirun, 2)
        .env_of_rank(0, "BYTELANE_DEVICES", "2")
        .env_of_rank(1, "BYTELANE_DEVICES", "6");
    assert_counts(launch, Job::builder().devices(4), &[4, 6]);
}
