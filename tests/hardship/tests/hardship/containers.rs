//! What containers take away: system calls, a common view of processes, and a common network.

use bytelane_tests::{TwoHosts, c_library};
use libc::{ENOSYS, EPERM};
use rustix::process::Signal;

use crate::face::{Face, Path, notices};
use crate::stage::{Stage, run_briefly};

on_both_faces!(
    cma_is_denied_from_the_start,
    cma_is_denied_amid_traffic,
    each_rank_has_its_own_user_namespace,
    each_rank_has_its_own_pid_namespace,
    ranks_of_one_node_have_different_network_namespaces,
);

/// Rank 1 loses the calls, and rank 0 keeps them.
fn deny_cma(face: Face, moment: &str) {
    for (calls, error) in [("both", EPERM), ("read", ENOSYS), ("write", EPERM), ("write", ENOSYS)] {
        let stage = Stage::new();
        let job = stage
            .steady(face)
            .env("TEST_DENIAL", &format!("{moment} {calls} {error}"))
            .env("TEST_LIBRARY", c_library("deny_cma").to_str().unwrap())
            .through_script(
                r#"[ $PMIX_RANK = 0 ] || export LD_PRELOAD="$TEST_LIBRARY"; exec "$@""#,
            );
        let outcome = stage.amid(&job, || {
            if moment == "signal" {
                stage.rank(1).unwrap().signal(Signal::USR1);
            }
            stage.await_flag("denied");
        });
        assert!(notices(outcome.assert_success()).len() <= 1, "{outcome}");
        // A rank writes only if it is in time to help with a copy, but it must always read.
        let reason = format!("(os error {error})");
        let has_fallen_back = outcome.routes().iter().any(|route| route.details.contains(&reason));
        assert!(has_fallen_back || calls == "write", "{outcome}");
    }
}

fn cma_is_denied_from_the_start(face: Face) {
    deny_cma(face, "start");
}

fn cma_is_denied_amid_traffic(face: Face) {
    deny_cma(face, "signal");
}

fn each_rank_has_its_own_user_namespace(face: Face) {
    let script = r#"exec unshare --map-current-user "$@""#;
    Path::TwoCopies.assert_taken(&run_briefly(face, |job| job.ranks(3).through_script(script)));
}

/// Each is process 1 there, so whoever believed a peer's pid would copy from itself.
fn each_rank_has_its_own_pid_namespace(face: Face) {
    let script = r#"[ "$(id -u)" = 0 ] || user=--map-current-user
        exec unshare $user --pid --fork --kill-child --mount-proc "$@""#;
    let outcome = run_briefly(face, |job| job.ranks(3).through_script(script));
    Path::TwoCopies.assert_taken(&outcome);
    let routes = outcome.routes();
    let mut between_ranks = routes.iter().filter(|route| route.transport == "shm");
    assert!(
        between_ranks.all(|route| route.details.contains("another pid namespace")),
        "{outcome}"
    );
}

/// The launcher knows of one node, but two of its four ranks move to the other host's network.
fn ranks_of_one_node_have_different_network_namespaces(face: Face) {
    let Some(hosts) = TwoHosts::or_skip() else { return };
    let outcome = run_briefly(face, |job| {
        job.across(hosts)
            .ranks(4)
            .mca("orte_default_hostfile", "none")
            .env("PMIX_MCA_ptl_base_if_include", "eth1")
            .env("PMIX_MCA_ptl_base_remote_connections", "1")
            .through_script(r#"[ $PMIX_RANK -lt 2 ] || set -- ip netns exec hostb "$@"; exec "$@""#)
    });
    let mut routes = outcome.assert_success().routes();
    routes.retain(|route| route.rank != route.peer);
    assert_eq!(routes.len(), 4 * 3, "{outcome}");
    for route in routes {
        let transport = if route.rank / 2 == route.peer / 2 { "shm" } else { "fabric" };
        assert_eq!((route.host, route.transport), ("hosta", transport), "{outcome}");
    }
}
