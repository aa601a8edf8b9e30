//! Counts the transfers that must follow each other, on machines that the tests do not run on.
//!
//! The ranks have no slots here. Each message within a host then stands for one read of a slot.

use std::collections::BTreeSet;
use std::path::PathBuf;

use bytelane_hwloc::{Level, Topology};

use super::oracle::{Case, Kind, check};
use super::simulation::{Chain, World};
use crate::collective::Site;
use crate::collective::layout::RADIX;

/// A rank on each core of each host.
fn cluster(node: &Topology, hosts: u64) -> World {
    let on =
        |host| node.objects(Level::Core).iter().map(move |it| Site::within(host, node, &it.cpus));
    World::new((0..hosts).flat_map(on).collect())
}

/// The longest chain of one call, and its messages.
fn trace(world: World, kind: Kind, elements: usize) -> (Chain, Vec<(u32, u32)>) {
    let world = World { is_eager: true, ..world.without_slots() };
    let mut ranks = world.ranks(0);
    check(&mut ranks, &[Case::plain(Kind::Barrier, 0)], 0);
    world.network.take();
    check(&mut ranks, &[Case { root: world.sites.len() / 3, ..Case::plain(kind, elements) }], 0);
    let network = world.network.take();
    (network.chains.into_values().max().unwrap_or_default(), network.log)
}

fn log(base: usize, count: usize) -> u32 {
    count.checked_sub(1).and_then(|it| it.checked_ilog(base)).map_or(0, |it| it + 1)
}

/// Keeping caches whole may make the tree one level deeper than its ranks need.
fn assert_logarithmic(node: &Topology, hosts: u64) -> Chain {
    let cores = node.objects(Level::Core).len();
    let levels = log(RADIX, cores) + u32::from(cores > RADIX);
    let [_, chain] = [Kind::Broadcast, Kind::AllReduce].map(|kind| {
        let (chain, messages) = trace(cluster(node, hosts), kind, 1);
        let reads = |rank| messages.iter().filter(|it| it.1 == rank).count() as u32;
        let most_reads = (0..cores as u32).map(reads).max().unwrap();
        assert!(chain.network <= log(2, hosts as usize), "{kind:?} {chain:?} on {hosts} hosts");
        assert!(chain.in_host <= 2 * levels, "{kind:?} {chain:?} on {cores} cores");
        assert!(
            most_reads <= RADIX as u32 * levels + chain.network,
            "{kind:?}: {most_reads} reads"
        );
        chain
    });
    chain
}

#[test]
fn a_short_all_reduce_grows_with_the_logarithm_of_the_ranks() {
    let path = |cores, hosts| {
        let node = Topology::from_synthetic(&format!("core:{cores} pu:1")).unwrap();
        let Chain { network, in_host, .. } = assert_logarithmic(&node, hosts);
        (in_host, network)
    };
    assert_eq!([2, 8, 9, 64, 65, 512].map(|cores| path(cores, 1).0), [1, 1, 2, 3, 4, 5]);
    assert_eq!(
        [2, 3, 4, 5, 16, 33].map(|hosts| path(4, hosts)),
        [1, 2, 2, 3, 4, 6].map(|it| (2, it))
    );
}

#[test]
fn it_crosses_between_packages_once_however_the_ranks_are_dealt_out() {
    let node = Topology::from_synthetic("package:2 numa:4 l3:2 core:6 pu:1").unwrap();
    assert_eq!(assert_logarithmic(&node, 1), Chain { network: 0, in_host: 5, between_packages: 1 });
    let mut world = cluster(&node, 1);
    fastrand::Rng::with_seed(0).shuffle(&mut world.sites);
    assert_eq!(trace(world, Kind::AllReduce, 1).0.between_packages, 1);
}

fn between_hosts(hosts: &[usize], kind: Kind) -> Vec<(u64, u64)> {
    let world = World::on_hosts(hosts);
    let (_, messages) = trace(World::on_hosts(hosts), kind, 1);
    let pairs = messages.into_iter().map(|(from, to)| (world.host_of(from), world.host_of(to)));
    pairs.filter(|(from, to)| from != to).collect()
}

#[test]
fn a_short_all_reduce_sends_one_message_for_each_host_and_step() {
    assert_eq!(between_hosts(&[4, 1, 9, 4, 2, 4, 4, 3], Kind::AllReduce).len(), 8 * 3);
}

#[test]
fn a_short_all_to_all_sends_one_message_for_each_pair_of_hosts() {
    let pairs = between_hosts(&[4, 1, 9, 4, 2], Kind::AllToAll);
    assert_eq!((pairs.len(), BTreeSet::from_iter(pairs).len()), (5 * 4, 5 * 4));
}

/// Prints the manual's table.
#[test]
#[ignore = "needs TEST_TOPOLOGIES; scripts/test-long runs it"]
fn topology_files_of_real_machines_give_short_paths() {
    let folder = PathBuf::from(std::env::var_os("TEST_TOPOLOGIES").expect("set TEST_TOPOLOGIES"));
    let files =
        BTreeSet::from_iter(folder.join("hwloc").read_dir().unwrap().map(|it| it.unwrap().path()));
    let nodes = files.iter().filter_map(|file| Some((file, Topology::from_file(file).ok()?)));
    let nodes = Vec::from_iter(nodes.filter(|(_, node)| node.objects(Level::Core).len() > RADIX));
    assert!(!nodes.is_empty());
    for (file, node) in nodes {
        let [one, eight] = [1, 8].map(|hosts| assert_logarithmic(&node, hosts));
        let cores = node.objects(Level::Core).len();
        println!(
            "{:?}: {cores} cores; alone {one:?}; eight such hosts {eight:?}",
            file.file_name()
        );
    }
}
