//! A byte-transfer layer for the ranks of a parallel job.
//!
//! Join a [`Job`], take a [`Device`] for each thread, and send:
//!
//! ```
//! use bytelane::{Job, Tag};
//!
//! const GREETING: Tag = Tag::new(1);
//!
//! let job = Job::join()?;
//! let mut device = job.device(0)?;
//! device.send((job.rank() + 1) % job.size(), GREETING, b"hello")?;
//! let message = device.recv()?;
//! assert_eq!((message.tag(), message.bytes()), (GREETING, &b"hello"[..]));
//! device.close()?;
//! job.leave()?;
//! # Ok::<(), bytelane::Error>(())
//! ```
//!
//! [`Device`] states the rules of order, tags and back-pressure. Under the safe API lies [`raw`],
//! the engine, on which the Open MPI component sits too. [`transport`] is what the engine asks of a
//! way to move bytes.
//!
//! Building needs Linux, libclang, pkg-config and the headers of hwloc and libfabric.
//!
//! | Feature | Default | Gives | Also needs |
//! |---|---|---|---|
//! | `pmix` | Yes | Joining under `mpirun` and `srun --mpi=pmix` | PMIx's headers, and none of MPI's |
//! | `mpi` | No | `Job::join_mpi`, for an rsmpi communicator | An MPI library |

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

pub use api::device::{
    Device, Endpoint, Envelope, Failed, Message, Outcome, Scope, Tag, Ticket, Waker,
};
pub use api::gpu;
pub use api::job::{Job, JobBuilder};
pub use api::region::{Region, Span, Window};
pub use base::address::{Address, DeviceName};
pub use base::error::{Error, Result};
pub use base::peer::Peer;
pub use base::settings::{self, Settings};
pub use bytelane_modex as modex;
pub use memory::buffer::Buffer;
pub use memory::heap::Allocator;
pub use transport::AtomicOp;
