//! Joining a job, and failing to.

use bytelane::Job;
use bytelane_tests::{Launch, Launcher};
use mpi::traits::Communicator;

use crate::examples::PING_PONG;
use crate::sizes;

pub fn the_launcher_is_recognised(launcher: Launcher) {
    let ranks = sizes(launcher)[0];
    let answers = Launch::new(launcher, ranks).answers(|| {
        let job = Job::join().unwrap();
        let answer = format!("{} of {} by {}", job.rank(), job.size(), job.launcher());
        job.leave().unwrap();
        answer
    });
    let Some(answers) = answers else { return };
    let kind = match launcher {
        Launcher::Direct => "in-process",
        Launcher::Mpirun
        | Launcher::MpirunBound
        | Launcher::MpirunOnTwoHosts
        | Launcher::SrunPmix => "pmix",
        Launcher::Hydra | Launcher::SrunPmi2 => "pmi-1",
        _ => unreachable!("no test uses {launcher:?}"),
    };
    assert_eq!(
        answers,
        Vec::from_iter((0..ranks).map(|rank| format!("{rank} of {ranks} by {kind}")))
    );
}

pub fn an_absent_rank_gives_an_error_after_the_time_limit(launcher: Launcher) {
    let launch = Launch::new(launcher, 2).without_rank(1).env("BYTELANE_JOIN_TIMEOUT", "1s");
    let Some(outcome) = launch.run(PING_PONG) else { return };
    assert!(outcome.status.is_some_and(|status| !status.success()), "{outcome}");
    assert!(outcome.stderr.contains("did not arrive within 1s"), "{outcome}");
}

pub fn one_bad_setting_fails_join_mpi_on_every_rank(launcher: Launcher) {
    let launch = Launch::new(launcher, 3).env_of_rank(1, "BYTELANE_EAGER_LIMIT", "plenty");
    let answers = launch.answers(|| {
        let universe = mpi::initialize().unwrap();
        let world = universe.world();
        format!("{}: {}", world.rank(), Job::join_mpi(&world).unwrap_err())
    });
    let Some(answers) = answers else { return };
    let causes = ["rank 1 could not join", "plenty", "rank 1 could not join"];
    assert_eq!(answers.len(), causes.len(), "{answers:?}");
    for (answer, cause) in answers.iter().zip(causes) {
        assert!(answer.contains(cause), "{answers:?}");
    }
}
