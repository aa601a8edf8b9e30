//! New communicators, for some of the ranks or for other threads.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;

use super::context::{Context, Members};
use super::{Comm, Max};
use crate::api::device::TYPE_NAMES;
use crate::api::job::{Ending, first_failure};
use crate::raw::Awaited;
use crate::{Error, Result};

/// These are collectives. Dropping a communicator involves no other rank.
impl Comm {
    /// The same ranks, with messages and collectives of their own. A library should work on one.
    pub fn duplicate(&self) -> Result<Self> {
        Ok(self.child(self.agree_on_context()?, self.context.members.clone()))
    }

    /// The ranks that give the same `colour`, in the order of their `key`s and then of their ranks.
    pub fn split(&self, colour: u64, key: i64) -> Result<Self> {
        let (own, mut all) = ([colour as i64, key], vec![[0; 2]; self.size() as usize]);
        self.all_gather_into(&[own], &mut all)?;
        let mut ranks = Vec::from_iter((0..all.len()).filter(|&rank| all[rank][0] == own[0]));
        ranks.sort_by_key(|&rank| all[rank][1]);
        let rank = ranks.iter().position(|&rank| rank == self.rank() as usize);
        let in_job = ranks.iter().map(|&rank| self.context.members.in_job[rank]).collect();
        let members = Members { rank: rank.expect("it has its own colour") as u32, in_job };
        Ok(self.child(self.agree_on_context()?, members))
    }

    /// The ranks that share memory with this one.
    pub fn split_by_node(&self) -> Result<Self> {
        let node = self.context.progress.device().roster.engine.node();
        self.split(node, 0)
    }

    /// Runs `work` on `count` threads, of which this is the first, and gives their results.
    ///
    /// Each gets its index, and a communicator that joins it to the thread with that index on each other
    /// rank. That is on a device of its own, so threads share nothing. Every rank must give one `count`.
    /// A panic or an error in any thread ends the job, as in [`run`](crate::run).
    ///
    /// ```
    /// use bytelane::comm::Sum;
    /// # bytelane::run(|world| {
    /// let sums = world.threads(2, |index, comm| comm.all_reduce(u32::from(index), Sum))?;
    /// assert_eq!(sums, [0, world.size()]);
    /// # Ok::<(), bytelane::Error>(()) }).unwrap();
    /// ```
    pub fn threads<T: Send, E: From<Error> + Debug + Send>(
        &self,
        count: u16,
        work: impl Fn(u16, &Self) -> Result<T, E> + Sync,
    ) -> Result<Vec<T>, E> {
        self.agree_on_threads(count)?;
        let (first, job) = (self.duplicate()?, &self.job);
        let (id, members) = (first.context.id, &first.context.members);
        let (progress, work) = (&self.context.progress, &work);
        let (socket, running) = (progress.device().raw.wake_socket(), Arc::new(()));
        let endings = thread::scope(|threads| {
            let spawn = |index| {
                let (socket, running) = (&socket, running.clone());
                threads.spawn(move || {
                    let comm = Self::open(job, index, (id, members.clone()));
                    let ending = Ending::of_thread(job, index, comm, |comm| work(index, comm));
                    drop(running);
                    socket.ring();
                    ending
                })
            };
            let others = Vec::from_iter((1..count).map(spawn));
            let own = Ending::of(job, 0, || work(0, &first));
            // This thread's requests must go on meanwhile.
            progress.wait(Awaited::Threads, || (Arc::strong_count(&running) == 1).then_some(()));
            let others = others.into_iter().map(|it| it.join().expect("its panic was caught"));
            Vec::from_iter([own].into_iter().chain(others))
        });
        first_failure(endings, job.culprit().map(|culprit| culprit.device.into()))
    }

    fn agree_on_threads(&self, count: u16) -> Result<()> {
        let (own, index) = (self.job.devices(), self.context.progress.device().raw.index());
        let mut extremes = [count, !count, !own];
        self.all_reduce_in_place(&mut extremes, Max)?;
        let (most, least, devices) = (extremes[0], !extremes[1], !extremes[2]);
        Err(Error::Invalid(match () {
            () if least != most => {
                format!("ranks ask for {least} and for {most} threads; give all the same count")
            }
            () if index != 0 => "`threads` cannot be called inside `threads`".into(),
            () if !(1..=devices).contains(&count) => format!(
                "{count} threads cannot have a device each; ask for 1 to {devices}, or for more \
                 with `JobBuilder::devices`"
            ),
            () => return Ok(()),
        }))
    }

    /// One that none of the ranks has used.
    fn agree_on_context(&self) -> Result<u32> {
        // Relaxed: a device's communicators are made one after another, so other threads only raise it.
        let roster = self.context.progress.device().roster.clone();
        let id = self.all_reduce(roster.last_context.load(Ordering::Relaxed) + 1, Max)?;
        if id >= TYPE_NAMES {
            return Err(Error::Invalid(format!("a job can make {id} communicators; reuse them")));
        }
        roster.last_context.fetch_max(id, Ordering::Relaxed);
        Ok(id)
    }

    fn child(&self, id: u32, members: Members) -> Self {
        let context = Context::new(self.context.progress.clone(), id, members);
        Self { context, job: self.job.clone() }
    }
}
