//! A communicator: its context, its lane, and the way to each of its ranks.

use std::ffi::{CStr, c_int};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytelane::modex::ProcessName;
use bytelane::raw::{Envelope, Pattern};
use bytelane::{Peer, Result};
use bytelane_status::{self as status, Ranks};

use crate::coll::Collectives;
use crate::lane::Lane;
use crate::lock::Lock;
use crate::modex::process_name;
use crate::opal::*;
use crate::runtime::runtime;
use crate::version;

/// The way to one rank of the remote group.
pub(super) struct Route {
    pub(super) peer: Peer,
    pub(super) is_own: bool,
}

pub(crate) struct Communicator {
    comm: *mut ompi_communicator_t,
    pub(crate) context: u32,
    pub(crate) rank: u32,
    /// Its device opens at the first use.
    lane: OnceLock<&'static Lock<Lane>>,
    routes: Box<[OnceLock<Route>]>,
    /// The remote group, unless it has processes of another job.
    members: OnceLock<Option<Ranks>>,
    pub(crate) collectives: OnceLock<Box<Collectives>>,
}

impl Communicator {
    fn discard_unexpected(&self) {
        if runtime().engine.is_open(self.lane_index() as u16) {
            self.lane().lock().device.discard_unexpected(Some(self.context));
        }
    }

    /// # Safety
    /// `comm` must have been [`add`]ed, and outlast `'a`.
    #[inline(always)]
    pub(crate) unsafe fn of<'a>(comm: *mut ompi_communicator_t) -> &'a Self {
        // SAFETY: the caller's promise.
        unsafe { &*(*comm).c_pml_comm.cast() }
    }

    /// Contexts are dealt out in turn, so threads with a communicator each tend to share no lock.
    fn lane_index(&self) -> usize {
        self.context as usize % runtime().lane_count()
    }

    #[inline(always)]
    pub(crate) fn lane(&self) -> &'static Lock<Lane> {
        self.lane.get_or_init(|| runtime().lane(self.lane_index()))
    }

    #[inline(always)]
    pub(super) fn pattern(&self, source: c_int, tag: c_int) -> Pattern {
        Pattern {
            context: self.context,
            source: (source != MPI_ANY_SOURCE).then_some(source as u32),
            tag: (tag != MPI_ANY_TAG).then_some(tag),
        }
    }

    /// The lane must not be locked.
    #[inline(always)]
    pub(super) fn address(&self, rank: c_int, tag: c_int) -> (&Route, Envelope) {
        let route = self.routes[rank as usize].get().unwrap_or_else(|| self.find_route(rank));
        (route, Envelope { context: self.context, source: self.rank, tag })
    }

    #[inline(always)]
    pub(crate) fn size(&self) -> usize {
        self.routes.len()
    }

    /// The lane must not be locked.
    #[inline]
    pub(crate) fn peer(&self, rank: u32) -> Peer {
        self.address(rank as c_int, 0).0.peer
    }

    #[cold]
    fn find_route(&self, rank: c_int) -> &Route {
        let route = self.connect(rank).unwrap_or_else(|error| runtime().fail(&error));
        self.routes[rank as usize].get_or_init(|| route)
    }

    /// The process of a rank of the remote group.
    pub(crate) fn process(&self, rank: c_int) -> ProcessName {
        assert!((rank as usize) < self.size());
        // SAFETY: the communicator is live, and has a route for each rank of its remote group.
        unsafe { name_in((*self.comm).c_remote_group, rank) }
    }

    fn rank_in_job(&self, rank: u32) -> Option<u32> {
        let process = self.process(rank as c_int);
        (process.job == runtime().engine.record().name.job).then_some(process.rank)
    }

    pub(crate) fn status_peer(&self, rank: u32) -> status::Peer {
        self.rank_in_job(rank).map_or(status::Peer::Unknown, |rank| status::Peer::Rank(rank, 0))
    }

    pub(super) fn is_inter(&self) -> bool {
        // SAFETY: the communicator is live.
        unsafe { (*self.comm).c_flags & OMPI_COMM_INTER != 0 }
    }

    pub(crate) fn describe(&self) -> status::Communicator {
        let members = self
            .members
            .get_or_init(|| (0..self.size() as u32).map(|rank| self.rank_in_job(rank)).collect());
        // SAFETY: the communicator is live, and its name is a C string once that has been set.
        let name = unsafe {
            let is_named = (*self.comm).c_flags & OMPI_COMM_NAMEISSET != 0;
            is_named.then(|| CStr::from_ptr(version::name_of(self.comm)))
        };
        let name = name
            .filter(|&name| name != c"MPI_COMM_WORLD")
            .map(|name| name.to_string_lossy().into());
        status::Communicator { context: self.context, name, members: members.clone() }
    }

    fn connect(&self, rank: c_int) -> Result<Route> {
        let name = self.process(rank);
        let (peer, _) = runtime().connect(self.lane_index(), name, self.context)?;
        Ok(Route { peer, is_own: name == runtime().engine.record().name })
    }
}

