//! The engine: devices that send tagged messages and act on their peers' memory.
//!
//! This layer runs no callbacks and owns no buffers. [`Device::poll`] yields [`Event`]s, and the
//! caller keeps memory valid until an operation has completed, which is why much of it is `unsafe`.
//!
//! - Plain messages from one device to another arrive in the order in which they were posted.
//! - Matched messages go to [receives](Device::post_receive) by their envelopes, in MPI's order.
//! - A [`Group`] runs collectives, each as a future that never blocks.
//! - Puts, gets and atomics are ordered neither with each other nor with messages, until complete.
//! - A complete operation needs no further call from its sender, and an incomplete one is carried on
//!   by the service thread if its device's owner goes quiet.
//! - Puts, gets and matched messages can have GPU memory at either end, which its key tells. Plain
//!   messages cannot.

mod burst;
mod count;
mod courier;
mod deadlock;
mod delivery;
mod device;
mod dispatch;
mod engine;
mod event;
mod group;
mod matched;
mod monitoring;
mod needs;
mod payloads;
mod pieces;
mod process;
mod receiving;
mod report;
mod service;
mod stalls;
mod state;
mod transfer;
mod worker;

pub use count::{MAX_DEVICES, default_devices};
pub(crate) use delivery::Next;
pub use device::Device;
pub use engine::{Builder, Engine};
pub use event::{Event, Glance, Message, Posted};
pub use group::{Group, Runtime};
pub use matched::{Claimed, MatchedSend, Request, Started};
pub use monitoring::Program;
pub(crate) use needs::Awaited;
pub use needs::Pending;
pub use report::PeerReport;
pub(crate) use state::State;

pub use crate::base::envelope::{Envelope, Status};
pub use crate::collective::{Blocks, Collective, Operator};
pub use crate::matching::{Mode, Pattern};
pub use crate::memory::Memory;
pub use crate::memory::regions::Registration;
pub use crate::messaging::{Completion, Counters, MAX_HEAD, Tally, Traffic};
pub use crate::transport::fabric::{describe_network, pick_nics, usable_nics};
