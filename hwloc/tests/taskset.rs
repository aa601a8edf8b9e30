//! The share of a real process, whose binding `taskset` sets.

use std::time::Duration;

use bytelane_hwloc::core_share;
use bytelane_tests::{Launch, Launcher};
use hwlocality::Topology;
use hwlocality::object::types::ObjectType;

/// Runs this test again on `cpus`, and checks the share that it finds there.
fn assert_share(cpus: &str, local_ranks: u32, cores: usize, bound: bool) {
    let launch = Launch::new(Launcher::Direct, 1).time_limit(Duration::from_secs(30));
    let launch = launch.within(&format!(r#"exec taskset --cpu-list {cpus} "$@""#));
    launch.each_rank(|_| {
        let share = core_share(local_ranks).unwrap();
        assert_eq!((share.cores, share.bound), (cores, bound));
    });
}

#[test]
fn the_share_follows_the_binding() {
    let node = Topology::new().unwrap();
    let cores = node.objects_with_type(ObjectType::Core).count();
    let allowed = Vec::from_iter(node.allowed_cpuset().iter_set().map(|cpu| cpu.to_string()));

    assert_share(&allowed.join(","), 1, cores, false);
    assert_share(&allowed.join(","), 2, (cores / 2).max(1), false);
    assert_share(&allowed[0], 1, 1, allowed.len() > 1);
}
