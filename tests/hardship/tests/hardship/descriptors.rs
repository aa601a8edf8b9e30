//! The limits that `ulimit -n` puts on an ordinary user: on open files, and on descriptors that are
//! in flight over Unix sockets.

use std::fs::{self, File};
use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use rustix::net::{self, SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use crate::face::{Face, Path};
use crate::stage::{Process, Stage, during, wait_until};

on_both_faces!(
    ranks_wait_while_another_job_has_too_many_in_flight,
    ranks_in_one_namespace_send_no_descriptors,
    many_peers_take_no_descriptors,
);

/// Keeps peers from opening a rank's files through `/proc`, so that they must be sent.
const IN_A_CONTAINER: &str = r#"set -- unshare --map-current-user "$@""#;

/// Low, so that those in flight here hold up no other test.
const LIMIT: usize = 100;

/// Keeps more than [`LIMIT`] descriptors in flight, until it is dropped.
fn too_many_in_flight() -> UnixStream {
    let (sender, receiver) = UnixStream::pair().unwrap();
    let file = File::open("/dev/null").unwrap();
    let files = [file.as_fd(); LIMIT + 1];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(LIMIT + 1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(control.push(SendAncillaryMessage::ScmRights(&files)));
    wait_until("room in flight", || {
        net::sendmsg(&sender, &[IoSlice::new(b"x")], &mut control, SendFlags::empty()).is_ok()
    });
    receiver
}

fn service_threads_cpu_time(rank: Process) -> Duration {
    let statistics = rank.thread("bytelane").unwrap().read("schedstat");
    Duration::from_nanos(statistics.split(' ').next().unwrap().parse().unwrap())
}

/// Starts a brief job while too many are in flight, which they stay until `meanwhile` returns. Each
/// rank first runs the shell's command `limit`.
fn start_beside_another_job(face: Face, path: Path, limit: &str, meanwhile: impl FnOnce(&Stage)) {
    let stage = Stage::new();
    let script = format!(
        r#"until [ -e start ]; do sleep 0.01; done; {limit}
        [ $PMIX_RANK = 2 ] || exec 2>>errors; exec "$@""#
    );
    // The kernel counts those in flight for each user, so other jobs would be held up too.
    let job = stage.steady(face).ranks(3).alone().through_script(&script);
    let outcome = during(&job.env("BYTELANE_STALL_NOTICE", "200ms"), || {
        let _in_flight = too_many_in_flight();
        stage.raise_flag("stop");
        stage.raise_flag("start");
        meanwhile(&stage);
    });
    path.assert_taken(&outcome);
}

/// A rank that has the limit cannot send its welcomes.
fn ranks_wait_while_another_job_has_too_many_in_flight(face: Face) {
    const WATCH: Duration = Duration::from_millis(500);
    // The cause is in the log, which only a plugin prints.
    let notice = if face == Face::Native { "has waited" } else { "file descriptors in flight" };
    for ranks in ["true", "[ $PMIX_RANK = 0 ]"] {
        let limit = format!("{IN_A_CONTAINER}; {ranks} && ulimit -n {LIMIT}");
        start_beside_another_job(face, Path::TwoCopies, &limit, |stage| {
            let errors = || fs::read_to_string(stage.path("errors")).unwrap_or_default();
            wait_until("the notice", || errors().contains(notice));
            let rank = stage.rank(0).unwrap();
            let before = service_threads_cpu_time(rank);
            thread::sleep(WATCH);
            let spent = service_threads_cpu_time(rank) - before;
            assert!(spent < WATCH / 10, "the service thread spins: {spent:?}");
        });
    }
}

fn ranks_in_one_namespace_send_no_descriptors(face: Face) {
    let limit = format!("ulimit -n {LIMIT}");
    start_beside_another_job(face, Path::SingleCopy, &limit, |stage| stage.await_flag("under-way"));
}

/// The limit is 40, and two for the one device. Rank 0 has it as it starts, and amid traffic with all.
fn many_peers_take_no_descriptors(face: Face) {
    for container in [":", IN_A_CONTAINER] {
        let stage = Stage::new();
        let job = stage.job(face, "steady").ranks(48).alone().args(["0", "8"]);
        let script = format!(
            r#"if [ $PMIX_RANK = 0 ]; then ulimit -n 42; else unset BYTELANE_REPORT; fi
            {container}; exec "$@""#
        );
        let outcome = stage.amid(&job.through_script(&script), || {});
        let routes = outcome.assert_success().routes();
        assert!(routes.iter().filter(|it| it.rank == 0 && it.transport == "shm").count() >= 47);
    }
}
