//! What a communicator's requests and windows share with it, and keep alive.

use std::rc::Rc;
use std::sync::Arc;

use bytelane_status::Deed;

use super::progress::Progress;
use super::turn::Queue;
use crate::api::device::State;
use crate::raw::{self, Group, Runtime};
use crate::{Endpoint, Error, Peer, Result};

pub(super) const WORLD: u32 = 0;

#[derive(Clone)]
pub(super) struct Members {
    /// This rank's place among them.
    pub(super) rank: u32,
    pub(super) in_job: Arc<[u32]>,
}

impl Members {
    #[inline]
    pub(super) fn size(&self) -> u32 {
        self.in_job.len() as u32
    }

    #[inline]
    pub(super) fn rank_in_job(&self, rank: u32) -> Result<u32> {
        let found = self.in_job.get(rank as usize).copied();
        found.ok_or_else(|| Error::no_such_rank(rank, self.size()))
    }
}

pub(super) struct Context {
    pub(super) progress: Rc<Progress>,
    /// No other communicator on this device ever has it.
    pub(super) id: u32,
    pub(super) members: Members,
    pub(super) collectives: Queue,
}

impl Context {
    pub(super) fn new(progress: Rc<Progress>, id: u32, members: Members) -> Rc<Self> {
        let group = Group::new(&progress.device().roster.engine, id, members.rank, members.size());
        let group = if id == WORLD { group.long_lived() } else { group };
        progress.needs.borrow_mut().add(id, &members.in_job);
        Rc::new(Self { progress, id, members, collectives: Queue::new(group.may_sleep()) })
    }

    /// Each rank keeps a communicator on the device with the same index.
    #[inline]
    pub(super) fn peer(&self, rank: u32) -> Result<Peer> {
        self.peer_on(&mut self.progress.device(), rank)
    }

    #[inline(always)]
    pub(super) fn peer_on(&self, state: &mut State, rank: u32) -> Result<Peer> {
        state.peer(Endpoint { rank: self.members.rank_in_job(rank)?, device: state.raw.index() })
    }
}

impl Runtime for Context {
    #[inline]
    fn with_device<T>(&self, work: impl FnOnce(&mut raw::Device) -> T) -> T {
        work(&mut self.progress.device().raw)
    }

    fn peer(&self, rank: u32) -> Result<Peer> {
        self.progress.check().and_then(|()| self.peer(rank))
    }

    fn is_about_to_sleep(&self) -> bool {
        self.progress.is_about_to_sleep()
    }

    fn note_wait(&self, collective: Deed, rank: u32) {
        let awaited = (collective, self.members.in_job[rank as usize]);
        self.progress.needs.borrow_mut().note_collective(self.id, Some(awaited));
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.progress.discard(|envelope| envelope.context == self.id);
        self.progress.needs.borrow_mut().remove(self.id);
    }
}
