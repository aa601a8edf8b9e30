//! The coll component.

use std::collections::BTreeSet;
use std::time::Duration;

use bytelane_tests::{Btl, Job, Outcome, TwoHosts, c_program, for_each_seed};

/// Nothing in the pass that tests ob1.
fn job(program: &str, argument: &str, ranks: usize) -> Option<Job> {
    let job = Job::on(Btl::Bytelane, c_program(program)).arg(argument).ranks(ranks);
    (Btl::Bytelane.pml() == "bytelane").then(|| job.env("BYTELANE_REPORT", "1"))
}

fn habit(case: &str, ranks: usize) -> Option<Job> {
    job("collective_habits", case, ranks)
}

fn kinds(seed: u32, ranks: usize) -> Option<Job> {
    job("collective_kinds", &seed.to_string(), ranks)
}

/// Rank 0's numbers of collectives in all, and with shared slots.
fn calls(outcome: &Outcome) -> Option<[u64; 2]> {
    let (_, rest) = outcome.assert_success().stderr.split_once("coll component of rank 0 ran ")?;
    let mut numbers = rest.split(' ').filter_map(|word| word.parse().ok());
    Some([numbers.next()?, numbers.next()?])
}

#[track_caller]
fn assert_ran_on_slots(job: Job) {
    let outcome = job.run();
    assert!(calls(&outcome).is_some_and(|[_, on_slots]| on_slots > 0), "{outcome}");
}

#[test]
fn each_collective_is_exact_whatever_the_ranks_datatypes() {
    for ranks in [2, 3, 11] {
        for_each_seed(1, |rng| {
            kinds(rng.u32(..1 << 20), ranks).into_iter().for_each(assert_ran_on_slots)
        });
    }
}

#[test]
fn they_are_exact_on_uneven_hosts_however_the_ranks_are_dealt_out() {
    let Some(hosts) = TwoHosts::or_skip() else { return };
    for (seed, ranks, unit) in [(1, 5, "slot"), (2, 7, "node")] {
        kinds(seed, ranks)
            .into_iter()
            .for_each(|job| assert_ran_on_slots(job.across(hosts).map_by(unit)));
    }
}

#[test]
fn they_are_exact_in_messages_where_ranks_cannot_open_each_others_files() {
    let Some(job) = kinds(3, 3) else { return };
    let outcome = job.through_script(r#"exec unshare --map-current-user "$@""#).run();
    assert!(calls(&outcome).is_some_and(|[all, on_slots]| all > 100 && on_slots == 0), "{outcome}");
}

#[test]
fn what_programs_count_on_holds() {
    for case in ["operations", "root-runs-ahead", "loose-counts", "progress", "threads"] {
        habit(case, 3).into_iter().for_each(assert_ran_on_slots);
    }
    for (case, ranks) in [("latecomer", 4), ("mismatch", 2)] {
        habit(case, ranks).into_iter().for_each(assert_ran_on_slots);
    }
}

#[test]
fn a_sum_has_the_same_bits_on_every_rank_and_in_every_run() {
    let Some(job) = habit("same-bits", 10) else { return };
    let outcomes = [job.run(), job.run()];
    let digests = Vec::from_iter(outcomes.iter().flat_map(|it| it.assert_success().stdout.lines()));
    assert_eq!((digests.len(), BTreeSet::from_iter(&digests).len()), (20, 1), "{digests:?}");
}

#[test]
fn ten_thousand_communicators_take_no_more_memory_than_on_stock() {
    let Some(ours) = habit("many-communicators", 2) else { return };
    let stock = Job::on(Btl::Vader, c_program("collective_habits")).arg("many-communicators");
    let [ours, stock] = [ours, stock].map(|job| {
        let outcome = job.run();
        let growth = outcome.assert_success().stdout.split(' ').nth(4).map(str::parse::<u64>);
        growth.expect("it prints that").unwrap()
    });
    assert!(ours <= stock, "a rank grew by {ours} KiB, and on stock by {stock}");
}

#[test]
fn a_dead_rank_fails_the_collective_and_is_named() {
    let Some(job) = habit("death", 4) else { return };
    // The launcher would otherwise end the job before any rank notices.
    let job = job.through_script(r#""$@" || { [ $? = 137 ] && sleep 15; }"#);
    let outcome = job.env("BYTELANE_PEER_TIMEOUT", "2s").time_limit(Duration::from_secs(12)).run();
    assert!(outcome.status.is_some_and(|status| !status.success()), "{outcome}");
    assert!(outcome.stderr.contains("cannot go on: lost rank 3 "), "{outcome}");
}

#[test]
fn it_stands_back_above_another_pml_and_for_a_users_choice() {
    let Some(job) = habit("progress", 2) else { return };
    assert_eq!(calls(&job.clone().pml("ob1").run()), None);
    assert_eq!(calls(&job.clone().mca("coll", "^bytelane").run()), None);
    for (name, value) in [("coll_tuned_use_dynamic_rules", "1"), ("coll_han_priority", "35")] {
        let outcome = job.clone().mca(name, value).run();
        let verdict = format!("of rank 0 declined: `{name}`");
        assert!(outcome.assert_success().stderr.contains(&verdict), "{outcome}");
    }
}
