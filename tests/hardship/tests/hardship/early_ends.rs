//! A job that is ended early still leaves its report and its profile.

use std::fs;

use bytelane_status::Profile;
use bytelane_tests::{Job, Outcome, is_open_mpi_5};
use rustix::process::Signal;

use crate::face::Face;
use crate::stage::{Stage, during};

on_both_faces!(sigterm_leaves_them, an_abort_leaves_them);

const RANKS: usize = 3;

fn profiled(stage: &Stage, face: Face, kind: &str) -> Job {
    let job = stage.job(face, "waits").arg(kind).ranks(RANKS).env("BYTELANE_PROFILE", "profile");
    // As by default, the ranks get a second between SIGTERM and SIGKILL.
    job.alone().mca("odls_base_sigkill_timeout", "1")
}

/// The first and the last rank have exchanged a MiB.
fn assert_left(stage: &Stage, outcome: &Outcome, ranks: &[usize]) {
    assert!(outcome.status.is_some_and(|status| !status.success()), "{outcome}");
    let files = fs::read_dir(stage.path("profile")).unwrap().map(|it| it.unwrap().path());
    let profiles = Vec::from_iter(
        files.filter(|it| Profile::is_its_file(it)).map(|it| Profile::read(&it).unwrap()),
    );
    for &rank in ranks {
        assert!(
            outcome.routes().iter().any(|it| it.rank == rank && it.transport == "shm"),
            "{outcome}"
        );
        let profile = profiles.iter().find(|it| it.identity.rank as usize == rank).unwrap();
        let bytes = profile.flows.iter().map(|flow| flow.sent + flow.fetched).sum::<u64>();
        assert!(bytes >= 1 << 20 && !profile.is_complete, "{profile:?}");
    }
}

fn sigterm_leaves_them(face: Face) {
    let stage = Stage::new();
    let outcome = during(&profiled(&stage, face, "wrong_tag"), || {
        stage.await_waiters(RANKS);
        [0, 1, 2]
            .map(|rank| stage.rank(rank).unwrap())
            .iter()
            .for_each(|rank| rank.signal(Signal::TERM));
    });
    assert_left(&stage, &outcome, &[0, 2]);
}

fn an_abort_leaves_them(face: Face) {
    let stage = Stage::new();
    let outcome = during(&profiled(&stage, face, "aborts"), || {
        stage.await_waiters(RANKS);
        stage.raise_flag("stop");
    });
    // There, nothing tells a component of its own rank's abort.
    let is_unseen = face == Face::OpenMpi && is_open_mpi_5();
    assert_left(&stage, &outcome, if is_unseen { &[0] } else { &[0, 2] });
}

#[test]
fn the_programs_own_handler_gets_each_signal_once() {
    let stage = Stage::new();
    let outcome = during(&profiled(&stage, Face::OpenMpi, "handler"), || {
        stage.await_waiters(RANKS);
        std::thread::sleep(std::time::Duration::from_millis(300));
        stage.raise_flag("stop");
    });
    outcome.assert_success();
}
