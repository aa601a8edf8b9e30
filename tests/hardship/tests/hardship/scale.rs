//! What a rank holds depends on the peers that it uses, and not on the job's size.

use std::time::Duration;

use bytelane_tests::{Btl, Job, TwoHosts, c_program};

/// Rank 0's descriptors, sockets and KiB, with a rank on each host and `peers` in use.
fn footprint(hosts: TwoHosts, count: usize, peers: usize) -> [usize; 3] {
    let job = Job::on(Btl::Bytelane, c_program("footprint")).arg((peers / 2).to_string());
    let job = job.across(hosts.extended_to(count)).ranks(count).alone();
    let outcome = job.time_limit(Duration::from_secs(120)).run();
    let figures = outcome.assert_success().stdout.split_whitespace().map(|it| it.parse().unwrap());
    let figures = Vec::from_iter(figures).try_into().unwrap();
    println!("{count} hosts, {peers} peers: descriptors, sockets and KiB are {figures:?}");
    figures
}

#[test]
#[ignore = "makes 32 hosts"]
fn heavy_a_rank_pays_for_its_peers_and_not_for_the_job() {
    let Some(hosts) = TwoHosts::or_skip() else { return };
    let [small, large, busy] =
        [(8, 4), (32, 4), (32, 16)].map(|(count, peers)| footprint(hosts, count, peers));
    assert_eq!(small[..2], large[..2]);
    assert!(large[2] <= small[2] + 256, "{small:?} became {large:?}");
    assert!(busy[0] <= large[0] + 12 && busy[2] <= large[2] + 12 * 64, "{large:?} became {busy:?}");
}
