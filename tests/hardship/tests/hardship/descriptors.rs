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
    the_soft_limit_on_those_in_flight_is_raised,
    peers_take_none_of_the_programs_numbers,
    a_small_job_keeps_its_limit,
);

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
fn start_beside_another_job(face: Face, limit: &str, meanwhile: impl FnOnce(&Stage)) {
    let stage = Stage::new();
    let script = format!(
        r#"until [ -e start ]; do sleep 0.01; done; {limit}
        [ $PMIX_RANK != 0 ] || exec 2>errors; exec "$@""#
    );
    // The kernel counts those in flight for each user, so other jobs would be held up too.
    let job = stage.steady(face).ranks(3).alone().through_script(&script);
    let outcome = during(&job.env("BYTELANE_STALL_NOTICE", "200ms"), || {
        let _in_flight = too_many_in_flight();
        stage.raise_flag("stop");
        stage.raise_flag("start");
        meanwhile(&stage);
    });
    Path::SingleCopy.assert_taken(&outcome);
}

/// If every rank has the limit, every hello is refused. If rank 0 alone has, so are its welcomes.
fn ranks_wait_while_another_job_has_too_many_in_flight(face: Face) {
    const WATCH: Duration = Duration::from_millis(500);
    // The cause is in the log, which only a plugin prints.
    let notice = if face == Face::Native { "has waited" } else { "file descriptors in flight" };
    for ranks in ["true", "[ $PMIX_RANK = 0 ]"] {
        start_beside_another_job(face, &format!("{ranks} && ulimit -n {LIMIT}"), |stage| {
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

fn the_soft_limit_on_those_in_flight_is_raised(face: Face) {
    let limit = format!("ulimit -S -n {LIMIT}");
    start_beside_another_job(face, &limit, |stage| stage.await_flag("under-way"));
}

/// Rank 0's soft limit and the numbers of its descriptors, amid traffic with every other rank.
fn files_of_rank_0(face: Face, ranks: usize) -> (usize, Vec<usize>) {
    let stage = Stage::new();
    let job = stage.job(face, "steady").ranks(ranks).alone().args(["0", "8"]);
    let job = job.through_script(&format!(r#"ulimit -S -n {LIMIT}; exec "$@""#));
    let mut found = None;
    let outcome = stage.amid(&job, || {
        let rank = stage.rank(0).unwrap();
        let limits = rank.read("limits");
        let soft = limits.split_once("Max open files").unwrap().1.split_whitespace().next();
        let number = |link: &std::path::Path| link.file_name()?.to_str()?.parse().ok();
        let numbers = rank.files().iter().filter_map(|(link, _)| number(link)).collect();
        found = Some((soft.unwrap().parse().unwrap(), numbers));
    });
    outcome.assert_success();
    found.unwrap()
}

fn peers_take_none_of_the_programs_numbers(face: Face) {
    let (soft_limit, numbers) = files_of_rank_0(face, 24);
    assert!(soft_limit > LIMIT && numbers.iter().any(|&number| number >= LIMIT), "{numbers:?}");
    assert!(!numbers.iter().any(|number| (70..LIMIT).contains(number)), "{numbers:?}");
}

fn a_small_job_keeps_its_limit(face: Face) {
    assert_eq!(files_of_rank_0(face, 2).0, LIMIT);
}
