//! Ranks that are killed or cut off, and jobs that are killed whole.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use bytelane_tests::{Btl, Job, TwoHosts};
use rustix::process::{Signal, geteuid};

use crate::face::{Face, Path};
use crate::stage::{Process, Stage, during, wait_until};

on_both_faces!(
    a_peer_on_this_node_is_killed,
    a_peer_on_another_node_is_killed,
    a_peers_link_goes_down,
    a_job_is_killed_while_it_starts,
    a_job_is_killed_amid_traffic,
);

/// mpirun would end the job itself, so rank 1's shell hides its end. Nor does it give up on rank 0.
const OUTLIVE_RANK_1: &str = r#"[ $PMIX_RANK = 0 ] && exec "$@" 2>errors
    BYTELANE_PEER_TIMEOUT=0 "$@"; exec sleep 60"#;

fn assert_loss_is_reported(
    face: Face,
    place: impl FnOnce(Job) -> Job,
    harm: impl FnOnce(Process),
    (host, deadline): (&str, Duration),
) {
    let stage = Stage::new();
    let errors = || fs::read_to_string(stage.path("errors")).unwrap();
    let mut delay = Duration::MAX;
    let outcome = stage.amid(&place(stage.steady(face).through_script(OUTLIVE_RANK_1)), || {
        harm(stage.rank(1).unwrap());
        let start = Instant::now();
        wait_until("the error", || errors().contains("lost rank 1"));
        delay = start.elapsed();
    });
    let said = errors() + &outcome.stderr;
    assert!(outcome.status.is_some_and(|status| !status.success()), "{outcome}");
    assert!(
        delay < deadline && said.contains(&format!(": on {host}, ")),
        "after {delay:?}: {said}"
    );
    // ob1's error handler prints what it is given.
    let is_under_ob1 = face == Face::OpenMpi && Btl::Bytelane.pml() == "ob1";
    assert!(!is_under_ob1 || said.contains("bytelane reported a fatal error"), "{said}");
}

fn kill(rank: Process) {
    rank.signal(Signal::KILL);
}

fn a_peer_on_this_node_is_killed(face: Face) {
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    for path in [Path::SingleCopy, Path::TwoCopies] {
        let expected = (host.trim(), Duration::from_secs(2));
        // The launcher has that long to end the job itself.
        let place = |job| path.imposed_on(job).env("BYTELANE_PEER_TIMEOUT", "2s");
        assert_loss_is_reported(face, place, kill, expected);
    }
}

/// The launcher has the first link to itself.
fn assert_remote_loss_is_reported(face: Face, harm: impl FnOnce(Process)) {
    let Some(hosts) = TwoHosts::or_skip() else { return };
    let place = |job: Job| {
        let job = job.across(hosts.with_second_link()).env("BYTELANE_INTERFACES", "eth2");
        job.env("BYTELANE_PEER_TIMEOUT", "2s")
    };
    assert_loss_is_reported(face, place, harm, ("hostb", Duration::from_secs(5)));
}

fn a_peer_on_another_node_is_killed(face: Face) {
    assert_remote_loss_is_reported(face, kill);
}

fn a_peers_link_goes_down(face: Face) {
    assert_remote_loss_is_reported(face, |rank| {
        let mut cut = Command::new("nsenter");
        cut.args(["--net", "--target", &rank.0.as_raw_pid().to_string()]);
        if !geteuid().is_root() {
            cut.args(["--user", "--preserve-credentials"]);
        }
        assert!(cut.args(["ip", "link", "set", "eth2", "down"]).status().unwrap().success());
    });
}

/// The job's `/dev/shm` and temporary folder are the stage's, so whatever is in them is its own.
fn assert_killing_leaves_nothing(stage: &Stage, job: Job, is_due: impl Fn() -> bool) {
    let folders = ["shm", "tmp"].map(|name| stage.path(name));
    folders.iter().for_each(|folder| fs::create_dir(folder).unwrap());
    let job = job
        .with_private_mounts(r#"mount --bind "$TEST_STAGE/shm" /dev/shm"#)
        .through_script(r#"TMPDIR="$TEST_STAGE/tmp" exec "$@""#);
    during(&job, || {
        wait_until("the moment", || {
            is_due() && stage.rank(0).and_then(Process::socket_name).is_some()
        });
        let (socket, processes) =
            (stage.rank(0).unwrap().socket_name().unwrap(), stage.processes());
        // So that none can tidy up after another.
        processes.iter().for_each(|process| process.signal(Signal::STOP));
        processes.iter().copied().for_each(kill);
        let is_listening = || fs::read_to_string("/proc/net/unix").unwrap().contains(&socket);
        wait_until("all to be gone", || stage.processes().is_empty() && !is_listening());
        let segments = fs::read_to_string("/proc/sysvipc/shm").unwrap();
        let mut creators =
            segments.lines().filter_map(|line| line.split_whitespace().nth(4)?.parse().ok());
        assert!(creators.all(|pid: i32| processes.iter().all(|own| own.0.as_raw_pid() != pid)));
    });
    let left = Vec::from_iter(folders.iter().flat_map(|folder| fs::read_dir(folder).unwrap()));
    assert!(left.is_empty(), "{left:?}");
}

fn a_job_is_killed_while_it_starts(face: Face) {
    for path in Path::EACH_TRANSPORT {
        let stage = Stage::new();
        let hold_up = r#"[ $PMIX_RANK = 0 ] || exec sleep 60; exec "$@""#;
        let job = path.imposed_on(stage.steady(face)).through_script(hold_up);
        assert_killing_leaves_nothing(&stage, job, || true);
    }
}

fn a_job_is_killed_amid_traffic(face: Face) {
    for path in Path::EACH_TRANSPORT {
        let stage = Stage::new();
        let job = path.imposed_on(stage.steady(face));
        assert_killing_leaves_nothing(&stage, job, || stage.path("under-way").exists());
    }
}
