//! A rank that makes no call for a long time is waited for. If it is stopped, the job says so once.

use std::thread;
use std::time::Duration;

use bytelane_tests::{Job, TwoHosts};
use rustix::process::Signal;

use crate::face::{Face, Path, notices};
use crate::stage::{Stage, during, wait_until};

on_both_faces!(
    a_peer_is_stopped_for_five_seconds,
    a_peer_computes_for_longer_than_the_deadline,
    a_rank_ends_right_after_its_last_send,
);

const ABSENCE: Duration = Duration::from_secs(5);

/// Rank 1 floods rank 0 through shared memory, and ranks 2 and 3 through the fabric.
fn assert_is_waited_for(
    face: Face,
    peer_timeout: &str,
    told: &[&str],
    absence: impl FnOnce(&Stage),
) {
    let Some(hosts) = TwoHosts::or_skip() else { return };
    let stage = Stage::new();
    let job = stage.job(face, "flood").args(["absent", "4000", "1000"]).across(hosts).ranks(4);
    let job = job
        .env("BYTELANE_PEER_TIMEOUT", peer_timeout)
        .env("BYTELANE_STALL_NOTICE", "1500ms")
        .env("BYTELANE_SET_ASIDE", "64k");
    let outcome = during(&job, || {
        stage.await_flag("absent");
        absence(&stage);
        stage.raise_flag("return");
    });
    let mut notices = notices(outcome.assert_spanned_hosts(4));
    notices.retain(|line| !line.contains("BYTELANE_SET_ASIDE"));
    assert_eq!(notices.len(), told.len(), "{outcome}");
    assert!(notices.iter().zip(told).all(|(line, text)| line.contains(text)), "{outcome}");
}

fn a_peer_is_stopped_for_five_seconds(face: Face) {
    assert_is_waited_for(face, "60s", &["unresponsive: rank 0 (hosta) is stopped"], |stage| {
        let rank = stage.rank(0).unwrap();
        rank.signal(Signal::STOP);
        thread::sleep(ABSENCE);
        rank.signal(Signal::CONT);
    });
}

fn a_peer_computes_for_longer_than_the_deadline(face: Face) {
    assert_is_waited_for(face, "3s", &[], |_| thread::sleep(ABSENCE));
}

/// As much as the path takes from a sender whose receiver makes no call.
fn parting_flood(stage: &Stage, face: Face, kind: &str, path: Path) -> Job {
    let (messages, len) = if path == Path::Fabric { ("300", "30000") } else { ("200", "1000") };
    path.imposed_on(stage.job(face, "flood").args([kind, messages, len]))
}

/// The receiver comes back once the sender is waiting to leave.
fn a_rank_ends_right_after_its_last_send(face: Face) {
    for path in Path::EACH_TRANSPORT {
        let stage = Stage::new();
        path.assert_taken(&during(&parting_flood(&stage, face, "absent", path), || {
            stage.await_flag("sent");
            stage.raise_flag("return");
        }));
    }
}

/// The receiver comes back once the sender's process has gone, which MPI does not allow for.
#[test]
fn a_rank_exits_without_leaving_right_after_its_last_send() {
    for (kind, path) in ["dropping", "exiting"]
        .into_iter()
        .flat_map(|kind| Path::EACH_TRANSPORT.map(|path| (kind, path)))
    {
        let stage = Stage::new();
        let job = parting_flood(&stage, Face::Native, kind, path);
        path.assert_taken(&during(&job.mca("orte_allowed_exit_without_sync", "1"), || {
            stage.await_flag("absent");
            wait_until("the sender to exit", || stage.rank(1).is_none());
            stage.raise_flag("return");
        }));
    }
}
