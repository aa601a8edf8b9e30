//! What the ranks of a job wait for, and where their time goes.
//!
//! Each rank has a [`Monitor`]. A thread whose wait turns out to be a long one says there what it
//! [`Need`]s. Asked on its local socket, a monitor gathers a [`Snapshot`] of every rank, and gives a
//! [`Verdict`]. It does the same unasked when a wait stands still, and can keep a [`Profile`].

mod cbor;
mod client;
mod gathering;
mod graph;
mod monitor;
mod need;
mod notice;
mod profile;
mod ranks;
mod recorder;
mod sigterm;
mod snapshot;
mod socket;
#[cfg(test)]
mod tests;
mod verdict;
mod waits;
pub mod words;

pub use client::RunningJob;
pub use monitor::{Engine, Monitor, Options, Reply};
pub use need::{Communicator, Deed, Need, Peer};
pub use profile::{Flow, Profile, Tally, Usage};
pub use ranks::Ranks;
pub use recorder::record_early_end;
pub use snapshot::{Identity, Queues, Snapshot, State, Unmatched, Wait};
pub use socket::listen;
pub use verdict::{Kind, Status, Verdict};
pub use waits::{Terms, Waiter};
