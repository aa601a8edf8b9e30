//! Runs a program on a communicator, so that one rank's failure ends them all.

use std::fmt::Debug;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::thread;

use super::abort::{Abort, PANICKED, abort_on_panics};
use super::{Job, JobBuilder};
use crate::base::error::Doing;
use crate::raw::MAX_DEVICES;
use crate::{Comm, Error, Result};

/// Joins the job that this process was started in, runs `program` as one of its ranks, and leaves.
///
/// With no launcher the job has one rank. See [`Job::join`] for the launchers.
///
/// If `program` fails, or any thread of the process panics meanwhile, every rank ends: see
/// [`Job::abort`]. The status is 1 for an error and 101 for a panic, even one that would be caught.
/// So this returns an error only if the job cannot be joined.
pub fn run<T, E: From<Error> + Debug>(program: impl FnOnce(&Comm) -> Result<T, E>) -> Result<T, E> {
    Job::builder().devices(MAX_DEVICES).join()?.run(program)
}

/// Runs `program` as each of `ranks` ranks, on threads of this process, and gives their results. It is
/// for tests, which then need no launcher.
///
/// ```
/// use bytelane::comm::Sum;
///
/// let sums = bytelane::run_in_process(4, |world| world.all_reduce(world.rank(), Sum))?;
/// assert_eq!(sums, [6; 4]);
/// # Ok::<(), bytelane::Error>(())
/// ```
///
/// If a rank fails or panics, the others' waits fail with [`Error::Aborted`]. Once all have ended, this
/// returns that first error, or resumes that panic.
pub fn run_in_process<T: Send, E: From<Error> + Debug + Send>(
    ranks: u32,
    program: impl Fn(&Comm) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E> {
    Job::builder().devices(MAX_DEVICES).run_in_process(ranks, program)
}

impl Job {
    /// As [`run`], for a job that was joined otherwise, such as with settings or beside MPI. It takes
    /// device 0.
    pub fn run<T, E: From<Error> + Debug>(
        self,
        program: impl FnOnce(&Comm) -> Result<T, E>,
    ) -> Result<T, E> {
        let _until_the_end = abort_on_panics(&self.roster);
        Ending::of_rank(self, program).resume()
    }
}

impl JobBuilder {
    /// As [`run_in_process`].
    pub fn run_in_process<T: Send, E: From<Error> + Debug + Send>(
        self,
        ranks: u32,
        program: impl Fn(&Comm) -> Result<T, E> + Sync,
    ) -> Result<Vec<T>, E> {
        let (jobs, abort) = (self.in_process(ranks)?, Arc::new(Abort::default()));
        let endings = thread::scope(|threads| {
            let spawn = |job: Job| {
                let (culprit, name) = (job.rank().into(), format!("rank {}", job.rank()));
                job.roster.abort.get_or_init(|| abort.clone());
                let rank = || Ending::of_rank(job, &program);
                let spawned = thread::Builder::new().name(name).spawn_scoped(threads, rank);
                spawned.doing("start a rank's thread").inspect_err(|_| abort.raise(culprit))
            };
            let ranks = jobs.into_iter().map(spawn).collect::<Result<Vec<_>>>()?;
            Ok(Vec::from_iter(ranks.into_iter().map(|it| it.join().expect("its panic was caught"))))
        });
        first_failure(endings.map_err(E::from)?, abort.culprit().map(|it| it.rank as usize))
    }
}

/// How a thread's part of the program has ended. Making a bad one ends the job.
pub(crate) struct Ending<T, E>(thread::Result<Result<T, E>>);

impl<T, E: From<Error> + Debug> Ending<T, E> {
    /// For work on that device.
    pub(crate) fn of(job: &Job, device: u16, work: impl FnOnce() -> Result<T, E>) -> Self {
        let outcome = panic::catch_unwind(AssertUnwindSafe(work));
        match &outcome {
            Ok(Ok(_)) => {}
            Ok(Err(error)) => job.roster.fail(device, 1, &format!("{error:?}")),
            Err(_) => job.roster.fail(device, PANICKED, "it has panicked"),
        }
        Self(outcome)
    }

    /// For a thread that has `comm` and its device to itself.
    pub(crate) fn of_thread(
        job: &Job,
        device: u16,
        comm: Result<Comm>,
        program: impl FnOnce(&Comm) -> Result<T, E>,
    ) -> Self {
        let ending = Self::of(job, device, || program(comm.as_ref().map_err(Error::clone)?));
        let closed = comm.and_then(Comm::close);
        ending.then(job, device, || closed)
    }

    fn of_rank(job: Job, program: impl FnOnce(&Comm) -> Result<T, E>) -> Self {
        let job = Arc::new(job);
        Self::of_thread(&job, 0, Comm::world(&job), program).then(&job, 0, || job.leave_in_place())
    }

    fn then(self, job: &Job, device: u16, step: impl FnOnce() -> Result<()>) -> Self {
        let Self(Ok(Ok(value))) = self else { return self };
        Self::of(job, device, || Ok(step().map(|()| value)?))
    }

    fn resume(self) -> Result<T, E> {
        self.0.unwrap_or_else(|panic| panic::resume_unwind(panic))
    }
}

/// All the values, or else the failure at index `first`, which has caused the others.
pub(crate) fn first_failure<T, E: From<Error> + Debug>(
    mut endings: Vec<Ending<T, E>>,
    first: Option<usize>,
) -> Result<Vec<T>, E> {
    if let Some(index) =
        first.filter(|&it| !matches!(endings.get(it), None | Some(Ending(Ok(Ok(_))))))
    {
        endings.swap(0, index);
    }
    endings.into_iter().map(Ending::resume).collect()
}
