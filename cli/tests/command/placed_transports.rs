//! The transports follow placement: in the NICs that they open, and in where their rings lie.

use std::path::Path;

use bytelane_tests::{Btl, Job, Launch, Launcher, Outcome, TwoHosts, c_program, skip};

use crate::machine::{Device, ETHERNET, INFINIBAND};
use crate::run::{PROGRAM, describe_two_cpus};

/// Makes `eth1` and `eth2` pass for the NICs of the first and second package, in this rank's eyes.
/// Its arguments are the machine's file, and the program.
const DISGUISE: &str = r#"
mount -t tmpfs tmpfs /sys/class/net && cd /sys/class/net || exit
for n in 1 2; do
    mkdir eth$n 000$n:03:00.0
    ln -s ../000$n:03:00.0 eth$n/device
    ln -s /sys/bus/pci eth$n/device/subsystem
done
HWLOC_XMLFILE=$0 exec "$@"
"#;

/// For two ranks on each host, the links by which each reaches its like on the other host.
fn links_used(
    nic: Device,
    program: &[&str],
    adjust: impl FnOnce(Job) -> Job,
) -> Option<[String; 4]> {
    let (file, hosts) = (describe_two_cpus(&[nic])?, TwoHosts::or_skip()?.with_second_link());
    let job = Job::on(Btl::Bytelane, "unshare").args(["--mount", "sh", "-c", DISGUISE]);
    let job = job.arg(file.path()).args(program).ranks(4).env("BYTELANE_REPORT", "1");
    let outcome = adjust(job.across(hosts)).run();
    Some([0, 1, 2, 3].map(|rank| links_of(rank, outcome.assert_success())))
}

/// Between ranks with different NICs, each link is near at one end, and none is better.
fn links_of(rank: usize, outcome: &Outcome) -> String {
    let links = |rank, peer| {
        let route = outcome.routes().into_iter().find(|it| (it.rank, it.peer) == (rank, peer))?;
        route.details.split_once(" on ")?.1.split(',').next()
    };
    let own = links(rank, rank ^ 2).unwrap_or_default();
    if let Some(mixed) = links(rank, rank ^ 3) {
        assert_eq!(mixed, if Some(own) == links(rank ^ 1, rank ^ 3) { own } else { "eth1 + eth2" });
    }
    own.into()
}

#[track_caller]
fn assert_links(used: Option<[String; 4]>, first: &str, second: &str) {
    used.inspect(|used| assert_eq!(*used, [first, second, first, second]));
}

#[test]
fn unbound_ranks_on_two_hosts_open_the_nics_of_the_plan() {
    let mpi = c_program("collectives");
    let rust = [PROGRAM, "bench", "latency", "--size", "8", "--time", "1ms"];
    for program in [&[mpi.to_str().unwrap()][..], &rust] {
        assert_links(links_used(INFINIBAND, program, |job| job), "eth1", "eth2");
    }
}

#[test]
fn bound_ranks_on_two_hosts_open_the_nics_by_their_cpus() {
    let (mpi, swap) = (c_program("collectives"), "exec taskset -c $((1 - PMIX_RANK % 2)) $0");
    let program = ["sh", "-c", swap, mpi.to_str().unwrap()];
    assert_links(links_used(INFINIBAND, &program, |job| job), "eth2", "eth1");
}

#[test]
fn exec_or_the_user_may_name_the_nics_on_two_hosts() {
    let mpi = c_program("collectives");
    let mpi = mpi.to_str().unwrap();
    let through_exec = [PROGRAM, "exec", "--cpus", "1", mpi];
    assert_links(links_used(INFINIBAND, &through_exec, |job| job), "eth2", "eth2");
    for (nics, links) in [("0002:03:00.0", "eth2"), ("any", "eth1 + eth2")] {
        let named = |job: Job| job.env("BYTELANE_NICS", nics);
        assert_links(links_used(INFINIBAND, &[mpi], named), links, links);
    }
}

#[test]
fn plain_ethernet_on_two_hosts_is_left_to_the_transport() {
    let used = links_used(ETHERNET, &[c_program("collectives").to_str().unwrap()], |job| job);
    assert_links(used, "eth1 + eth2", "eth1 + eth2");
}

#[test]
fn only_a_job_on_two_hosts_asks_for_a_topology_and_gets_open_mpis() {
    let Some(hosts) = TwoHosts::or_skip() else { return };
    // Open MPI loads its topology in ranks that the launcher has not bound.
    let job = Job::on(Btl::Bytelane, c_program("pair")).mca("btl_base_verbose", "10");
    let (alone, across) = (job.run(), job.across(hosts).run());
    assert!(!alone.assert_success().stderr.contains("placement picks"), "{alone}");
    assert!(across.assert_success().stderr.contains("the MPI library's copy"), "{across}");
}

#[test]
fn rings_stay_local_in_a_process_that_interleaves_its_memory() {
    if !Path::new("/proc/self/numa_maps").exists() {
        return skip("the kernel has no NUMA support");
    }
    let policy_of_rings = || {
        let (interleave, first_node) = (libc::MPOL_INTERLEAVE, [1 as libc::c_ulong]);
        // SAFETY: the kernel reads one word.
        if unsafe { libc::syscall(libc::SYS_set_mempolicy, interleave, &first_node, 8usize) } != 0 {
            return "forbidden".into();
        }
        let _job = bytelane::Job::join().unwrap();
        let maps = std::fs::read_to_string("/proc/self/numa_maps").unwrap();
        let rings = maps.lines().find(|line| line.contains("bytelane-queues")).unwrap();
        rings.split(' ').nth(1).unwrap().into()
    };
    match &Launch::new(Launcher::Direct, 1).answers(policy_of_rings).unwrap()[0][..] {
        "forbidden" => skip("memory policies are forbidden here"),
        policy => assert!(policy.starts_with("prefer:"), "{policy}"),
    }
}
