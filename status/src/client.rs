//! Finds this user's jobs on this node, and asks them.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use crate::socket::{self, Call, Request};
use crate::{Identity, Snapshot, State, Status};

/// For one rank to say who it is, and for all that are tried.
const PATIENCE: Duration = Duration::from_millis(250);
const TIME_TO_CHOOSE: Duration = Duration::from_millis(500);

/// A little over what the rank allows itself.
const TIME_FOR_STATUS: Duration = Duration::from_millis(2250);

/// A job with ranks on this node.
#[derive(Clone, Debug)]
pub struct RunningJob {
    /// The same on all its nodes.
    pub id: u64,
    /// Its ranks on this node.
    local_ranks: Vec<u32>,
}

impl RunningJob {
    /// Those of all users, as far as this network namespace goes.
    pub fn list() -> io::Result<Vec<Self>> {
        let mut jobs = BTreeMap::<u64, Vec<u32>>::new();
        let mut sockets = socket::list()?;
        sockets.sort();
        sockets.dedup();
        sockets.into_iter().for_each(|(job, rank)| jobs.entry(job).or_default().push(rank));
        Ok(jobs.into_iter().map(|(id, local_ranks)| Self { id, local_ranks }).collect())
    }

    /// Those of its ranks on this node, if it is this user's.
    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.local_ranks.iter().filter_map(|&rank| Call::pid_of(self.id, rank).ok())
    }

    /// It takes under three seconds. None if the job has ended, or is another user's.
    pub fn status(&self) -> Option<Status> {
        let (start, mut states) = (Instant::now(), BTreeMap::new());
        for &rank in &self.local_ranks {
            let deadline = (Instant::now() + PATIENCE).min(start + TIME_TO_CHOOSE);
            let call = Call::start(self.id, rank, &Request::Identity);
            match call.and_then(|call| call.finish::<Identity>(deadline)) {
                Ok(_) => {
                    return self
                        .ask(rank)
                        .ok()
                        .or_else(|| self.unanswered([(rank, State::Stopped)].into()));
                }
                Err(state) => _ = states.insert(rank, state),
            }
        }
        self.unanswered(states)
    }

    fn ask(&self, rank: u32) -> Result<Status, State> {
        Call::start(self.id, rank, &Request::Status)?.finish(Instant::now() + TIME_FOR_STATUS)
    }

    /// With nobody to ask, only this node's ranks are known of.
    fn unanswered(&self, states: BTreeMap<u32, State>) -> Option<Status> {
        let is_there = |&rank: &u32| {
            states.get(&rank) == Some(&State::Stopped)
                && Call::start(self.id, rank, &Request::Identity).err() != Some(State::Gone)
        };
        let stopped = Vec::from_iter(self.local_ranks.iter().copied().filter(is_there));
        let ranks =
            Vec::from_iter(stopped.iter().map(|&rank| Snapshot::absent(rank, State::Stopped)));
        (!ranks.is_empty()).then(|| Status::of_silent_node(ranks))
    }
}
