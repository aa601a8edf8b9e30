//! Owned handles for the system's libfabric, 1.17 or later, and the choice of a route through it.
//!
//! This is an internal layer of bytelane, under its transport between nodes. A [`Choice`] picks a
//! provider and its NICs, and finds the [`Route`] to each peer.
//!
//! | Providers | What has run |
//! |---|---|
//! | `net` or `tcp`, `tcp;ofi_rxm`, `sockets` | The real ones, of libfabric 1.17 and 2.6 |
//! | `verbs;ofi_rxm` | The real one of 1.17, on Soft-RoCE and on no RDMA hardware |
//! | `efa`, `cxi`, `opx` | Only a stand-in that enforces their modes |
//! | `psm3` | Nothing; its demands were read from its source |
//!
//! The library is never linked: the first [`Query::offers`] loads it. Every handle keeps alive what
//! it was opened from or bound to, so handles may be dropped in any order. They may also move to
//! other threads, since only thread-safe providers are asked for.
//!
//! ```
//! use bytelane_fabric::{AddressVector, CompletionQueue, Domain, Endpoint, Query, Waiting};
//!
//! let query = Query::new().provider("tcp").source([127, 0, 0, 1].into());
//! if let Some(offer) = query.offers()?.first() {
//!     let domain = Domain::open(offer)?;
//!     let peers = AddressVector::open(&domain)?;
//!     let queue = CompletionQueue::open(&domain, 256, Waiting::Poll)?;
//!     let endpoint = Endpoint::open(&domain, &peers, &queue)?;
//!     peers.insert(&endpoint.name()?)?;
//! }
//! # Ok::<(), bytelane_fabric::Error>(())
//! ```

mod address_vector;
mod atomic;
mod completion;
mod context;
mod domain;
mod efa;
mod endpoint;
mod error;
mod event_queue;
mod gpu_memory;
mod info;
mod library;
mod monitor;
mod object;
mod offer;
pub mod platform;
mod post;
mod provider;
mod query;
mod region;
mod route;
mod socket_name;
#[cfg(test)]
mod stand_in;
mod sys;
pub mod tcp;
mod wait;

pub use address_vector::{AddressVector, Peer};
pub use atomic::{AtomicOp, Width};
pub use completion::{Completion, CompletionQueue, Failure, Polled, Waiting};
pub use context::Context;
pub use domain::Domain;
pub use endpoint::Endpoint;
pub use error::{Code, Error, Result};
pub use gpu_memory::GpuMemory;
pub use library::{is_torn_down_first, version};
pub use offer::{Limits, Offer};
pub use post::{Buffer, Posted, Remote};
pub use provider::Connections;
pub use query::Query;
pub use region::{Access, Region};
pub use route::{
    Choice, Credentials, Filter, Grade, MAX_NICS, MAX_PATHS, MAX_RAILS, Nic, Pair, Route, Wishes,
    shorten_card,
};
