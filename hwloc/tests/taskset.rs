//! The share of a real process, whose binding `taskset` sets.

use std::env;
use std::process::Command;

use bytelane_hwloc::core_share;
use hwlocality::Topology;
use hwlocality::object::types::ObjectType;

const LOCAL_RANKS: &str = "HWLOC_TEST_LOCAL_RANKS";

/// Runs this test again on `cpus`, and checks the share that it prints.
fn assert_share(cpus: &str, local_ranks: u32, cores: usize, bound: bool) {
    let output = Command::new("timeout")
        .args(["30", "taskset", "--cpu-list", cpus])
        .arg(env::current_exe().unwrap())
        .arg("--nocapture")
        .env(LOCAL_RANKS, local_ranks.to_string())
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    let expected = format!("cores={cores} bound={bound}");
    assert!(printed.contains(&expected), "{expected}: {output:?}");
}

#[test]
fn the_share_follows_the_binding() {
    if let Ok(local_ranks) = env::var(LOCAL_RANKS) {
        let share = core_share(local_ranks.parse().unwrap()).unwrap();
        return println!("cores={} bound={}", share.cores, share.bound);
    }
    let node = Topology::new().unwrap();
    let cores = node.objects_with_type(ObjectType::Core).count();
    let allowed = Vec::from_iter(node.allowed_cpuset().iter_set().map(|cpu| cpu.to_string()));

    assert_share(&allowed.join(","), 1, cores, false);
    assert_share(&allowed.join(","), 2, (cores / 2).max(1), false);
    assert_share(&allowed[0], 1, 1, allowed.len() > 1);
}
