//! `bytelane status` and the stall notice, on jobs that hang or are slow.

use std::time::{Duration, Instant};
use std::{fs, thread};

use bytelane_tests::{Btl, Job, Outcome, TwoHosts, installed_command, skip};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::face::{Face, notices};
use crate::stage::{Stage, during, wait_until};

on_both_faces!(
    a_wrong_tag_is_a_deadlock,
    sends_that_nobody_receives_are_a_deadlock,
    collectives_that_do_not_match_are_a_deadlock,
    a_rank_that_computes_is_a_straggler_and_no_news,
    stopped_ranks_are_unresponsive,
    a_slow_job_is_never_a_deadlock,
);

const RANKS: usize = 4;

/// Beside rank 0, and so on its host, it runs `bytelane status` with the options in the file `ask`.
const ASKER: &str = r#"
if [ $PMIX_RANK = 0 ]; then
    while kill -0 $$; do
        if [ -e ask ]; then $COMMAND status $(cat ask; rm ask) $PPID >draft 2>&1; mv draft answer; fi
        sleep 0.02
    done >/dev/null 2>&1 &
fi
exec "$@""#;

impl Stage {
    fn status(&self, options: &str) -> String {
        fs::write(self.path("question"), options).unwrap();
        fs::rename(self.path("question"), self.path("ask")).unwrap();
        self.await_flag("answer");
        let answer = fs::read_to_string(self.path("answer")).unwrap();
        fs::remove_file(self.path("answer")).map(|()| answer).unwrap()
    }

    fn job_status(&self) -> Value {
        let text = self.status("--json");
        serde_json::from_str::<Value>(&text).expect(&text)["jobs"][0].take()
    }

    /// The job's status, once its verdict is of that kind. Only a deadlock must never come early.
    fn await_verdict(&self, kind: &str, ranks: &[u32]) -> Value {
        let mut job = Value::Null;
        wait_until(kind, || {
            job = self.job_status();
            eprintln!("{}", job["verdict"]);
            assert!(kind == "deadlock" || job["verdict"]["kind"] != "deadlock", "{job:#}");
            job["verdict"]["kind"] == kind && job["verdict"]["ranks"] == json!(ranks)
        });
        job
    }

    fn kill(&self) {
        (0..RANKS).filter_map(|rank| self.rank(rank)).for_each(|rank| rank.signal(Signal::KILL));
    }
}

/// Runs it on one host and on two.
fn watch(job: impl Fn(&Stage) -> Job, meanwhile: impl Fn(&Stage)) -> Vec<Outcome> {
    if Btl::Bytelane.pml() != "bytelane" {
        skip("ob1 shows no waits");
        return Vec::new();
    }
    let places = [Some(None), TwoHosts::or_skip().map(Some)].into_iter().flatten();
    let run = |hosts: Option<TwoHosts>| {
        let stage = Stage::new();
        let job =
            job(&stage).ranks(RANKS).through_script(ASKER).env("BYTELANE_STALL_NOTICE", "300ms");
        let job = job.env("COMMAND", installed_command().unwrap().to_str().unwrap());
        during(&hosts.into_iter().fold(job, Job::across), || meanwhile(&stage))
    };
    places.map(run).collect()
}

fn watch_waits(face: Face, kind: &str, meanwhile: impl Fn(&Stage)) -> Vec<Outcome> {
    watch(
        |stage| stage.job(face, "waits").arg(kind),
        |stage| {
            stage.await_waiters(RANKS);
            meanwhile(stage);
        },
    )
}

/// Lets the notice's time pass several times.
fn linger() {
    thread::sleep(Duration::from_millis(1500));
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in:\n{text}"));
}

#[track_caller]
fn assert_told_once(outcome: &Outcome, start: &str) {
    let told =
        notices(outcome).into_iter().filter(|line| line.starts_with(&format!("bytelane: {start}")));
    assert_eq!(told.count(), 1, "{outcome}");
}

/// `parts` are of the text of `bytelane status`.
fn assert_deadlock(face: Face, kind: &str, ranks: &[u32], parts: &[&str]) {
    let outcomes = watch_waits(face, kind, |stage| {
        let job = stage.await_verdict("deadlock", ranks);
        assert_eq!(
            job["ranks"].as_array().unwrap().iter().filter(|it| it["state"] == "waiting").count(),
            RANKS
        );
        let text = stage.status("");
        assert_has(&text, parts);
        assert!(!text.contains('\x1b'), "{text}");
        linger();
        stage.kill();
    });
    outcomes.iter().for_each(|outcome| assert_told_once(outcome, "deadlock: "));
}

fn a_wrong_tag_is_a_deadlock(face: Face) {
    let verdict =
        "deadlock: rank 0 waits for tag 7 from rank 3, which sent tag 8 and now waits in barrier";
    let parts =
        [verdict, "waiting in barrier for rank 0\n", "at rank 0: 1 with tag 8 from rank 3 (8 B)"];
    assert_deadlock(face, "wrong_tag", &[0, 3], &parts);
}