/// # Safety
/// `group` must be live, and have that rank.
unsafe fn name_in(mut group: *mut ompi_group_t, mut rank: c_int) -> ProcessName {
    // SAFETY: the caller's promise. A group that is not dense is a part of its parent.
    unsafe {
        while (*group).grp_flags & OMPI_GROUP_DENSE == 0 {
            let (parent, own_rank) = ((*group).grp_parent_group_ptr, rank);
            ompi_group_translate_ranks(group, 1, &own_rank, parent, &mut rank);
            group = parent;
        }
        let process = (*group).grp_proc_pointers.add(rank as usize).read_volatile();
        // Until Open MPI needs a process, it keeps the name in place of the pointer, marked by bit 0.
        match process as u64 {
            word if word & 1 == 0 => process_name((*process).super_.proc_name),
            word => {
                let job = (word & 0xffff_0000) | (word & 0xffff) >> 1;
                ProcessName { job, rank: (word >> 32) as u32 }
            }
        }
    }
}

/// A communicator with one of these is added before a barrier, so any message that is there already was
/// for the context's last owner.
const REUSED_CONTEXTS: Range<u32> = 3..1 << 31;

/// How many have later contexts, as those do that are made from a session's groups. Relaxed: it only counts.
static FROM_SESSIONS: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn has_session_communicators() -> bool {
    FROM_SESSIONS.load(Ordering::Relaxed) > 0
}

/// Messages for the world may come sooner. They wait in the engine, which needs no context set up.
pub(super) unsafe extern "C" fn add(comm: *mut ompi_communicator_t) -> c_int {
    // SAFETY: Open MPI passes a communicator with its groups and id, which nothing else uses yet.
    unsafe {
        let communicator = Communicator {
            comm,
            context: version::context_of(comm),
            rank: (*comm).c_my_rank as u32,
            lane: OnceLock::new(),
            members: OnceLock::new(),
            collectives: OnceLock::new(),
            routes: (0..(*(*comm).c_remote_group).grp_proc_count)
                .map(|_| OnceLock::new())
                .collect(),
        };
        if REUSED_CONTEXTS.contains(&communicator.context) {
            communicator.discard_unexpected();
        }
        FROM_SESSIONS
            .fetch_add((communicator.context >= REUSED_CONTEXTS.end).into(), Ordering::Relaxed);
        (*comm).c_pml_comm = Box::into_raw(Box::new(communicator)).cast();
    }
    OPAL_SUCCESS
}

/// Its context will be another's, which must not get the messages that were never received.
pub(super) unsafe extern "C" fn delete(comm: *mut ompi_communicator_t) -> c_int {
    // SAFETY: Open MPI passes a communicator that was added, once nothing refers to it.
    let communicator: Box<Communicator> =
        unsafe { Box::from_raw(std::mem::take(&mut (*comm).c_pml_comm).cast()) };
    FROM_SESSIONS
        .fetch_sub((communicator.context >= REUSED_CONTEXTS.end).into(), Ordering::Relaxed);
    communicator.discard_unexpected();
    OPAL_SUCCESS
}
