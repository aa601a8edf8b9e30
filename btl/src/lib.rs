//! A byte-transfer layer for the ranks of a parallel job.
//!
//! [`run`] gives each rank a [`Comm`], with typed messages, collectives and windows:
//!
//! ```
//! use bytelane::comm::Sum;
//!
//! fn main() -> bytelane::Result<()> {
//!     bytelane::run(|world| {
//!         let squares = world.all_gather(&[world.rank().pow(2)])?;
//!         assert_eq!(world.all_reduce(world.rank().pow(2), Sum)?, squares.iter().sum());
//!         Ok(())
//!     })
//! }
//! ```
//!
//! Beneath it, a [`Job`] has a [`Device`] for each thread, which moves untyped bytes with no matching.
//! Under the safe API lies [`raw`], the engine, on which the Open MPI components sit too.
//! [`transport`] is what the engine asks of a way to move bytes.
//!
//! Building needs Linux, libclang, pkg-config and the headers of hwloc and libfabric.
//!
//! | Feature | Default | Gives | Also needs |
//! |---|---|---|---|
//! | `pmix` | Yes | Joining under `mpirun` and `srun --mpi=pmix` | PMIx's headers, and none of MPI's |
//! | `mpi` | No | `Job::join_mpi`, for an rsmpi communicator | An MPI library |
//! | `serde` | No | `Comm::send_value` and its kin, for any value | Nothing |

// The layers. Each uses only those before it, which `tests/layers.rs` checks.
mod base;

mod sys;

mod memory;

pub mod transport;

mod messaging;

mod matching;

mod collective;

pub mod raw;

mod api;

#[cfg(test)]
mod victim;

pub use api::comm::{self, Comm};
pub use api::device::{
    Device, Endpoint, Envelope, Failed, Message, Outcome, Scope, Tag, Ticket, Waker,
};
pub use api::gpu;
pub use api::job::{Job, JobBuilder, run, run_in_process};
pub use api::region::{Region, Span, Window};
pub use base::address::{Address, DeviceName};
pub use base::error::{Error, Result};
pub use base::peer::Peer;
pub use base::settings::{self, Settings};
pub use bytelane_modex as modex;
pub use memory::buffer::Buffer;
pub use memory::heap::Allocator;
pub use transport::AtomicOp;
