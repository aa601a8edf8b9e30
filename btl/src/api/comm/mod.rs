//! Communicators: typed messages, collectives and windows among a group of ranks.
//!
//! ```
//! use bytelane::comm::Sum;
//! use bytelane::Tag;
//!
//! const HALO: Tag = Tag::new(0);
//!
//! bytelane::run(|world| {
//!     let (left, right) = world.ring_neighbours();
//!     let halo = world.send_recv(right, &[f64::from(world.rank())], left, HALO)?;
//!     assert_eq!(halo, [f64::from(left)]);
//!     assert_eq!(world.all_reduce(1, Sum)?, world.size());
//!     Ok::<(), bytelane::Error>(())
//! })?;
//! # Ok::<(), bytelane::Error>(())
//! ```

mod context;
mod element;
mod inbox;
mod messages;
mod moves;
mod needs;
mod op;
mod parts;
mod progress;
mod reactor;
mod reductions;
mod request;
mod scope;
#[cfg(feature = "serde")]
mod serialized;
mod splitting;
mod turn;
mod window;

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use self::context::{Context, Members};
pub(crate) use self::element::Names;
pub use self::element::Plain;
pub use self::messages::{ANY_SOURCE, ANY_TAG, Status};
pub use self::op::{And, Max, Min, Op, Or, Product, Sum, Xor};
pub use self::parts::Parts;
use self::progress::Progress;
pub use self::request::Request;
pub use self::scope::Scope;
pub use self::window::{Window, Word};
use crate::{Job, Result};

/// A group of ranks, numbered from 0, whose messages and collectives meet no other group's.
///
/// [`run`](crate::run) gives the one that has every rank. A communicator and its requests stay on one
/// thread, and so need no lock. [`threads`](Self::threads) gives one to each of several threads.
///
/// # Messages
/// A receive gets the oldest message that has its source and tag. One rank's messages to another do not
/// overtake each other, and receives are served in the order in which they began.
///
/// # Collectives
/// Every rank must make the same collective calls in the same order, with the same root, type and
/// operation. A call that differs is an error. After a collective has failed, so do all later ones.
///
/// # Waiting
/// A blocked call polls for the time of the `spin` setting, and then sleeps. Meanwhile it moves all
/// the thread's [`Request`]s along. It fails if a rank that it needs has died, or all others are leaving.
pub struct Comm {
    context: Rc<Context>,
    job: Arc<Job>,
}

impl Comm {
    /// The one that has every rank, on device 0. It must be [closed](Self::close).
    pub(crate) fn world(job: &Arc<Job>) -> Result<Self> {
        let members = Members { rank: job.rank(), in_job: (0..job.size()).collect() };
        Self::open(job, 0, (context::WORLD, members))
    }

    fn open(job: &Arc<Job>, device: u16, (id, members): (u32, Members)) -> Result<Self> {
        let progress = Rc::new(Progress::new(job.device(device)?));
        Ok(Self { context: Context::new(progress, id, members), job: job.clone() })
    }

    /// Finishes what the thread has started, and gives its device back. Fails if a request has that the
    /// program dropped.
    pub(crate) fn close(self) -> Result<()> {
        self.context.progress.close()
    }

    /// This rank's number in the communicator.
    #[inline]
    pub fn rank(&self) -> u32 {
        self.context.members.rank
    }

    /// How many ranks it has.
    #[inline]
    pub fn size(&self) -> u32 {
        self.context.members.size()
    }

    /// The ranks before and after this one, if the last is followed by the first.
    pub fn ring_neighbours(&self) -> (u32, u32) {
        let (rank, size) = (self.rank(), self.size());
        (rank.checked_sub(1).unwrap_or(size - 1), (rank + 1) % size)
    }

    /// The job, for its settings and reports, and to [`abort`](Job::abort) it.
    pub fn job(&self) -> &Job {
        &self.job
    }
}

impl fmt::Debug for Comm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Comm").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