fn sends_that_nobody_receives_are_a_deadlock(face: Face) {
    let parts = ["rank 0 waits to send tag 3 (1 MiB) to rank 1, which", "(1 MiB) to rank r+1\n"];
    assert_deadlock(face, "all_send_first", &[0, 1, 2, 3], &parts);
}

fn collectives_that_do_not_match_are_a_deadlock(face: Face) {
    let outcomes = watch_waits(face, "wrong_communicator", |stage| {
        wait_until("a deadlock", || stage.job_status()["verdict"]["kind"] == "deadlock");
        assert_has(
            &stage.status(""),
            &["their collective calls do not match", "for rank 3\n", "for ranks 0-2\n"],
        );
        linger();
        stage.kill();
    });
    outcomes.iter().for_each(|outcome| assert_told_once(outcome, "deadlock: "));
}

#[test]
fn waits_for_requests_are_seen_and_names_stay_text() {
    let parts = [
        r#"tag 0 from rank 1 on "<b>halo\u{1b}[2J" (up to 1 B), and for tag 1"#,
        ", or for tag 1",
        "tag 9 from any rank",
    ];
    assert_deadlock(Face::OpenMpi, "requests", &[0, 1, 2, 3], &parts);
}

#[test]
fn a_wait_for_a_rank_that_finalizes_is_a_deadlock() {
    assert_deadlock(
        Face::OpenMpi,
        "others_finalize",
        &[0, 3],
        &["from rank 3, which waits in MPI_Finalize"],
    );
}

#[test]
fn a_wait_that_another_thread_could_end_is_no_deadlock() {
    let outcomes = watch_waits(Face::OpenMpi, "threads", |stage| {
        let job = stage.await_verdict("running", &[0, 1, 2, 3]);
        assert_has(job["verdict"]["text"].as_str().unwrap(), &["stalled: ", "another thread"]);
        stage.raise_flag("stop");
    });
    outcomes
        .iter()
        .for_each(|outcome| assert!(!outcome.assert_success().stderr.contains("deadlock")));
}

fn a_rank_that_computes_is_a_straggler_and_no_news(face: Face) {
    let outcomes = watch_waits(face, "straggler", |stage| {
        linger();
        let job = stage.await_verdict("straggler", &[3]);
        assert_has(
            job["verdict"]["text"].as_str().unwrap(),
            &["3 ranks wait in allreduce for rank 3 (", "which has computed for"],
        );
        assert_eq!(job["ranks"][3]["state"], "computing");
        assert_eq!(job["ranks"][1]["waits"][0]["awaited"], json!([3]));
        stage.raise_flag("stop");
    });
    outcomes
        .iter()
        .for_each(|outcome| assert!(notices(outcome.assert_success()).is_empty(), "{outcome}"));
}

/// On two hosts, they are the first of each: those that would be asked first.
fn stopped_ranks_are_unresponsive(face: Face) {
    let outcomes = watch_waits(face, "straggler", |stage| {
        let stopped = [0, 2].map(|rank| stage.rank(rank).unwrap());
        stopped.iter().for_each(|rank| rank.signal(Signal::STOP));
        let job = stage.await_verdict("unresponsive", &[0, 2]);
        let states = [0, 1, 2, 3].map(|rank| job["ranks"][rank]["state"].as_str().unwrap());
        assert_eq!(states, ["stopped", "waiting", "stopped", "computing"]);
        // With none left to answer on the first host, the job is still found.
        let rest = [1, 3].map(|rank| stage.rank(rank).unwrap());
        rest.iter().for_each(|rank| rank.signal(Signal::STOP));
        wait_until("silence", || stage.status("").contains("this node cannot ask any others"));
        stopped.iter().chain(&rest).for_each(|rank| rank.signal(Signal::CONT));
        stage.raise_flag("stop");
    });
    outcomes
        .iter()
        .for_each(|outcome| assert!(!outcome.assert_success().stderr.contains("deadlock")));
}

/// Its ranks are stopped by turns, so that waits are long and messages lie on their way.
fn a_slow_job_is_never_a_deadlock(face: Face) {
    let outcomes = watch(
        |stage| stage.steady(face),
        |stage| {
            stage.await_flag("under-way");
            let (start, ranks) =
                (Instant::now(), Vec::from_iter((0..RANKS).map(|rank| stage.rank(rank).unwrap())));
            thread::scope(|threads| {
                let hinder = threads.spawn(|| {
                    for rank in ranks
                        .iter()
                        .cycle()
                        .take_while(|_| start.elapsed() < Duration::from_secs(3))
                    {
                        rank.signal(Signal::STOP);
                        thread::sleep(Duration::from_millis(130));
                        rank.signal(Signal::CONT);
                    }
                });
                while !hinder.is_finished() {
                    let job = stage.job_status();
                    assert!(job["verdict"]["kind"].as_str().unwrap() != "deadlock", "{job:#}");
                }
            });
            stage.raise_flag("stop");
        },
    );
    outcomes
        .iter()
        .for_each(|outcome| assert!(!outcome.assert_success().stderr.contains("deadlock")));
}
